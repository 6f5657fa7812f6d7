"""Audits, with synthetic sheets: every label here is drawn by a seeded generator, and none is a person's."""

import csv
import json
import random
from collections import Counter

import openpyxl
import pytest
from sklearn.metrics import cohen_kappa_score

from seerdb.reports.audits.cards import COLUMNS, GROUNDING_LABELS
from tests.support import seer_reference as reference
from tests.support.project import TALKER
from tests.support.tables import relation_rows


@pytest.fixture(autouse=True)
def small_cards(monkeypatch):
    """Their pictures are most of an audit's time, and test_audits_drawing.py is about those."""
    monkeypatch.setattr("seerdb.reports.audits.cards.WHOLE", 64)
    monkeypatch.setattr("seerdb.reports.audits.cards.DETAIL", 32)


def build(project, kind, name="synthetic", n=30, run="r"):
    folder = project.folder / name
    project.cli("audit", "build", kind, "--run", run, "--out", folder, "--n", n)
    return folder, json.loads(folder.with_name(f"{name}.key.json").read_text())["cards"]


def read_sheet(folder, annotator):
    return list(csv.DictReader((folder / f"sheet_{annotator}.csv").read_text("utf-8-sig").splitlines()))


def save_sheet(folder, annotator, rows, encoding="utf-8", **options):
    with (folder / f"sheet_{annotator}.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)


def synthetic_rows(folder, annotator, likely):
    """`likely(card)` gives each column's usual label and its others."""
    chance = random.Random(annotator)
    rows = read_sheet(folder, annotator)
    for row in rows:
        for column, (usual, others) in likely(row["card"]).items():
            row[column] = usual if chance.random() < 0.8 else chance.choice(others)
    return rows


@pytest.fixture
def audited(project):
    project.add(images=14)
    project.run(model=TALKER)
    return project, {sample.sample_id: sample for sample in reference.load(project, "r")}


def test_a_semantic_round_trip(audited):
    project, samples = audited
    folder, cards = build(project, "semantic")
    sample_of = {card: samples[about["sample_id"]] for card, about in cards.items()}
    assert len(cards) == 30 and {s.relation for s in sample_of.values()} == {s.relation for s in samples.values()}

    def likely(card):
        answers = (sample_of[card].answer, [*sample_of[card].options, "none", "cannot_tell"])
        others = ["yes", "no", "cannot_tell"]
        return {"pair_correct": ("yes", others), "supported_answer": answers, "another_valid": ("no", others)}

    first, second = (synthetic_rows(folder, annotator, likely) for annotator in "AB")
    typed = [row | {c: f" {row[c].replace('_', ' ').upper()}" for c in COLUMNS["semantic"]} for row in first[::-1]]
    save_sheet(folder, "A", typed, "utf-16", delimiter=";")
    book = openpyxl.Workbook()
    lines = [[{"yes": True, "no": False}.get(value, value) for value in row.values()] for row in second]
    for line in (["Second annotator"], list(second[0]), *lines):
        book.active.append(line)
    book.save(folder / "sheet_B.xlsx")
    for _ in range(2):
        project.cli("audit", "load", folder)

    for row in project.report("audit_agreement"):
        a, b = ([line[row["question"]] for line in sheet] for sheet in (first, second))
        assert (row["n"], row["kappa"]) == (30, pytest.approx(cohen_kappa_score(a, b)))
        assert row["agreement"] == pytest.approx(100 * sum(map(str.__eq__, a, b)) / 30)
        assert row["cannot_tell"] == sum("cannot_tell" in pair for pair in zip(a, b, strict=True)) > 0
    strict = [
        sample_of[a["card"]]
        for a, b in zip(first, second, strict=True)
        if all(a[column] == b[column] == usual for column, (usual, _) in likely(a["card"]).items())
    ]
    gain = sum(reference.correct(s, "seer", 0.5) - reference.correct(s, "full", 0.5) for s in strict) / len(strict)
    everyone, agreed = project.report("audit_semantic")
    assert (everyone["n"], agreed["n"], agreed["gain"]) == (30, len(strict), pytest.approx(100 * gain))
    assert agreed["gain_low"] is not None


def test_a_grounding_round_trip_serves_only_runs_with_those_boxes(audited):
    project, samples = audited
    project.run("--set", "tau=0.9", model=TALKER, name="same boxes")
    project.run(name="other boxes")
    folder, cards = build(project, "grounding", n=100)
    assert len(cards) == sum(sample.valid for sample in samples.values())
    likely = {"grounding": ("intended", GROUNDING_LABELS)}
    sheets = [synthetic_rows(folder, annotator, lambda _: likely) for annotator in "AB"]
    for annotator, rows in zip("AB", sheets, strict=True):
        save_sheet(folder, annotator, rows)
    project.cli("audit", "load", folder)
    assert {row["run"] for row in project.report("audit_grounding")} == {"r", "same boxes"}
    unsure = sum("unjudgeable" in (a["grounding"], b["grounding"]) for a, b in zip(*sheets, strict=True))
    assert project.value("SELECT cannot_tell FROM audit_agreement") == unsure > 0
    agreed = {a["card"]: a["grounding"] if a == b else "no consensus" for a, b in zip(*sheets, strict=True)}
    for row in project.report("audit_grounding", "--run", "r"):
        own = [samples[cards[card]["sample_id"]] for card in cards if agreed[card] == row["consensus"]]
        right = [reference.correct(sample, "seer", 0.5) for sample in own]
        assert (row["n"], row["seer"]) == (len(right), pytest.approx(100 * sum(right) / len(right)))


def test_one_audit_covers_several_runs_and_datasets(project):
    project.add("e", project.add(images=3)[:6])
    for run, dataset, seed in (("a", "d", 1), ("b", "d", 2), ("c", "e", 1)):
        project.run("--set", f"params.seed={seed}", model=TALKER, dataset=dataset, name=run)
    runs = ("--run", "a", "--run", "[bc]")
    project.cli("audit", "build", "semantic", *runs, "--out", project.folder / "s", "--n", 4)
    cards = json.loads((project.folder / "s.key.json").read_text())["cards"].values()
    assert Counter(about["dataset"] for about in cards) == {"d": 2, "e": 2}

    project.cli("audit", "build", "grounding", *runs, "--out", folder := project.folder / "g")
    cards = json.loads((project.folder / "g.key.json").read_text())["cards"]
    assert max(Counter((about["dataset"], about["sample_id"]) for about in cards.values()).values()) == 2
    sheets = [
        [row | {"grounding": GROUNDING_LABELS[number % kinds]} for number, row in enumerate(read_sheet(folder, "A"))]
        for kinds in (2, 4)
    ]
    for annotator, rows in zip("AB", sheets, strict=True):
        save_sheet(folder, annotator, rows)
    project.cli("audit", "load", folder)
    assert project.tuples("SELECT run, sum(n) FROM audit_grounding GROUP BY run ORDER BY run") == project.tuples(
        "SELECT run, count(*) FROM seer_evidence WHERE valid GROUP BY run ORDER BY run"
    )
    for dataset, kappa in project.tuples("SELECT dataset, kappa FROM audit_agreement"):
        a, b = ([row["grounding"] for row in rows if cards[row["card"]]["dataset"] == dataset] for rows in sheets)
        assert kappa == pytest.approx(cohen_kappa_score(a, b))


def test_faulty_sheets_name_their_rows_and_stored_labels_stay_unless_asked(project):
    project.add()
    project.run()
    folder, _ = build(project, "grounding", n=5)
    rows = [row | {"grounding": "Same-class duplicate"} for row in read_sheet(folder, "A")]
    save_sheet(folder, "A", rows)
    assert "sheet_B.csv has no labels yet" in project.refused("audit", "load", folder)
    assert "all 5 cards have valid labels" in project.cli("audit", "load", folder, "--check", "a").stdout
    assert "Unknown sheet" in project.refused("audit", "load", folder, "--check", "AB")
    faulty = [rows[0] | {"card": "nope"}, rows[1] | {"grounding": "fine"}, rows[2] | {"grounding": ""}]
    save_sheet(folder, "B", [*faulty, rows[3], rows[3]])
    faults = ("row 2: card 'nope' is not", "row 3: 'fine' is not a label", "row 4: grounding is blank", "row 6: card")
    for check in ((), ("--check", "B")):
        message = project.refused("audit", "load", folder, *check)
        assert all(fault in message for fault in (*faults, "no row for"))
    assert not project.rows("FROM audit_labels")
    save_sheet(folder, "B", rows)
    project.cli("audit", "load", folder, "--allow-identical")
    assert project.report("audit_agreement")[0]["kappa"] is None

    def stored():
        return project.tuples("SELECT audit, label_b, count(*) FROM audit_labels GROUP BY ALL ORDER BY ALL")

    save_sheet(folder, "B", [row | {"grounding": "Can't tell"} for row in rows])
    assert "--replace" in project.refused("audit", "load", folder) and stored() == [("synthetic", "duplicate", 5)]
    project.cli("audit", "load", folder, "--name", "second pair")
    assert stored() == [("second pair", "unjudgeable", 5), ("synthetic", "duplicate", 5)]
    project.cli("audit", "load", folder, "--replace")
    assert stored() == [("second pair", "unjudgeable", 5), ("synthetic", "unjudgeable", 5)]
    other, _ = build(project, "grounding", "other", n=1)
    for annotator, label in zip("AB", GROUNDING_LABELS, strict=False):
        save_sheet(other, annotator, [row | {"grounding": label} for row in read_sheet(other, annotator)])
    assert "Another audit" in project.refused("audit", "load", other, "--name", "synthetic", "--replace")
    assert "may hold annotators' work" in project.refused("audit", "build", "grounding", "--run", "r", "--out", folder)
    inside = ("--out", folder / "new", "--key", folder / "new/key.json")
    assert "outside it" in project.refused("audit", "build", "grounding", "--run", "r", *inside)


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_annotators_folder_leaks_nothing(project):
    """It is the same, byte for byte, whatever the gold answers, the model's answers, the model and the options' order."""
    rows = relation_rows(project.folder, images=3)
    rows = [row | {"id": f"secret-{row['id']}", "subject": "=<b>" + row["subject"]} for row in rows]
    other = [
        row | {"answer": next(o for o in row["options"] if o != row["answer"]), "options": row["options"][::-1]}
        for row in rows
    ]
    for name, table, seed in (("hidden-one", rows, 1), ("hidden-two", other, 2)):
        project.add(name, table)
        project.run("--grounder", TALKER, "--set", f"params.seed={seed}", dataset=name, name=name)
    for kind in COLUMNS:
        folders = [build(project, kind, f"{kind}-{run}", 100, run)[0] for run in ("hidden-one", "hidden-two")]
        first, second = map(contents, folders)
        assert first == second and len(first) > 10
        text = b"".join(name.encode() + (b"" if name.startswith("cards/") else data) for name, data in first.items())
        assert not [word for word in (b"secret", b"hidden", b"Talker", b"Scorer") if word in text]
        assert b"=<b>" not in first["cards.html"] and b",=" not in first["sheet_A.csv"]


@pytest.mark.parametrize("first_release", [pytest.param(False, marks=pytest.mark.soak), True])
def test_sheets_do_not_load_onto_other_questions(project, first_release):
    rows = project.add()
    project.run()
    folder, _ = build(project, "semantic")
    if first_release:
        key = json.loads((key_path := project.folder / "synthetic.key.json").read_text())
        for about in key["cards"].values():
            del about["shown"]
            key["dataset"] = about.pop("dataset")
        key_path.write_text(json.dumps(key))
    for annotator, another in (("A", "yes"), ("B", "no")):
        labels = {"pair_correct": "yes", "supported_answer": "none", "another_valid": another}
        save_sheet(folder, annotator, [row | labels for row in read_sheet(folder, annotator)])

    def import_again(change):
        project.cli("delete", "run", "r")
        project.cli("delete", "dataset", "d")
        project.add(rows=[rows[0] | change, *rows[1:]])
        project.run()

    import_again({"subject": rows[0]["object"], "object": rows[0]["subject"]})
    assert "1 cards of" in project.refused("audit", "load", folder) and not project.rows("FROM audit_labels")
    rebuilt, _ = build(project, "semantic", "rebuilt")
    assert "not in this audit" in project.refused("audit", "load", folder, "--key", f"{rebuilt}.key.json")
    import_again({"answer": next(option for option in rows[0]["options"] if option != rows[0]["answer"])})
    project.cli("audit", "load", folder)
