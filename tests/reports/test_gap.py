"""`seerdb diff` on runs whose gap has planted causes, against a plain calculation of each."""

import html
import json
import random
import re
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import seerdb
from seerdb.reports.explorer.app import create_app
from seerdb.reports.gap.parts import PARTS
from seerdb.reports.gap.wording import changes
from seerdb.store.verdicts import Grading, Verdict, save_verdicts
from tests.support import pointing
from tests.support.project import SCORER, TALKER
from tests.support.reports import forget, further, number, page
from tests.support.tables import write_image, write_jsonl

EVIL = "<script>alert(1)</script>"
CUT = "Looking at the picture, the"
N = 72
IN_A, IN_B, SHARED = range(66), range(9, N), range(9, 66)


class Said(NamedTuple):
    text: str
    means: str | None  # to the standard grader. `exact` reads only a text that is nothing else


class Planted(NamedTuple):
    cause: str
    group: str
    options: list[str] | None
    gold: str
    a: Said
    b: Said


def plant(metric):
    draw, samples = random.Random(metric), []
    for place in range(N):
        options = {"f1": ["yes", "no"], "mra": None}.get(metric, ["cup", "lamp", "sofa"][: 2 + place % 2])
        gold = draw.choice(options) if options else "100"
        wrong = next(each for each in options if each != gold) if options else draw.choice(["83", "127", "300"])
        right, miss, wordy = Said(gold, gold), Said(wrong, wrong), Said(f"The answer is {gold}.", gold)
        pairs = {
            "both right": (right, right),
            "both wrong": (miss, miss),
            "grading": (wordy, wordy),
            "cut_off": (Said(CUT, None), Said(f"{CUT} answer is {gold}.", gold)),
            "fixed": (miss, right),
            "broken": (right, miss),
            "only reworded": (wordy, right),  # which looks like a better reply
            "hidden loss": (wordy, miss),  # and this like none that is worse
        }
        cause = draw.choice(list(pairs))
        samples.append(Planted(cause, draw.choice("xxxyz"), options, gold, *pairs[cause]))
    return samples


def plain_score(metric, samples, said, is_grouped):
    """`said` has a reading for each place that counts."""
    groups = defaultdict(list)
    for place, reading in said.items():
        groups[samples[place].group if is_grouped else ""].append((samples[place], reading))

    def of(pairs):
        rights = sum(sample.gold == reading for sample, reading in pairs)
        if metric == "f1":
            hits = sum(sample.gold == reading == "yes" for sample, reading in pairs)
            return 2 * hits / sum((sample.gold == "yes") + (reading == "yes") for sample, reading in pairs)
        if metric == "mra":
            return fmean({"100": 1, "83": 0.7, "127": 0.5}.get(reading, 0) for _, reading in pairs)
        chance = sum(1 / len(sample.options) for sample, _ in pairs) if metric == "caa" else 0
        return (rights - chance) / (len(pairs) - chance)

    return 100 * fmean(map(of, groups.values()))


class Script:
    def __init__(self, metric, side):
        self.metric, self.side = metric, side

    def predict(self, image_path, question, image_bytes=None):
        return getattr(plant(self.metric)[int(re.search(r"#(\d+)", question)[1])], self.side).text


def add_benchmark(project, name, samples, places, official, **entry):
    """Its ids and the order of its rows are its own."""
    write_image(project.folder / "a.png")
    rows = [
        {"id": f"{name}{p}", "image": "a.png", "question": f"What is #{p} {EVIL}?", "answer": samples[p].gold}
        | {"group": samples[p].group}
        | ({"options": samples[p].options} if samples[p].options else {})
        for p in random.Random(name).sample(places, len(places))
    ]
    entry = {"title": name, "lettered": False, "categories": "group", "official": official, **entry}
    (path := project.folder / f"{name}.yaml").write_text(yaml.safe_dump(entry))
    project.cli("import", path, write_jsonl(project.folder / f"{name}.jsonl", rows), "--name", name)


def planted_study(project, metric, groups_a):
    samples, db = plant(metric), seerdb.connect(project.db.path)
    add_benchmark(project, "da", samples, IN_A, {"metric": metric, "mean_over": ["group"] if groups_a else []})
    add_benchmark(project, "db", samples, IN_B, {"metric": metric, "mean_over": ["group"]})
    db.run("qa", "da", Script(metric, "a"), name="a", grader="exact", instruction="Answer in a word.", quiet=True)
    db.run("qa", "db", Script(metric, "b"), name="b", instruction="Answer in a sentence.", quiet=True)
    with project.db.open_to_write() as connection:
        connection.execute("UPDATE _results SET cut_off = true WHERE reply = ?", [CUT])
    return project


@pytest.fixture(scope="module")
def study(new_project):
    return planted_study(new_project(), "accuracy", groups_a=False)


def rows_of(project, *arguments):
    return json.loads(project.cli("diff", *arguments, "--format", "json").stdout)


def parts_of(project, *arguments):
    """They must add up to the gap."""
    rows = rows_of(project, *arguments, "--gap")
    assert [row["part"] for row in rows] == list(PARTS)
    assert sum(row["points"] for row in rows) == pytest.approx(rows[0]["b_score"] - rows[0]["a_score"], abs=1e-9)
    return {row["part"]: row["points"] for row in rows}


def only(**parts):
    return pytest.approx(dict.fromkeys(PARTS, 0) | parts, abs=1e-9)


def overall(project, run):
    return project.value("SELECT score FROM benchmark_scores WHERE run = ? AND field IS NULL", run)


def check_planted(project, metric, groups_a):
    samples = plant(metric)
    exact = [s.a.means if s.a.text == s.a.means else None for s in samples]
    a, b = [s.a.means for s in samples], [s.b.means for s in samples]

    def score(readings, places, is_grouped=groups_a):
        return plain_score(metric, samples, {place: readings[place] for place in places}, is_grouped)

    found = parts_of(project, "a", "b")
    assert sum(found.values()) == pytest.approx(score(b, IN_B, True) - score(exact, IN_A))
    assert found["aggregation"] == pytest.approx(score(b, IN_B, True) - score(b, IN_B))
    assert found["samples"] == pytest.approx(
        score(b, IN_B) - score(b, SHARED) - score(exact, IN_A) + score(exact, SHARED)
    )
    assert found["grading"] == pytest.approx(score(a, SHARED) - score(exact, SHARED))
    assert found["cut_off"] + found["replies"] == pytest.approx(score(b, SHARED) - score(a, SHARED))
    uncut = [s.b.means if s.cause == "cut_off" else s.a.means for s in samples]
    room = 1.5 if metric == "f1" else 1e-9  # where the two interact, they share the interaction
    assert found["cut_off"] == pytest.approx(score(uncut, SHARED) - score(a, SHARED), abs=room)
    assert all(abs(points) > 0.01 for part, points in found.items() if part != "aggregation" or not groups_a)
    assert parts_of(project, "b", "a") == {part: -points for part, points in found.items()}
    return found


def test_planted_causes_are_recovered_and_swapping_only_changes_signs(study):
    found = check_planted(study, "accuracy", groups_a=False)
    assert sum(found.values()) == pytest.approx(overall(study, "b") - overall(study, "a"))
    assert study.value("SELECT settings ->> 'grader' FROM runs WHERE run = 'a'") == "exact"


@pytest.mark.parametrize(
    ("metric", "groups_a"),
    [further(metric, groups) for metric in ("f1", "mra", "caa") for groups in (False, True)]
    + [further("accuracy", True)],
)
def test_planted_causes_under_each_metric(project, metric, groups_a):
    found = check_planted(planted_study(project, metric, groups_a), metric, groups_a)
    assert sum(found.values()) == pytest.approx(overall(project, "b") - overall(project, "a"))


@pytest.mark.parametrize(
    ("part", "causes"),
    [
        further("grading", {"grading", "only reworded", "hidden loss"}),
        further("cut_off", {"cut_off"}),
        further("replies", {"fixed", "broken", "hidden loss"}),
    ],
)
def test_a_part_lists_its_samples(study, part, causes):
    samples, rows = plant("accuracy"), rows_of(study, "a", "b", "--part", part)
    expected = {
        (f"da{p}", f"db{p}", samples[p].a.text, samples[p].b.text) for p in SHARED if samples[p].cause in causes
    }
    assert {(row["a_sample_id"], row["b_sample_id"], row["a_reply"], row["b_reply"]) for row in rows} == expected


def test_the_terminal_has_settings_wording_parts_and_examples(study):
    text = study.cli("diff", "a", "b").stdout
    assert re.search(r"setting +grader +exact +standard", text)
    assert re.search(r"100\.0 +\.\.\. in a word\. +\.\.\. in a sentence\.", text)
    assert "9 only in A; 6 only in B" in text and "wrong, unparsed (standard: right)" in text
    assert f"Replies cut off: 3 of {sum(plant('accuracy')[p].cause == 'cut_off' for p in SHARED)} samples" in text


def test_the_explorer_opens_each_part(study):
    client = create_app(study.db).test_client()
    links = dict(re.findall(r'href="(/gap\?part=(\w+)[^"]*run=a[^"]*)"', page(client, "/gap", run="a", other="b")))
    opened = {part: page(client, link) for link, part in links.items() if "page=" not in link}
    causes = [plant("accuracy")[place].cause for place in SHARED]
    assert number("total", opened["samples"]) == 15 and number("total", opened["cut_off"]) == causes.count("cut_off")
    assert f">{CUT}</pre>" in opened["cut_off"] and f">{CUT} answer is" in opened["cut_off"]
    assert html.escape(EVIL) in opened["grading"] and not any(EVIL in text for text in opened.values())
    assert client.get("/gap?run=a&other=b&part=x").status_code == 400


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a b --part grade", "grading"),
        ("a b --gap --all", "--all is for"),
        ("a b --gap --part samples", "--gap has no effect"),
        ("a b --policy x --policy y --policy z", "once for both"),
        ("a b --metric my:own", "metric"),
        ("a --policy direct", "--policy twice"),
        further("a b --policy logged", "Run 'a'"),
        further("a b --metric f1", "is for yes/no questions"),
    ],
)
def test_what_cannot_be_explained_is_refused(study, line, message):
    assert message in study.refused("diff", *line.split())


def give_verdicts(project, run, credits, score, stands=False):
    ids = project.tuples("SELECT position, sample_id FROM run_samples WHERE run = ?", run)
    verdicts = [Verdict(position, None, credits[int(name[2:])]) for position, name in ids if credits]
    with project.db.open_to_write() as connection:
        save_verdicts(connection, run, Grading("Tool", "logged", "total", score, {}, len(ids), stands), verdicts)


@pytest.mark.soak
def test_a_tools_verdicts_and_its_published_score(project):
    samples, db = plant("accuracy"), seerdb.connect(project.db.path)
    add_benchmark(project, "da", samples, SHARED, {})
    for side in "ab":
        db.run("qa", "da", Script("accuracy", side), name=side, quiet=True)
    a, b = (100 * fmean(getattr(samples[p], side).means == samples[p].gold for p in SHARED) for side in "ab")
    credits = [0.5 if s.a.text.startswith("The") else float(s.a.means == s.gold) for s in samples]
    theirs = 100 * fmean(credits[place] for place in SHARED)
    cut = 100 * fmean(samples[p].cause == "cut_off" for p in SHARED)  # as in a log, nothing says that they were

    give_verdicts(project, "a", credits, theirs)
    assert parts_of(project, "a") == only(grading=a - theirs)
    assert parts_of(project, "a", "b") == only(grading=a - theirs, cut_off=cut, replies=b - a - cut)
    give_verdicts(project, "a", credits, 1234.5, stands=True)
    assert parts_of(project, "a", "b") == only(
        grading=a - theirs, cut_off=cut, replies=b - a - cut, aggregation=theirs - 1234.5
    )
    assert parts_of(project, "a") == only(grading=a - theirs, aggregation=theirs - 1234.5)
    for stands in (False, True):
        give_verdicts(project, "a", None, 77.7, stands)
        assert parts_of(project, "a") == only(aggregation=a - 77.7)
        assert sum(parts_of(project, "a", "b").values()) == pytest.approx(b - overall(project, "a"))
    assert "no verdict on each reply" in project.cli("diff", "a").stdout
    give_verdicts(project, "b", None, 11.1, stands=True)
    text = project.cli("diff", "a", "b", "--gap").stdout
    assert "any cause may also show" in text and "other parts are measured in accuracy" in text


def test_a_real_log_lists_the_replies_that_its_tool_and_seerdb_grade_differently(project, data):
    """VLMEvalKit fails on "A. D" where option A is D, and takes the article of "A bond is ..." for a letter."""
    project.cli("load-logs", data / "logs/vlmevalkit/vila_8b_MMStar.xlsx")
    rows = rows_of(project, "--part", "grading")
    assert {row["a_sample_id"] for row in rows if row["a_score"] > row["b_score"]} == {"1008", "1391", "1416", "1459"}
    assert [row["a_reply"] for row in rows if row["a_score"] < row["b_score"]] == ["A. D", "A. C"]
    assert parts_of(project) == only(grading=100 * (2 - 4) / 1500)


@pytest.mark.soak
def test_a_log_against_a_run_on_part_of_its_benchmark(project, data):
    log = data / "logs/lmms-eval/new/20260218_234435_samples_scienceqa_img.jsonl"
    logged, rows = [json.loads(line) for line in log.read_text().splitlines()], []
    for row in logged[:12]:
        question, _, listed = row["input"].partition("\nA. ")
        write_image(project.folder / (image := f"{row['doc_id']}.png"), seed=row["doc_id"])
        options = re.findall(r"^[A-E]\. (.*)", f"A. {listed}", re.MULTILINE)
        rows.append(
            {"id": row["doc_id"], "image": image, "question": question, "options": options, "answer": row["target"]}
        )
    project.add(rows=rows)
    seerdb.connect(project.db.path).run("qa", "d", SaysA(), name="ours", quiet=True)
    project.cli("load-logs", log, "--name", "theirs")
    whole, theirs = (100 * fmean(row["exact_match"] for row in own) for own in (logged, logged[:12]))
    ours = 100 * fmean(row["target"] == "A" for row in logged[:12])
    assert parts_of(project, "theirs", "ours") == only(samples=theirs - whole, replies=ours - theirs)
    text = project.cli("diff", "theirs", "ours").stdout
    assert re.search(r"setting +temperature +0\.0", text) and "prompts.choice" not in text
    assert re.search(r"given choices directly\. +\.\.\. with the letter of one option", text)


class SaysA:
    def predict(self, image_path, question, image_bytes=None):
        return "A"


class Biased:
    """It knows some answers, and otherwise says A."""

    def __init__(self, skill):
        self.skill = skill

    def predict(self, image_path, question, image_bytes=None):
        place = int(re.search(r"#(\d+)", question)[1])
        return plant("accuracy")[place].gold if place % 10 < self.skill else "A"


@pytest.mark.soak
def test_circular_scoring_is_a_way_of_aggregating_unless_both_have_it(project):
    samples, db = plant("accuracy"), seerdb.connect(project.db.path)
    add_benchmark(project, "da", samples, SHARED, {"policy": "circular"}, lettered=True)
    db.run("qa", "da", Biased(3), name="once", controls=[], quiet=True)
    for skill in (3, 7):
        db.run("qa", "da", Biased(skill), name=f"skill{skill}", quiet=True)
    weak, strong = (100 * fmean(place % 10 < skill for place in SHARED) for skill in (3, 7))
    once = 100 * fmean(p % 10 < 3 or samples[p].gold == "cup" for p in SHARED)
    assert parts_of(project, "once", "skill3") == only(aggregation=weak - once)
    assert parts_of(project, "skill3", "--policy", "circular", "--policy", "direct") == only(aggregation=once - weak)
    assert parts_of(project, "skill3", "skill7") == only(replies=strong - weak)
    lucky = {f"da{p}" for p in SHARED if p % 10 >= 3 and samples[p].gold == "cup"}
    assert {row["a_sample_id"] for row in rows_of(project, "once", "skill3", "--part", "aggregation")} == lucky


@pytest.mark.soak
def test_scored_options_other_methods_and_unfinished_runs(project):
    project.add(images=12)
    project.run("--set", "tau=0.1", model=TALKER, name="low")
    project.run("--set", "tau=0.95", model=TALKER, name="high")
    for name, seed in (("scored", 0), ("other", 1)):
        project.run("--set", "answer=likelihood", "--set", f"params.seed={seed}", method="qa", model=SCORER, name=name)

    def accuracy(run, condition="true"):
        return project.value(f"SELECT 100 * avg(correct::INTEGER) FROM run_samples WHERE run = ? AND {condition}", run)

    assert accuracy("high") != accuracy("low")
    assert parts_of(project, "low", "high") == only(grading=accuracy("high") - accuracy("low"))
    assert parts_of(project, "low", "other") == only(replies=accuracy("other") - accuracy("low"))
    forget(project, "other", "position >= 25")
    on_shared = accuracy("scored", "position < 25")
    expected = only(samples=on_shared - accuracy("scored"), replies=accuracy("other") - on_shared)
    assert parts_of(project, "scored", "other") == expected
    assert "11 only in A (11 unanswered in B)" in project.cli("diff", "scored", "other").stdout
    forget(project, "other", "true")
    assert "has no score yet" in project.cli("diff", "scored", "other").stdout
    assert "has no score yet" in project.refused("diff", "scored", "other", "--gap")
    assert "4 are chosen" in project.refused("diff", "--gap")


@pytest.mark.soak
def test_points_keep_their_partial_credit(project):
    project.add(rows=pointing.masked_rows(project.folder, 20))
    for seed, limit in ((0, 20), (1, 14)):
        project.run(
            "--set", f"params.seed={seed}", "--limit", limit, method="qa", model=pointing.POINTER, name=f"s{seed}"
        )

    def score(seed, count):
        return 100 * fmean(
            pointing.plain_score(pointing.reply_to(n, seed), pointing.scene(n)[1] / 255) for n in range(count)
        )

    expected = only(samples=score(0, 14) - score(0, 20), replies=score(1, 14) - score(0, 14))
    assert parts_of(project, "s0", "s1") == expected


def test_a_change_of_wording_is_short():
    before = ["{question}", "Look closely at all of it, and then answer with one word and no more than that."]
    after = ["Hint.", "{question}", "Look closely at all of it, and then answer with a letter and no more than that."]
    short = ("... answer with one word and no ...", "... answer with a letter and no ...")
    assert list(changes(before, after)) == [(None, "Hint."), short]
    assert list(changes(["Yes or no?"], ["Yes or no? "])) == [("'... or no?'", "'... or no? '")]


@given(*[st.lists(st.text("ab ", max_size=8), max_size=4)] * 2)
def test_any_two_prompts_that_differ_show_a_difference(before, after):
    found = list(changes(before, after))
    assert found and all(old != new for old, new in found)
