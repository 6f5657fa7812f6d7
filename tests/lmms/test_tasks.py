"""Tasks of lmms-eval, from the import to the main table. With SEERDB_LMMS_PYTHON set, that Python's real one runs them."""

import json
import os
import shutil
from pathlib import Path

import pytest
from sklearn.metrics import f1_score

import seerdb
from seerdb.datasets.lmms.process import PYTHON
from tests.support.chat_server import ChatServer
from tests.support.clips import write_clip
from tests.support.hosted_services import ask, quick_retries_and_a_key, said  # noqa: F401
from tests.support.servers import serving
from tests.support.tables import write_image, write_jsonl

HERE = Path(__file__).parent
GOLD = ["yes", "yes", "no", "no", "yes", "no"]
# The task takes only a bare word, after any thought. seerdb also reads the second reply.
REPLIES = ["Yes.", "Yes, it is.", "<think>yes?</think> No", "yes", "no", "no"]
TAKEN = ["yes", "other", "no", "yes", "no", "no"]
OVERALL = "SELECT score, official, caveat FROM benchmark_scores WHERE run = 'r' AND field IS NULL"


@pytest.fixture
def folder(project, monkeypatch):
    if not os.environ.get(PYTHON):
        monkeypatch.setenv("PYTHONPATH", str(HERE / "stand_in"))
    monkeypatch.setenv("HF_DATASETS_CACHE", str(project.folder / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    made = shutil.copytree(HERE / "tasks", project.folder / "tasks")
    for place in range(len(GOLD)):
        write_image(made / f"{place}.png", seed=place)
    write_jsonl(made / "sides.jsonl", rows())
    return made


def rows(**fields):
    return [{"file": f"{n}.png", "question": f"Left {n}?", "answer": gold} | fields for n, gold in enumerate(GOLD)]


def write_task(folder, name, text="", own_rows=None):
    if own_rows:
        write_jsonl(folder / f"{name}.jsonl", own_rows)
        text += f"\ndataset_kwargs: {{data_files: {{test: {name}.jsonl}}}}"
    (folder / f"{name}.yaml").write_text(f"include: sides.yaml\ntask: {name}\n{text}")


def add(project, folder, task="sides", *options):
    return project.cli("import", f"lmms-eval:{task}", folder, "--name", "d", *options)


@pytest.fixture
def model():
    server = ChatServer(lambda prompt, *_: said(server.replies[int(prompt.partition("?")[0][-1])]))
    server.replies = list(REPLIES)
    with serving(server) as server.address:
        yield server


def cell(project):
    [row] = seerdb.SeerDB(project.db.path).report("pivot", "r", cells=True).to_dict("records")
    return row


def test_a_run_has_the_tasks_prompts_and_its_score_which_outlasts_lmms_eval(
    project, new_project, folder, model, monkeypatch
):
    assert "the task's accuracy" in add(project, folder, "sides", "--set", "metric=accuracy").stderr
    ask(project, model.address)
    assert {each["prompt"] for each in model.requests} == {f"Left {n}?\nSay yes or no." for n in range(6)}
    assert {(each["body"]["max_tokens"], each["body"].get("stop")) for each in model.requests} == {(6, None)}
    by_policy = "SELECT policy, list(correct ORDER BY sample_id) FROM decisions GROUP BY ALL ORDER BY ALL"
    assert dict(project.tuples(by_policy)) == {
        "direct": [True, True, True, False, False, True],
        "task": [taken == gold for taken, gold in zip(TAKEN, GOLD, strict=True)],
    }
    f1 = f1_score(GOLD, TAKEN, labels=["yes"], average="macro")
    assert json.loads(project.value("SELECT published_scores FROM tool_scores")) == {"accuracy": 0.5, "f1": f1}

    monkeypatch.setenv(PYTHON, str(project.folder / "no-python"))
    project.cli("resume", "r")
    project.cli("export", "bundle", "r", "--out", bundle := project.folder / "bundle")
    (other := new_project()).cli("load-bundle", bundle)
    assert str(folder) not in other.value("SELECT summary FROM datasets")
    for each in (project, other):
        assert each.tuples(OVERALL) == [(50, True, None)]
    assert cell(other)["accuracy"] == 50 and cell(other)["accuracy_low"] < 50


def test_a_score_never_outlasts_the_replies_or_the_metric_that_it_is_of(project, folder, model, monkeypatch):
    assert "the task's f1" in add(project, folder).stderr
    project.run("--set", f"base_url={model.address}/v1", "--limit", 4, method="qa", model="openrouter:lab/model")
    assert project.tuples(OVERALL) == [(50, False, "it has 4 samples, and the benchmark 6")]

    with monkeypatch.context() as patch:
        patch.setenv(PYTHON, str(project.folder / "no-python"))
        assert "To try again: seerdb regrade r" in project.cli("resume", "r", "--limit", 6, code=1).stderr
    ungraded = [(pytest.approx(400 / 6), False, "the task's own functions have not graded it")]
    assert project.tuples(OVERALL) == ungraded
    project.cli("regrade", "r")
    assert project.tuples(OVERALL) == [(pytest.approx(40), True, None)]
    assert cell(project)["accuracy"] == pytest.approx(40)

    model.replies[4] = "yes"
    project.cli("resume", "r", "--recompute")
    assert project.value("SELECT published FROM tool_scores") == pytest.approx(200 / 3)
    other = project.refused("import", "lmms-eval:sides", folder, "--name", "d", "--set", "metric=accuracy")
    assert "Choose another --name" in other


def test_messages_keep_their_order_system_prompt_stop_strings_and_video(project, folder, model):
    write_clip(folder / "walk.mp4", 4)
    contents = [
        ["0.png", "1.png", " Left 0? "],
        ["First ", "1.png", " then ", "0.png", "Left 1?"],
        ["walk.mp4", "Left 2?"],
    ]
    contents.append(["Left 3?\nA. one\nB. two"])
    own = [
        {"messages": [["system", "Be brief."], ["user", *parts]], "answer": answer}
        for parts, answer in zip(contents, ["yes", "no", "no", "B"], strict=True)
    ]
    limits = 'generation_kwargs: {max_new_tokens: 7, until: ["\\n\\n", "END"], temperature: 0.5}'
    write_task(folder, "chat", f"doc_to_messages: !function sides.written_out\n{limits}", own)
    model.replies = ["yes END no", "no", "no", "It is (B)."]
    add(project, folder, "chat", "--set", "metric=accuracy")
    ask(project, model.address)

    sent = {}
    for request in model.requests:
        system, user = request["body"]["messages"]
        assert "Be brief." in str(system["content"]) and request["body"]["max_tokens"] == 7
        sent[request["prompt"].partition("?")[0][-1]] = [part.get("text") for part in user["content"]]
    assert sent == {
        "0": [None, None, " Left 0? "],
        "1": ["First ", None, " then ", None, "Left 1?"],
        "2": [None] * 4 + ["Left 2?"],
        "3": contents[3],
    }
    assert project.tuples(OVERALL) == [(75, False, "the task samples its replies at temperature 0.5")]
    assert project.value("SELECT direct FROM tool_scores") == 100


def test_a_group_is_the_mean_of_its_tasks_with_a_variants_prompts_and_a_filter(project, folder, model):
    write_task(folder, "few", own_rows=rows()[:2])
    pooled = "aggregate_metric_list: [{metric: accuracy, weight_by_size: false}]"
    (folder / "both.yaml").write_text(f"group: both\ntask: [few, sides]\n{pooled}")
    model.replies[1] = "yes"
    add(project, folder, "both", "--set", "variant=llava")
    ask(project, model.address)
    assert all(each["prompt"].endswith("?\nOne word. ") for each in model.requests)
    scores = dict(project.tuples("SELECT category, score FROM benchmark_scores"))
    assert scores == pytest.approx({"few": 100, "sides": 400 / 6, "overall": (100 + 400 / 6) / 2})
    assert project.tuples("SELECT stands, score FROM _gradings") == [(False, pytest.approx(scores["overall"]))]


@pytest.mark.soak
def test_a_filter_reads_each_reply_and_a_changed_row_is_noticed(project, folder, model):
    steps = '[{function: regex, regex_pattern: "(?i)yes|no"}, {function: take_first}]'
    write_task(folder, "found", f"filter_list: [{{name: word, filter: {steps}}}]")
    add(project, folder, "found", "--set", "metric=accuracy")
    ask(project, model.address)
    assert project.tuples("SELECT metric, published FROM tool_scores") == [("accuracy,word", 50)]
    write_jsonl(folder / "sides.jsonl", rows()[::-1])
    assert "its row 0 has changed since the import" in project.cli("regrade", "r", code=1).stderr


@pytest.mark.soak
def test_a_score_on_its_own_scale_with_no_verdicts_stands_as_it_is(project, folder, model):
    metrics = "metric_list: [{metric: accuracy, aggregation: !function sides.points, higher_is_better: true}]"
    write_task(folder, "pairs", f"process_results: !function sides.unscored\n{metrics}", rows(category="near"))
    add(project, folder, "pairs")
    settings = ("--set", f"base_url={model.address}/v1")
    told = project.run(*settings, "--limit", 3, method="qa", model="openrouter:lab/model").stderr
    assert "accuracy fails on its 3 samples (AssertionError: only whole pairs)" in told
    project.cli("resume", "r", "--limit", 6)
    assert project.tuples(OVERALL) == [(100, True, None)] and cell(project)["accuracy"] == 100
    assert project.value("SELECT official FROM benchmark_scores WHERE category = 'near'") is False


def test_a_task_that_turns_to_a_judge_is_refused_and_the_judge_is_not_called(project, folder):
    calls = []
    with serving(calls.append) as address:
        write_task(folder, "judged", "process_results: !function sides.with_a_judge", rows(judge=address))
        assert "its scoring calls 127.0.0.1, as for a judge" in project.refused("import", "lmms-eval:judged", folder)
    assert not calls and not project.rows("FROM datasets")


def written_out(*messages):
    return "doc_to_messages: !function sides.written_out", [{"messages": messages, "answer": "yes"}]


def soak(*case):
    return pytest.param(*case, marks=pytest.mark.soak)


@pytest.mark.parametrize(
    ("text", "own_rows", "why"),
    [
        ("metric_list: [{metric: gpt_eval_score}, {metric: submission}]", None, "gpt_eval_score needs a judge"),
        ("output_type: multiple_choice", None, "it compares the options' losses"),
        ("", rows(answer="hidden"), "its rows have no answers"),
        soak("metric_list: [{metric: submission}]", None, "it only writes a submission"),
        soak("metric_list: [{metric: wer, higher_is_better: false}]", None, "better when lower"),
        soak("repeats: 8", None, "it scores 8 replies"),
        soak("generation_kwargs: {num_beams: 5}", None, "beam search"),
        soak("", rows(file="absent.png"), "it failed in lmms-eval with FileNotFoundError"),
        soak(*written_out(["user", "a.wav", "What?"]), "it gives the model audio"),
        soak(*written_out(["user", "a.mp4", "0.png", "What?"]), "row 0: it shows a video beside"),
        soak(*written_out(["user", "A"], ["assistant", "B"], ["user", "C"]), "row 0: it is a conversation"),
    ],
)
def test_a_task_that_cannot_be_expressed_is_refused_with_the_reason(project, folder, text, own_rows, why):
    write_task(folder, "odd", text, own_rows)
    assert why in project.refused("import", "lmms-eval:odd", folder)


@pytest.mark.soak
def test_wrong_names_are_refused_with_the_right_ones(project, folder):
    (folder / "all.yaml").write_text("group: loose\ntask: [sides]")
    for words, why in {
        ("lmms-eval:sidez", folder): "Did you mean 'sides'?",
        ("lmms-eval:loose", folder): "Import its tasks: sides",
        ("lmms-eval:sides", folder, "--set", "variant=lava"): "It has: llava",
        ("lmms-eval:sides", folder, "--set", "metric=f2"): "one of accuracy, f1",
        ("lmms-eval:sides", folder / "sides.yaml"): "is not a folder",
    }.items():
        assert why in project.refused("import", *words)


def test_without_lmms_eval_the_import_says_how_to_get_it(project, monkeypatch):
    (hidden := project.folder / "lmms_eval.py").write_text("raise ModuleNotFoundError(name='lmms_eval')")
    monkeypatch.setenv("PYTHONPATH", str(hidden.parent))
    assert "has no lmms-eval. Install it with `pip install" in project.refused("import", "lmms-eval:pope")


@pytest.mark.soak
def test_an_experiment_file_imports_a_task_beside_it_and_a_larger_limit_extends_it(project, folder, model):
    (file := project.folder / "study.yaml").write_text(f"""
datasets: [{{name: d, format: "lmms-eval:sides", path: tasks, limit: 2, settings: {{metric: accuracy}}}}]
models: [{{model: "openrouter:lab/model", settings: {{base_url: "{model.address}/v1"}}}}]
runs: [{{method: qa}}]
""")
    project.cli("run", file)
    assert project.tuples("SELECT n, published FROM tool_scores") == [(2, 50)]
    assert (
        seerdb.SeerDB(project.db.path).import_dataset("lmms-eval:sides", folder, name="d", metric="accuracy").state
        == "extended"
    )
    assert project.tuples("SELECT n, published FROM tool_scores") == [(2, 50)]
