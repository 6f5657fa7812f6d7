"""Users' methods, from a folder outside the checkout."""

import io
import json
import os
import signal
import statistics
from pathlib import Path

import duckdb
import pytest
from PIL import Image

import seerdb
from seerdb.engine.rechecking import RECHECKED
from seerdb.reports.explorer.app import create_app
from tests.support.fakes import Scorer
from tests.support.plugins import MIRROR, sides
from tests.support.project import SCORER, TALKER, wait_until
from tests.support.tables import question_rows

OTHER = {"left_of": "right_of", "right_of": "left_of"}
PREDICTIONS = "SELECT sample_id, prediction FROM run_samples WHERE run = ? ORDER BY position"


def mirror_by_hand(folder, row):
    """The example's rule, with the model called directly."""
    words = [option.removesuffix("_of") for option in row["options"]]
    prompt = f"Where is the {row['subject']} relative to the {row['object']}? Answer with one of: {', '.join(words)}."
    flipped = io.BytesIO()
    Image.open(folder / row["image"]).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(flipped, "PNG", compress_level=1)
    said = []
    for data in ((folder / row["image"]).read_bytes(), flipped.getvalue()):
        first, second = (sum(tokens) / len(tokens) for tokens in Scorer().score(None, prompt, data, words))
        said.append((abs(first - second), row["options"][first < second]))
    return said[0][1] if said[0][0] >= said[1][0] else OTHER[said[1][1]]


@pytest.mark.soak
def test_the_example_is_killed_resumes_on_workers_and_reports_where_it_is_absent(project, user, new_project):
    rows = project.add(rows=sides(project.folder, images=12, per_image=2))
    command = ("run", MIRROR, "--dataset", "d", "--model", SCORER, "--name", "r")
    process = project.spawn(*command, cwd=user.path, env={"FAKE_LATENCY": "0.1"})
    wait_until(lambda: len(project.calls()) > 10)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert "incomplete" in project.report()[0]["marks"]
    project.cli("resume", "r", "--workers", 1)
    # One view's requests may have been in flight, and a resume asks a few stored ones again.
    assert len(project.calls()) <= len(set(project.calls())) + 2 + RECHECKED
    assert project.tuples(PREDICTIONS, "r") == [(row["id"], mirror_by_hand(project.folder, row)) for row in rows]

    tables = {name: project.report(name) for name in ("main", "ablation")}
    is_tested = [(row["policy"], row["p"] is not None) for row in tables["ablation"]]
    assert is_tested == [("full", False), ("mirror", True), ("mirrored", True)]
    project.cli("export", "bundle", "r", "--out", "bundle")
    user.remove("mirror.py", "mirror.sql")
    (elsewhere := new_project()).cli("load-bundle", "bundle")
    with duckdb.connect(elsewhere.db.path) as connection:
        connection.execute("UPDATE _seerdb SET queries_digest = 'of another seerdb'")
    for place in (project, elsewhere):
        assert {name: place.report(name) for name in tables} == tables
    assert "Policy 'mirror' follows" in project.cli("show", "r", "s0", "--out", "views").stdout
    assert "The method 'mirror:Mirror' cannot be loaded" in project.refused("resume", "r")
    project.cli("delete", "run", "r")
    assert project.rows("FROM plugins") == []


def test_each_run_keeps_the_sql_and_the_requests_that_it_was_made_with(project, user):
    project.add(rows=sides(project.folder))
    project.run(method=MIRROR, name="first")
    before = project.tuples(PREDICTIONS, "first")
    user.edit("mirror.sql", "margin DESC", "margin")
    assert "computed 0 requests" in project.run(method=MIRROR, name="second").stderr
    assert project.tuples(PREDICTIONS, "first") == before != project.tuples(PREDICTIONS, "second")
    project.cli("resume", "first")
    assert project.tuples(PREDICTIONS, "first") == project.tuples(PREDICTIONS, "second")

    user.edit("mirror.py", "return [", 'return [self.score("blind", None, prompt, item.options),')
    project.cli("resume", "first")
    assert project.value("SELECT count(*) FROM step_answers WHERE run = 'first' AND role = 'blind'") == 9
    blind = "SELECT prediction FROM step_answers WHERE run = 'first' AND role = 'blind' ORDER BY sample_id"
    before = project.tuples(blind)
    user.edit("mirror.py", "None, prompt, item.options", 'None, prompt, item.options[::-1], words.split(", ")')
    assert "computed 0 requests" in project.cli("resume", "first").stderr
    assert project.tuples(blind) == [(OTHER[prediction],) for (prediction,) in before]
    user.edit("mirror.py", "Answer with", "Reply with")
    assert "'mirror' has changed: it no longer asks 27" in project.refused("resume", "first")
    assert project.value("SELECT bool_and(complete) FROM run_progress")


TWO_MODELS = """
    import seerdb

    def lengths(context):
        \"\"\"Lengths of the captions.\"\"\"
        return context.sql("SELECT run, max(length(reply)) AS longest FROM steps GROUP BY run")

    class Shown(seerdb.Report):
        tables = [lengths]
        filters = {"first_two": "position < 2"}

        def explain(self, trace):
            return f"It took {len(trace.steps)} steps."

    class Captioned(seerdb.Method):
        class Settings(seerdb.Settings):
            captioner: str = "self"
            tau: str = "no number"
            controls: int = 3

        other_models, report = ["captioner"], Shown

        def stages(self):
            return [seerdb.Stage("captions", ("caption",), "captioner"), seerdb.Stage()]

        def plan(self, item, results):
            assert item.subject_box is None
            steps = [self.generate("caption", seerdb.views.full(item.picture), f"Describe {item.sample_id}.")]
            if caption := results.get(steps[0]):
                steps.append(self.score("direct", None, f"{item.sample_id}: {caption.reply}", item.options))
            return steps
"""


def test_a_method_with_two_rounds_two_models_and_a_report_of_its_own(project, user, monkeypatch):
    project.add(rows=sides(project.folder))
    user.write("mine.py", TWO_MODELS)
    (about := user.path / "mine-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (about / "entry_points.txt").write_text(
        "[seerdb.methods]\ntold = mine:Captioned\n[seerdb.tables]\nlong = mine:lengths\n"
    )
    monkeypatch.syspath_prepend(user.path)
    project.run("--set", f"captioner={TALKER}", "--set", "captioner.params.seed=4", method="told")
    captions = dict(project.tuples("SELECT sample_id, reply FROM steps WHERE role = 'caption'"))
    asked = project.tuples("SELECT prompt FROM steps WHERE role = 'direct' AND status = 'done' ORDER BY ALL")
    assert asked == [(f"s{n}: {captions[f's{n}']}",) for n in range(9)]
    assert ["Describe" in call for call in project.calls()] == [True] * 9 + [False] * 9
    assert json.loads(project.value("SELECT provenance -> 'captioner' -> 'arguments' FROM runs")) == {"seed": 4}

    longest = max(map(len, captions.values()))
    assert {project.report(name)[0]["longest"] for name in ("lengths", "long", "mine:lengths")} == {longest}
    assert project.cli("show", "r", "s0").stdout.endswith("It took 2 steps.\n")
    client = create_app(project.db).test_client()
    assert "Lengths of the captions" in client.get("/run?run=r&table=lengths").text
    assert client.get("/run?run=r&table=mine:lengths").status_code == 404
    assert 'id="total">2<' in client.get("/samples?run=r&outcome=first_two").text


class AskAgain(seerdb.Method):
    """Asks again about the less sure half of the run."""

    def prepare(self):
        self.margins, self.middle = {}, None

    def stages(self):
        return [seerdb.Stage("first", ["direct"], whole_run=True), seerdb.Stage()]

    def after(self, stage):
        if os.environ.get("STOP_BETWEEN_STAGES"):
            raise KeyboardInterrupt
        self.middle = statistics.median(self.margins.values())

    def plan(self, item, results):
        steps = [self.score("direct", None, item.sample_id, item.options)]
        if first := results.get(steps[0]):
            self.margins[item.position] = max(first.nll()) - min(first.nll())
            if self.middle and self.margins[item.position] < self.middle:
                steps.append(self.score("again", None, f"{item.sample_id}?", item.options))
        return steps


def test_a_run_that_is_stopped_between_its_stages_is_not_complete(project, monkeypatch):
    project.add(rows=sides(project.folder))
    monkeypatch.setenv("STOP_BETWEEN_STAGES", "1")
    project.run(method=f"{__name__}:AskAgain", code=130)
    assert project.tuples("SELECT done, finished FROM run_progress") == [(9, 0)]
    monkeypatch.delenv("STOP_BETWEEN_STAGES")
    project.cli("resume", "r")
    unsure = project.tuples("SELECT sample_id FROM step_answers WHERE role = 'direct' ORDER BY margin LIMIT 4")
    assert set(project.tuples("SELECT sample_id FROM step_answers WHERE role = 'again'")) == set(unsure)
    assert "computed 0 requests" in project.cli("resume", "r").stderr
    project.run("--dry-run", method=f"{__name__}:AskAgain", model=TALKER, name="new")


class FromFile(seerdb.Method):
    class Settings(seerdb.Settings):
        sizes: tuple[float, ...] = ()

    def plan(self, item, results):
        prompts = Path("prompts.txt").read_text().split()
        return [
            self.score(role, None, text, item.options) for role, text in zip(("direct", "more"), prompts, strict=False)
        ]


def test_a_run_never_mixes_prompts_that_its_method_reads_from_a_file(project, user):
    project.add(rows=sides(project.folder))
    user.write("prompts.txt", "first")
    project.run("--limit", 4, "--set", "sizes=0.5,2", method=f"{__name__}:FromFile")
    assert json.loads(project.value("SELECT settings -> 'sizes' FROM runs")) == [0.5, 2]
    user.write("prompts.txt", "other")
    assert "something that 'fromfile' reads has changed" in project.refused("resume", "r", "--limit", 9)
    user.write("prompts.txt", "first second")
    project.cli("resume", "r", "--limit", 9, "--set", "sizes=[0.5, 2]")
    assert dict(project.tuples("SELECT prompt, count(*) FROM steps GROUP BY ALL")) == {"first": 9, "second": 9}


class Terse(seerdb.Method):
    reads_annotations = True

    def plan(self, item, results):
        return [self.generate("direct", None, f"Say: {item.sample_id.upper()}!")]


def test_a_class_in_python_with_no_sql_has_its_replies_graded(project):
    rows = question_rows(project.folder, 3)
    project.add(rows=[row | {"answer": answer} for row, answer in zip(rows, ("Q0", "q1.", "other"), strict=True)])
    db = seerdb.connect(project.db.path)
    run = db.run(Terse, "d", "tests.support.fakes:Parrot")
    assert run == "terse-d-Parrot" and list(db.sql("FROM run_samples ORDER BY position").correct) == [True, True, False]
    assert db.report().marks[0] == "oracle"
    with pytest.raises(seerdb.InputError, match="top level"):
        db.run(type("Local", (Terse,), {}), "d", SCORER)


def test_a_bad_method_gets_one_message_and_leaves_nothing(project, user):
    project.add(rows=sides(project.folder))
    python, sql = ((user.path / name).read_text() for name in ("mirror.py", "mirror.sql"))
    full = 'self.score("full", views.full(item.picture), prompt, item.options)'
    by_zero = "ZeroDivisionError: division by zero"
    faults = [
        ("from PIL", "from PIl", "cannot be loaded (ModuleNotFoundError: No module named 'PIl', at mirror.py line 6)"),
        ("class Mirror(Method):", "class Mirror(Method)", "SyntaxError"),
        ("(Method)", "", "not a subclass of seerdb.Method"),
        ("def plan", "def plans", "has no `plan`"),
        ('sql = "', 'name = "seer"; sql = "', "cannot be named 'seer'"),
        ('"mirror.sql"', '"other.sql"', "other.sql"),
        ('!= {"choice"}', '!= {"statement"}', "takes only left/right choices"),
        ("assert item.picture", "1 / (item.position - 7)", f"planning sample 's7' ({by_zero}, at mirror.py line 20)"),
        ("assert item.picture", "raise SystemExit(0)", "it called sys.exit(0)"),
        ("assert item.picture", "item.answer", "no attribute 'answer'"),
        ("assert item.picture", "return", "returned None"),
        ('"mirrored"', '"full"', "two steps have the role 'full'"),
        (full, '"full"', "holds str, not a step"),
        ("views.full(item.picture)", "item.picture", "such as views.full(item.picture)"),
        (full, 'self.score("full", None, prompt, [])', "needs options"),
        ("assert item.picture", 'results.get(self.generate("x", None, "?"))', "reads step 'x'"),
        ("ImageOps.mirror", "ImageOps.posterize", "step 'mirrored' cannot be drawn"),
        ("ImageOps.mirror", "lambda image: image", "top level"),
        ("FROM step_answers", "FORM step_answers", "line 7: syntax error"),
        ("role, margin,", "role, margins,", 'column "margins" not found'),
        ("role AS policy", "role", "no column `policy`"),
        ("FROM step_answers", "FROM step_answer", "Did you mean 'step_answers'?"),
        ("FROM step_answers", "FROM decisions", "made from its own rows"),
        ("FROM step_answers", "FROM 'scores.csv'", "only seerdb's public views"),
        ("margin DESC", "random()", "calls random()"),
        ("-- One row", "DROP TABLE _runs; -- One row", "one SELECT"),
    ]
    for old, new, expected in faults:
        assert old in python + sql
        user.write("mirror.py", python.replace(old, new))
        user.write("mirror.sql", sql.replace(old, new))
        message = project.refused("run", MIRROR, "--dataset", "d", "--model", SCORER)
        assert expected in message and MIRROR in message
    assert project.rows("FROM runs") == project.rows("FROM plugins") == project.calls() == []


def test_sql_that_fails_on_its_rows_is_set_aside_until_it_is_mended(project, user):
    project.add(rows=sides(project.folder))
    project.run("--grounder", "annotated", name="seer")
    main = project.report("--run", "seer")
    faults = {
        "THEN inverse_relation(prediction)": ("THEN 'left'", "its prediction left for sample"),
        ", role) = 1": (", role) > 0", "gives 2 rows of policy mirror"),
        "sample_id, 'mirror',": ("sample_id, 'miror',", "names 'mirror' as its `policy` or `baseline`"),
        "margin DESC": ("role::INTEGER", "Could not convert"),
    }
    for old, (new, expected) in faults.items():
        user.edit("mirror.sql", old, new)
        message = project.run(method=MIRROR, code=2).stderr
        assert "Method 'mirror:Mirror' is set aside" in message and expected in message
        assert project.tuples("SELECT DISTINCT run FROM decisions") == [("seer",)]
        user.edit("mirror.sql", new, old)
    assert project.report() == main and "set aside" in project.cli("check", code=1).stderr
    assert "set aside" in project.cli("show", "r", "s0").stdout
    assert "computed 0 requests" in project.cli("resume", "r").stderr
    assert len(project.report("--run", "r")) == 3
