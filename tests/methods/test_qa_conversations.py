"""`qa` with a system prompt, examples and reasoning."""

import hashlib
import json
import shutil
from collections import Counter

import pytest

import seerdb
from seerdb.core.samples import Item
from seerdb.methods.asking import Wording
from seerdb.methods.examples import Example, Examples
from seerdb.reports.explorer.app import create_app
from tests.support import published
from tests.support.clips import write_clip
from tests.support.project import TALKER
from tests.support.tables import write_image

CHATTER = "tests.support.chatter:Chatter"
MESSAGES = (
    "SELECT speaker, message, shown_sha256 FROM step_messages WHERE (run, sample_id, role) = (?, ?, ?) ORDER BY turn"
)
LETTER = "Answer with the letter of one option."
FEW_SHOT = ("--set", "shots=2", "--set", "shots_from=train")


def choices(folder, prefix, count, **more):
    for number in range(count):
        write_image(folder / f"{prefix}/{number}.png", seed=(prefix, number))
    return [
        {"id": f"{prefix}{n}", "image": f"{prefix}/{n}.png", "question": f"Which is {prefix}{n}?"}
        | {"options": ["cup", "lamp"], "answer": ["cup", "lamp"][n % 2], **more}
        for n in range(count)
    ]


@pytest.fixture
def study(project):
    """The examples have no letters of their own, and one has the image of the sample t0."""
    project.add(rows=choices(project.folder, "t", 3, answer="B"))
    rows = choices(project.folder, "e", 3)
    shutil.copy(project.folder / "t/0.png", project.folder / "e/2.png")
    project.add("train", rows)
    return project


def run(project, *args, **options):
    return project.run(*args, **{"method": "qa", "model": CHATTER} | options)


def sha256(project, path):
    return hashlib.sha256((project.folder / path).read_bytes()).hexdigest()


def test_examples_are_turns_in_the_sample_s_form_and_only_the_blind_control_changes_them(study):
    run(study, *FEW_SHOT, "--set", "system=Be <b>brief</b>.", "--set", "controls=all")
    sent = study.tuples(MESSAGES, "r", "t0", "answer")
    order = [int(message.split("?")[0][-1]) for speaker, message, _ in sent[1:5] if speaker == "user"]
    assert sorted(order) == [0, 1]
    expected = [("system", "Be <b>brief</b>.", [])]
    for place, n in enumerate(order, 1):
        asked = f"<image {place}>Which is e{n}?\nA. cup\nB. lamp\n{LETTER}"
        expected += [("user", asked, [sha256(study, f"e/{n}.png")]), ("assistant", "AB"[n], [])]
    assert sent == [
        *expected,
        ("user", f"<image 3>Which is t0?\nA. cup\nB. lamp\n{LETTER}", [sha256(study, "t/0.png")]),
    ]
    for control in ("mirror", "rotation_1"):
        assert study.tuples(MESSAGES, "r", "t0", control)[:-1] == expected
    blind = [(speaker, message.split(">", 1)[1] if images else message, []) for speaker, message, images in sent]
    assert study.tuples(MESSAGES, "r", "t0", "blind") == blind
    assert study.value("SELECT count(DISTINCT image_id) FROM run_samples") == 3

    shown = seerdb.connect(study.db.path).show("r", "t0", out=study.folder / "views")
    assert f'user: [image 1: {study.folder}/e/{order[0]}.png] "Which is e{order[0]}?' in str(shown)
    assert "Conversation of mirror\n  The first 5 messages are as in answer.\n  user: [image 3, mirror" in str(shown)
    assert len(list((study.folder / "views").glob("answer-image*.png"))) == 3
    assert "<dt>system</dt><dd><pre>Be &lt;b&gt;brief&lt;/b&gt;.</pre>" in shown._repr_html_()
    client = create_app(study.db).test_client()
    assert "Be &lt;b&gt;brief" in client.get("/sample?run=r&id=t0").text
    assert client.get("/image?run=r&position=0&role=answer&number=1").data == (
        client.get("/image?run=r&position=0&role=mirror&number=1").data
    )
    assert client.get("/image?run=r&position=0&role=answer&number=1").mimetype == "image/png"


@pytest.mark.soak
def test_a_sweep_of_shots_on_videos_begins_at_none(project):
    for name, numbers in (("d", (0, 1)), ("train", (2, 3))):
        for n in numbers:
            write_clip(project.folder / f"{n}.mp4", tint=20 * n)
        project.add(name, [{"id": n, "video": f"{n}.mp4", "question": "How many?", "answer": 2 + n} for n in numbers])
    grid = {"method": "qa", "name": "r{shots}", "settings": {"shots": [0, 2], "shots_from": "train", "frames": 4}}
    (file := project.folder / "grid.yaml").write_text(
        json.dumps({"datasets": ["d"], "models": [CHATTER], "runs": [grid]})
    )
    project.cli("run", file)
    replies = (
        "SELECT run, sample_id, list_sort(list(message)) FROM step_messages WHERE speaker = 'assistant' GROUP BY ALL"
    )
    assert sorted(project.tuples(replies)) == [("r2", "0", ["4", "5"]), ("r2", "1", ["4", "5"])]
    assert (
        create_app(project.db).test_client().get("/image?run=r2&position=0&role=answer&number=1").mimetype
        != "image/svg+xml"
    )
    project.cli("show", "r2", "0", "--out", project.folder / "views")
    project.cli("regrade", "r2")


def test_a_sample_s_examples_depend_on_its_id_and_the_seed_alone_and_are_drawn_evenly():
    def question(position, name, **more):
        return Item(position, name, "question", None, question=f"{name}?", **more)

    pool = [Example(question(n, f"e{n}"), "cup", [f"image{n}"]) for n in range(6)]
    pool += [Example(question(6, "e6", numeric=True), "3", []), Example(question(7, "e7", options=("a", "b")), "a", [])]

    def drawn(pool, count=2, seed=0, step=1):
        examples = Examples("train", pool, [["image0"]] * 1000)
        samples = [question(position, f"s{n}") for position, n in enumerate(range(1000)[::step])]
        return {
            s.sample_id: [shot.item.sample_id for shot in examples.drawn_for(s, Wording(), count, seed)]
            for s in samples
        }

    usual = drawn(pool)
    assert (
        usual
        == drawn(pool[::-1], step=-1)
        == {name: own[:2] for name, own in drawn(pool, 5).items()}
        != drawn(pool, seed=1)
    )
    pairs = Counter(map(tuple, usual.values()))
    assert set(pairs) == {(f"e{a}", f"e{b}") for a in range(1, 6) for b in range(1, 6) if a != b}
    assert 25 < min(pairs.values()) <= max(pairs.values()) < 78  # 50 each, within four standard deviations


def test_a_run_keeps_its_examples_when_they_grow_and_takes_them_into_a_bundle(study, new_project):
    run(study, *FEW_SHOT, "--limit", 2)
    before = study.tuples("FROM step_messages ORDER BY ALL")
    rows = [json.loads(line) for line in (study.folder / "train.jsonl").read_text().splitlines()]
    study.add("train", rows + choices(study.folder, "more", 30))
    assert "still takes its examples from the first 3" in run(study, *FEW_SHOT).stderr
    assert study.tuples("FROM step_messages WHERE sample_id <> 't2' ORDER BY ALL") == before
    assert study.tuples("SELECT count(*), count(*) FILTER (contains(message, 'more')) FROM step_messages") == [(15, 0)]
    assert "is used by r" in study.refused("delete", "dataset", "train")

    study.cli("export", "bundle", "r", "--out", study.folder / "bundle", "--images")
    shutil.rmtree(study.folder / "e")
    (elsewhere := new_project()).cli("load-bundle", study.folder / "bundle")
    assert "Wrote 3 views" in elsewhere.cli("show", "r", "t1", "--out", elsewhere.folder / "views").stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("shots=2", "Add --set shots_from=DATASET"),
        ("shots_from=train", "would change nothing without shots=N"),
        ("shots=2 shots_from=trian", "shots_from: Unknown dataset 'trian'. Did you mean 'train'?"),
        ("shots=3 shots_from=train", "'t0' is a question with options, and 'train' has 2 such examples"),
        pytest.param("shots=3 shots_from=d", "'d' has 2 such examples", marks=pytest.mark.soak),
        pytest.param("reasoning=true answer=likelihood", "without answer=generate", marks=pytest.mark.soak),
        pytest.param("reasoning=true grader=exact", "cannot find an answer after reasoning", marks=pytest.mark.soak),
        (f"system=Hello model={TALKER}", "holds conversations, for which model"),
    ],
)
def test_what_cannot_work_is_refused_before_the_model_is_asked(study, settings, message):
    given = dict(each.split("=") for each in settings.split())
    model = given.pop("model", CHATTER)
    said = run(study, *(f"--set={name}={value}" for name, value in given.items()), model=model, code=2).stderr
    assert message in said and not study.calls() and not study.rows("FROM runs")


def test_on_a_benchmark_examples_answer_as_it_asks_reasoning_has_room_and_the_score_is_not_official(project):
    project.cli("import", "mmsi", published.mmsi(project.folder / "mmsi"))
    project.add("train", choices(project.folder, "e", 2))
    run(project, *FEW_SHOT, "--set", "reasoning=true", "--set", "system=Look.", dataset="mmsi")
    first = project.value("SELECT sample_id FROM samples WHERE dataset = 'mmsi' AND position = 0")
    _, example, reply, _, _, asked = (message for _, message, _ in project.tuples(MESSAGES, "r", first, "answer"))
    assert example.endswith(
        "Options: A: cup, B: lamp\nReply with only the letter of the right option, between backticks."
    )
    assert reply == ("`A`" if "e0" in example else "`B`")
    assert "only the letter" not in asked and "step by step" in asked
    assert project.value("SELECT settings ->> 'max_tokens' FROM runs") != "2048"
    # Its steps name the first option, and its last line the second.
    assert set(
        project.tuples("SELECT prediction = options[2] FROM answers JOIN samples USING (dataset, sample_id)")
    ) == {(True,)}
    caveat = project.value("SELECT caveat FROM benchmark_scores WHERE category = 'overall' AND NOT official")
    assert "adds a system prompt and examples and a request for reasoning to the authors' prompt" in caveat
