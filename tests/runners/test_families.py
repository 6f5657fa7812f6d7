"""Every family's real architecture, against the plain loop."""

from itertools import groupby

import pytest

from seerdb.core.requests import Job, Score
from seerdb.runners.local import generation, runner
from tests.methods.test_family_boxes import POINTS, REPLIES
from tests.support.plain_loop import PlainLoop
from tests.support.running import answer_all, encoded_images, open_runner
from tests.support.tables import write_image
from tests.support.tiny_models import BUILDERS, EACH_WAY

LEADING_SPACE = {"llava-1.5", "smolvlm", "other"}
WRITES_BOXES = set(BUILDERS) - {"llava-1.5", "smolvlm", "gemma3", "molmo2", "other"}
_OF_FAMILY = {family: replies for family, _, replies in REPLIES}
GROUNDINGS = _OF_FAMILY | {"molmo2": POINTS, "qwen3.5": _OF_FAMILY["qwen4"]}


@pytest.fixture
def encoded(monkeypatch, unchecked):
    """For each runner, the images that it encodes."""
    lists, start = [], runner.LocalRunner.__init__

    def counted(self, *arguments, **limits):
        start(self, *arguments, **limits)
        lists.append(encoded_images(self))

    monkeypatch.setattr(runner.LocalRunner, "__init__", counted)
    return lists


def say_boxes(monkeypatch, replies):
    """Random weights write no box, so each finished reply is exchanged for the tokens of one in the family's form."""
    finished = generation.Replier._finished

    def exchanged(self, reply, *rest):
        tokenizer = self._chat.tokenizer
        text = next(text for sign, text in replies.items() if sign in tokenizer.decode(reply.prompt))
        reply.tokens, reply.end = tokenizer.encode(text, add_special_tokens=False), "stop"
        return finished(self, reply, *rest)

    monkeypatch.setattr(generation.Replier, "_finished", exchanged)


@pytest.mark.parametrize("family", EACH_WAY)
def test_seer_grounds_itself_encodes_each_view_once_and_scores_as_the_plain_loop(
    project, tiny, family, encoded, monkeypatch
):
    row = {"subject": "cat", "object": "dog", "options": ["left_of", "right_of"], "answer": "left_of"}
    rows = [row | {"image": write_image(project.folder / f"{n}.png", (400, 200), n).name} for n in (0, 1)]
    project.add(rows=[*rows, rows[0] | {"options": ["très éloigné de", "très proche", "左"], "answer": "左"}])
    say_boxes(monkeypatch, GROUNDINGS.get(family, GROUNDINGS["qwen3-vl"]))
    settings = ["reciprocal=all", "grounding_max_tokens=12", "batch_tokens=4000"]
    if family not in WRITES_BOXES:
        settings.append("grounding=boxes")
    project.run(*(part for setting in settings for part in ("--set", setting)), model=tiny(family))

    assert project.value("SELECT count(*) FROM boxes WHERE valid") == 6
    plain, scores = PlainLoop(tiny(family)), list(project.scores_with_images())
    assert {row["role"] for row, _ in scores} == {"full", "marker", "reverse_full", "reverse_marker"}
    assert max(row["n_tokens"] for row, _ in scores) > 3
    for _, step in groupby(scores, lambda score: (score[0]["sample_id"], score[0]["role"])):
        rows, [image, *_] = zip(*sorted(step, key=lambda score: score[0]["option_position"]), strict=True)
        expected = plain.nlls(image, rows[0]["prompt"], [row["option"].removesuffix("_of") for row in rows])
        assert [row["nll"] for row in rows] == pytest.approx(expected, abs=1e-4)
    assert project.value("SELECT count(*) FROM steps WHERE is_grounding(role) <> (reply IS NOT NULL)") == 0
    passes = project.value("SELECT sum(encoder_passes) FROM (SELECT DISTINCT request, encoder_passes FROM steps)")
    if family != "other":  # Full, Marker and the reverse Marker of each image
        assert [len(each) for each in encoded] == [2 * 3] == [pytest.approx(passes)]


@pytest.mark.parametrize("family", ["smolvlm", "gemma3", "other"])
def test_a_family_that_writes_no_boxes_scans(project, tiny, family):
    project.add(images=1, per_image=1)
    project.run(model=tiny(family))
    assert project.value("SELECT grounding FROM runs") == "scan"


@pytest.mark.parametrize("family", BUILDERS)
def test_text_only_options_as_written_equal_the_plain_loop(tiny, family, no_fallback):
    texts = [Score("m", None, prompt, ("yes", "not at all")) for prompt in ("Is it the cat?", "Is it the dog or not?")]
    runner, plain = open_runner(tiny(family), answer_tokens="option"), PlainLoop(tiny(family))
    results, space = answer_all(runner, [Job(None, texts)]), " " if family in LEADING_SPACE else ""
    for text in texts:
        result = results[text.key]
        assert result.continuations == [space + option for option in text.continuations]
        assert result.nll() == pytest.approx([plain.nll(None, text.prompt, c) for c in result.continuations], abs=1e-4)
