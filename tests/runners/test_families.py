"""Every family's real architecture, against the plain loop."""

import pytest

from tests.support.plain_loop import PlainLoop
from tests.support.tables import relation_rows
from tests.support.tiny_models import BUILDERS

SIZES = ((64, 48), (150, 60), (70, 130))
LEADING_SPACE = {"llava-1.5", "smolvlm"}
WRITES_BOXES = {"qwen2.5-vl", "qwen3-vl", "qwen3-vl-thinking", "internvl", "llava-onevision"}


def add_mixed_sizes(project):
    rows = relation_rows(project.folder, images=3, per_image=2, sizes=SIZES)
    rows[0] |= {"options": ["très éloigné de", "très proche", "左"], "answer": "左"}
    project.add(rows=rows)


@pytest.mark.parametrize("batch_tokens", [1, 4000], ids=["packed", "batched"])
@pytest.mark.parametrize("family", BUILDERS)
def test_scores_equal_the_plain_loop(project, tiny, family, batch_tokens):
    add_mixed_sizes(project)
    result = project.run("--grounder", "annotated", "--set", f"batch_tokens={batch_tokens}", model=tiny(family))
    assert "plain path" not in result.stderr

    plain, scores = PlainLoop(tiny(family)), list(project.scores_with_images())
    for row, image in scores:
        assert row["continuation"].startswith(" ") == (family in LEADING_SPACE)
        assert row["token_logprobs"] == pytest.approx(
            plain.logprobs(image, row["prompt"], row["continuation"]), abs=1e-4
        )
    assert {row["role"] for row, _ in scores} == {"full", "marker"}
    assert max(row["n_tokens"] for row, _ in scores) > 3
    passes = project.value("SELECT sum(encoder_passes) FROM steps")
    assert passes == pytest.approx(len(scores) if family == "gemma3" else 3 + 6)  # three images, six marker views


@pytest.mark.parametrize("family", BUILDERS)
def test_self_grounding(project, tiny, family):
    add_mixed_sizes(project)
    project.run("--set", "grounding_max_tokens=6", "--set", "batch_tokens=4000", model=tiny(family))

    assert project.value("SELECT grounding FROM runs") == ("boxes" if family in WRITES_BOXES else "scan")
    assert project.value("SELECT count(prediction) FROM decisions WHERE policy = 'seer'") == 6
    if family in WRITES_BOXES:
        assert project.tuples("SELECT DISTINCT valid, problem IS NOT NULL FROM boxes") == [(False, True)]
        assert project.tuples("SELECT DISTINCT source FROM decisions") == [("full",)]


@pytest.mark.parametrize("family", BUILDERS)
def test_batched_replies_and_text_only_scores_equal_the_plain_loop(tmp_path, tiny, family):
    from seerdb.core.requests import Generate, Job, Score
    from seerdb.evidence.draw import draw
    from tests.support.running import answer_all, open_runner, view_of

    views = [view_of(tmp_path, size) for size in SIZES]
    asks = [Generate("m", view, "Where is the cat?" + " Say." * n, 5) for n, view in enumerate([*views, None])]
    texts = [Score("m", None, prompt, ("yes", "not at all")) for prompt in ("Is it the cat?", "Is it the dog or not?")]
    jobs = [*(Job(ask.view, [ask]) for ask in asks), Job(None, texts)]
    results = answer_all(open_runner(tiny(family), batch_tokens=4000), jobs)

    plain = PlainLoop(tiny(family))
    for ask in asks:
        opening = "<think>\n" if family.endswith("thinking") else ""
        assert results[ask.key].reply == opening + plain.reply(ask.view and draw(ask.view), ask.prompt, 5)
    for text in texts:
        result = results[text.key]
        assert result.nll() == pytest.approx([plain.nll(None, text.prompt, c) for c in result.continuations], abs=1e-4)
