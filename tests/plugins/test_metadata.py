"""What a method sees of a row's other fields, and what is kept from it."""

import json
import random

import pytest

import seerdb
from seerdb.runs.leaks import Row, withheld_fields
from tests.support.project import TALKER
from tests.support.tables import question_rows

SIDES = ("left", "right", "above", "below")
TELLER = """
    import json
    import seerdb

    class Teller(seerdb.Method):
        def plan(self, item, results):
            item.metadata.get("note")
            return [self.generate("direct", None, json.dumps(dict(item.metadata)))]

    class Oracle(Teller):
        reads_annotations = True
"""


def verdicts(rows, benchmark=None):
    return {name: why and why.reason for name, why in withheld_fields(rows, "table", benchmark or {}).items()}


@pytest.mark.parametrize("seed", range(3))
def test_a_field_is_withheld_by_its_values_whatever_its_name(seed):
    draw, rows = random.Random(seed), []
    for number in range(120):
        options, answer = tuple(draw.sample(SIDES, 4)), draw.choice(SIDES)
        place, code = options.index(answer), SIDES.index(answer)
        leaks = {
            "copy": answer.upper(),
            "letter": "ABCD"[place],
            "from_zero": place,
            "from_one": str(place + 1),
            "one_hot": [int(each == answer) for each in options],
            "prose": f"Row {number} is not {SIDES[code - 1]}, so the answer is {answer}.",
            "code": "wxyz"[code],
            "angle": str(90 * code - 180 + draw.uniform(0, 90)),
            "source": f"class{code}/{number}.dat",
            "axis": "xxyy"[code],
            "nested": json.dumps({"scene": number, "k": answer}),
            "rare": answer if number < 12 else None,
            "flag": "checked" if code == 0 else None,
        }
        harmless = {
            "scene": f"room{number // 3}",
            "task": draw.choice(["near", "far", "mixed"]),
            "n_views": draw.randint(1, 4),
            "focal": draw.uniform(300, 900),
            "guess": answer if draw.random() < 0.4 else draw.choice(SIDES),
            "version": 2,
        }
        rows.append(
            Row({name: value for name, value in (leaks | harmless).items() if value is not None}, answer, options)
        )
    assert {name for name, reason in verdicts(rows).items() if reason} == set(leaks)


def test_names_open_answers_and_a_benchmark_s_fields():
    fields = {
        "gtAnswer": "?",
        "info": {"chain_of_thought": "?"},
        "steps": "2 and 5 make 7",
        "bbox": [0],
        "room": "hall",
    }
    assert [name for name, reason in verdicts([Row(fields, "7", ())]).items() if not reason] == ["room"]
    place = Row(
        {"where": "(12, 40.5)", "u": 12, "room": "hall_2", "source": "12.png"}, "the 9 pixels of mask 0f", (), True
    )
    assert [name for name, reason in verdicts([place]).items() if not reason] == ["room", "source"]
    row = Row({"axis": "x", "task": "Count", "filename": "a"}, "left", SIDES)
    assert "derives it from the answer" in verdicts([row], {"name": "spatialmqa"})["axis"]
    assert [name for name, reason in verdicts([row], {"name": "cvbench"}).items() if not reason] == ["task"]


def test_the_real_vsr_has_a_frame_of_reference_only_where_a_statement_is_true(data):
    read = map(json.loads, (data / "vsr/splits/random/test.jsonl").read_text().splitlines())
    rows = [
        Row(
            {"frame": row["reference_frame"], "caption": row["caption"]}, "yes" if row["label"] else "no", ("yes", "no")
        )
        for row in read
    ]
    assert [name for name, reason in verdicts(rows).items() if reason] == ["frame"]


def test_a_method_sees_the_rest_whatever_its_limit_and_users_see_why(project, user):
    user.write("teller.py", TELLER)
    rows = question_rows(project.folder, 16)
    project.add(rows=[row | {"room": n // 2, "note": "xy"[n % 2], "box": [1, 2]} for n, row in enumerate(rows)])
    said = project.run("--limit", 1, method="teller:Teller", model=TALKER).stderr
    assert said.count("Field 'note' of 'd' is withheld from methods: its value determines the answer.") == 1
    project.run("--limit", 1, method="teller:Oracle", model=TALKER, name="o")
    assert project.tuples("SELECT prompt, oracle FROM steps JOIN runs USING (run) ORDER BY run") == [
        ('{"box": [1, 2], "room": 0}', True),
        ('{"room": 0}', False),
    ]
    listed = [line.split()[:2] for line in project.cli("fields", "d").stdout.splitlines()]
    assert listed[-3:] == [["box", "annotation"], ["note", "withheld"], ["room", "shown"]]
    assert "Unknown dataset 'e'" in project.refused("fields", "e")

    # A split has too few rows to tell by.
    project.cli("split", "partition", "d", "--dev-share", 0.25)
    assert seerdb.connect(project.db.path).fields("d-dev").set_index("field").state["note"] == "withheld"


def test_a_number_is_withheld_in_another_unit_or_as_the_length_of_a_list():
    draw, rows = random.Random(0), []
    for _ in range(30):
        n = draw.randint(1, 60)
        leaks = {"cm": 100 * n + draw.randint(0, 49), "names": ["chair"] * n, "things": [{"kind": "chair"}] * n}
        rows.append(Row(leaks | {"focal": draw.uniform(300, 900), "tags": ["a", "b"]}, str(n), ()))
    assert [name for name, reason in verdicts(rows).items() if not reason] == ["focal", "tags"]
