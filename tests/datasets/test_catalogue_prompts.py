"""What each catalogue entry sends, and when its score is official."""

import json

import pytest

from seerdb.core.datasets import Protocol, wording_digest
from seerdb.datasets.catalogue.entries import BUILT_IN, read_entry
from tests.support import pointing, published
from tests.support.chat_server import ChatServer
from tests.support.hosted_services import ask, quick_retries_and_a_key, said  # noqa: F401
from tests.support.project import TALKER
from tests.support.servers import serving
from tests.support.tables import write_image

CHOICES = "Select from the following choices."
MINDCUBE = "Which way did I move? A. Directly left B. Diagonally forward and left C. TV"
# For each layout: the text that its first sample is sent with INSTRUCTION for the entry's, and the limit.
SENT = {
    "cvbench": (f"How many cups are there? {CHOICES}\n(A) 3\n(B) 2\n(C) 1\n(D) 0\n(E) 4\n(F) 5\nINSTRUCTION", 512),
    "blink": (f"Look closely. Which matches? {CHOICES}\n(A) the second image\n(B) the third image", 1024),
    "threedsr": ("Question: Is the dog left of the man?\nOptions:\nA. yes\nB. no\nINSTRUCTION", 4096),
    "embspatial": ("INSTRUCTION\nWhich object is nearest?\nA) door\nB) cabinet\nC) table\nD) cart", 1024),
    "mmsi": (
        "Where did the camera go?\nOptions: A: Left, then up, B: Right, C: Towards shelf B, D: Nowhere\nINSTRUCTION",
        2048,
    ),
    "mindcube": (
        "[Answer Instruction]\nOf 'A. Above B. Under C. Front', you might write '<answer>A. Above</answer>'.\n"
        f"[Question]\n{MINDCUBE}",
        4096,
    ),
    "mindcube_zip": (f"INSTRUCTION\n\n[Question]\n{MINDCUBE}", 4096),
    "erqa": (f"What happens? Choices: A. It falls. B. It stays on top.. C. Both. {published.FOR_A_LETTER}", 500),
    "realworldqa": (f"Which way does the road go?\n\nA. Left\nB. Straight\nC. Right\n{published.FOR_A_LETTER}", 4096),
    "spatialmqa": (
        "INSTRUCTION\nInput: Question: Where is the fork located relative to the pizza?, "
        "Options: on/above; below; in front of; behind; left of; right of.\nOutput:",
        512,
    ),
    "refspatial": (f"Point out cup 0. {pointing.FORMAT}", 4096),
    "where2place": (f"Find room by cup 0. {pointing.FORMAT}", 1024),
    "vsibench": (
        "What you see are a video's frames.\nHow many cup(s) are in this room?\nReply with one word or a short phrase.",
        16,
    ),
    "viewspatial": ("Question: Which way?\nChoices: A. back\nB. left\nINSTRUCTION\nAnswer:", 4096),
    "site": ("Question: Is it raised?\nOptions:\nA: Inward\nB: Outward\nINSTRUCTION", 1024),
    "pope": ("Is there a cat in the image?\nINSTRUCTION", 128),
}
WHOLE = "SELECT official, caveat FROM benchmark_scores WHERE run = ? AND field IS NULL"


def test_each_entry_sends_its_authors_form_and_limit(project):
    assert set(map(published.entry_of, SENT)) == BUILT_IN.keys()
    with serving(server := ChatServer(lambda *_: said("A"))) as address:
        for name, (prompt, limit) in SENT.items():
            server.requests.clear()
            entry, write = published.entry_of(name), published.writer(name)
            protocol = read_entry(BUILT_IN[entry]).protocol
            project.cli("import", entry, write(project.folder / name), "--name", name, "--limit", 1)
            ask(project, address, dataset=name, name=name)
            sent = {request["prompt"].strip(): request["body"]["max_tokens"] for request in server.requests}
            assert sent.pop(prompt.replace("INSTRUCTION", protocol.instruction)) == limit, name
            assert len(sent) == (entry == "3dsrbench"), name  # its rotation
    assert project.tuples("SELECT DISTINCT as_published FROM _plans") == [(True,)]


@pytest.fixture
def small(project):
    """CV-Bench's entry, for a benchmark of two rows."""
    (entry := project.folder / "d.yaml").write_text(BUILT_IN["cvbench"].read_text().replace("2638", "2"))
    project.cli("import", entry, published.cvbench(project.folder / "cv"))
    return project


def import_again(project, changes):
    text = (entry := project.folder / "d.yaml").read_text()
    for old, new in changes.items():
        text = text.replace(old, new)
    entry.write_text(text)
    return project.cli("import", entry, project.folder / "cv").stdout


def test_a_score_is_official_only_in_the_authors_form_and_the_table_says_what_differs(small):
    def script(prompt, attempt, body):
        return said("Let me", "length") if "cups" in prompt else said("B")

    import_again(small, {read_entry(BUILT_IN["cvbench"]).protocol.authors_wording: "2fc28e414320"})
    reworded = "in 2 samples its prompt or its images are not the authors'"
    runs = {
        "ours": ([], None),
        "theirs": (["instruction=The AUTHORS' own words"], None),
        "longer": (["max_tokens=600"], None),
        "shorter": (["max_tokens=256"], "1 of its replies were cut off below 512 tokens"),
        "capped": (["max_output_tokens=256"], "1 of its replies were cut off below 512 tokens"),
        "exact": (["grader=exact"], "its grader reads only a reply that is nothing but the answer"),
        "bare": (["instruction="], reworded),
        "template": (["prompt.question=Look. {question}"], reworded),
    }
    with serving(ChatServer(script)) as address:
        for name, (settings, _) in runs.items():
            ask(small, address, *settings, name=name)
    small.run("--set", "answer=likelihood", method="qa", model=TALKER, name="scored")
    runs["scored"] = ([], "it scores the options, where the authors read a reply")
    found = small.tuples("SELECT run, official, caveat FROM benchmark_scores WHERE field IS NULL")
    assert sorted(found) == sorted((name, caveat is None, caveat) for name, (_, caveat) in runs.items())
    assert small.value("SELECT prompt FROM answers WHERE run = 'theirs' LIMIT 1").endswith("\nThe AUTHORS' own words")
    for table in (["benchmark_scores"], ["pivot"]):
        notes = {run: small.cli("report", *table, "--run", run).stdout for run in ("theirs", "shorter")}
        assert ["seerdb's wording" in text for text in notes.values()] == [False, True]
        assert ["cut off below 512" in text for text in notes.values()] == [False, True]


def test_importing_an_entry_again_changes_no_stored_run(small):
    small.run("--limit", 1, method="qa", model=TALKER)
    assert "nothing changed" in import_again(small, {"Reply with only": "Give", "512": "600"})
    refusal = small.run(method="qa", model=TALKER, code=2).stderr
    assert "protocol's instruction: was 'Reply with only" in refusal and "seerdb resume r" in refusal
    small.cli("resume", "r", "--limit", 2)
    small.run(method="qa", model=TALKER, name="new")
    asked = "SELECT DISTINCT run, contains(prompt, 'Reply with only'), settings ->> 'max_tokens' FROM steps JOIN runs USING (run)"
    assert sorted(small.tuples(asked)) == [("new", False, "600"), ("r", True, "512")]
    assert small.tuples(WHOLE, "r") == small.tuples(WHOLE, "new") == [(True, None)]


def test_a_dataset_stored_without_a_protocol_takes_its_entrys_and_its_old_runs_are_not_official(project):
    project.cli("import", "pope", published.pope(project.folder / "pope"))
    [(summary,)] = project.tuples("SELECT summary FROM datasets")
    stored = json.loads(summary)
    stored["benchmark"]["official"]["samples"] = [3]
    without = {key: value for key, value in stored["benchmark"].items() if key != "protocol"}
    for name, benchmark in (("old", without | {"protocol": None}), ("new", without)):
        stored["benchmark"] = benchmark
        with project.db.open_to_write() as connection:
            connection.execute("UPDATE _datasets SET summary = ?", [json.dumps(stored)])
        project.run(method="qa", dataset="pope", model=TALKER, name=name)
    assert project.tuples(WHOLE, "new") == [(True, None)]
    assert project.tuples(WHOLE, "old") == [
        (False, "it was made without the authors' prompt and limit, which a new run has")
    ]


def test_an_instruction_takes_the_place_of_seerdbs_on_any_dataset(project):
    rows = {
        "Which?\nA. cup\nB. lamp": {"question": "Which?", "A": "cup", "B": "lamp", "answer": "A"},
        "Where?\nOptions: up, down": {"question": "Where?", "options": ["up", "down"], "answer": "up"},
        "Is it?": {"question": "Is it?", "answer": "yes"},
    }
    for name, (asked, row) in zip("abc", rows.items(), strict=True):
        project.add(name, [row | {"image": write_image(project.folder / "a.png").name}])
        project.run("--set", "instruction=Be {brief}.", method="qa", dataset=name, model=TALKER, name=name)
        assert project.value("SELECT prompt FROM answers WHERE run = ?", name) == asked + "\nBe {brief}."


@pytest.mark.parametrize(
    ("method", "settings", "unused", "used"),
    [
        ("qa", ["prompt.lettered={question} {options}"], "prompt.lettered", "instruction"),
        ("qa", ["prompt.judge={reply}"], "prompt.judge", "instruction"),
        ("qa", ["prompt.question=Say: {question}", "instruction=Be brief."], "instruction", "prompt.question"),
        ("seer", ["prompt.scan={name}?"], "prompt.scan", "prompt.boxes_thousandths"),
        ("seer", ["prompt.text_bbox={question}"], "prompt.text_bbox", "prompt.statement"),
        ("recap", ["prompt.careful={statement}"], "prompt.careful", "prompt.canonical"),
    ],
)
def test_wording_that_no_request_uses_is_an_error(project, method, settings, unused, used):
    if method == "qa":
        project.cli("import", "cvbench", published.cvbench(project.folder / "cv"), "--name", "d")
    else:
        project.add(statements=1)
    given = [part for setting in settings for part in ("--set", setting)]
    refusal = project.refused("run", method, "--dataset", "d", "--model", TALKER, *given)
    assert f"Setting {unused} would change nothing" in refusal and used in refusal.partition("is used")[2]
    assert not project.calls() and not project.rows("FROM runs")


def test_the_authors_instruction_for_choices_is_not_sent_with_open_questions():
    form = Protocol(
        instruction="A letter.", open_instruction="A word.", authors_wording=wording_digest("Their letter.")
    )
    given = (None, "their letter", "Be brief.")
    assert [form.instruction_for(True, text) for text in given] == ["A letter.", "their letter", "Be brief."]
    assert [form.instruction_for(False, text) for text in given] == ["A word.", "A word.", "Be brief."]
