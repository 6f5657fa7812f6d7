"""Whole runs on served models, from the command line: their results, and servers that are down or are not the one."""

import json
import re
import shutil

import pytest

from seerdb.core.errors import InputError
from seerdb.core.requests import Job, Score
from seerdb.runners.served.server import is_same_checkpoint
from tests.support.project import SMOLVLM
from tests.support.running import answer_all, view_of
from tests.support.served import ROUTES, open_served, stand_in
from tests.support.servers import serving
from tests.support.tables import relation_rows

QUESTIONS = [{"id": f"q{n}", "image": f"{n % 2}.png", "question": f"Is it {n}?", "answer": "yes"} for n in range(6)]
TILING = {"processor": {"do_image_splitting": True}}
EITHER = ["vllm-chat", pytest.param("sglang", marks=pytest.mark.soak)]


def on(*servers, **settings):
    settings = {"base_url": ",".join(server.address for server in servers), "concurrency": 2, "retries": 0} | settings
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def ask(project, server, *args, model=None, code=0, name="r"):
    model = model or server.model
    return project.run("--set", "max_tokens=3", *args, method="qa", model=model, name=name, code=code)


def refusal(project, model, *args):
    said = project.refused("run", "qa", "--dataset", "d", "--model", model, *args)
    assert not project.value("SELECT count(*) FROM runs")
    return said


def replies(project, run):
    return project.tuples("SELECT sample_id, reply FROM answers WHERE run = ? ORDER BY ALL", run)


def assert_same_run(project, run, reference):
    query = "SELECT sample_id, role, continuation, token_logprobs FROM option_scores WHERE run = ? ORDER BY ALL"
    ours, theirs = (project.tuples(query, name) for name in (run, reference))
    assert ours and [row[:-1] for row in ours] == [row[:-1] for row in theirs]
    assert [row[-1] for row in ours] == [pytest.approx(row[-1], abs=1e-4) for row in theirs]
    query = "SELECT sample_id, role, recipe FROM evidence_views WHERE run = ? ORDER BY ALL"
    assert project.tuples(query, run) == project.tuples(query, reference)


@pytest.fixture
def questions(project):
    relation_rows(project.folder, images=2)
    project.add(rows=QUESTIONS)
    return project


@pytest.mark.parametrize(
    "method, routes",
    [
        ("seer", ["vllm-chat"]),
        ("recap", ["sglang"]),
        *(pytest.param(method, list(ROUTES), marks=pytest.mark.soak) for method in ("seer", "recap")),
    ],
)
def test_a_method_gives_the_local_runners_results_through_a_server(project, tiny, method, routes):
    project.add(images=1, per_image=1, seed=2)
    settings = ["--set", "grounding=scan"] if method == "seer" else []
    project.run(*settings, method=method, model=tiny("qwen2.5-vl"), name="local")
    for route in routes:  # a version each, or vLLM's second route would take the first's stored answers
        with stand_in(route, tiny("qwen2.5-vl")) as server:
            project.run(*on(server, version=route), *settings, method=method, model=server.model, name=route)
        assert_same_run(project, route, "local")


@pytest.mark.parametrize("route", EITHER)
def test_boxes_are_read_in_the_served_familys_convention(project, tiny, route, monkeypatch):
    [row] = project.add(images=1, per_image=1, sizes=[(640, 480)])
    boxes = [
        {"bbox_2d": [28, 14, 112, 84], "label": row["subject"]},
        {"bbox_2d": [0, 0, 56, 168], "label": row["object"]},
    ]
    with stand_in(route, tiny("qwen2.5-vl")) as server:
        tokenizer = server.engine.tokenizer
        reply = [*tokenizer(json.dumps(boxes))["input_ids"], tokenizer.eos_token_id]
        monkeypatch.setattr(server.engine, "generate", lambda *_, **__: reply)
        project.run(*on(server), model=server.model)
    # Pixels of the 224 x 168 image that the processor's limit of 40,000 allows.
    found = project.tuples("SELECT x1, y1, x2, y2 FROM boxes ORDER BY ALL")
    assert found == [pytest.approx(box) for box in [(0, 0, 160, 480), (80, 40, 320, 240)]]


@pytest.mark.soak
@pytest.mark.parametrize("method", ["seer", "recap"])
def test_real_smolvlm_gives_the_local_runners_scores_on_a_photograph(project, data, method):
    photograph = min((data / "coco" / "val2017").glob("*.jpg"))
    row = {"image": str(photograph), "subject": "chair", "object": "table", "options": ["left_of", "right_of"]}
    project.add(rows=[row | {"answer": "left_of"}])
    project.run(method=method, model=SMOLVLM, name="local")
    for route in ROUTES:
        with stand_in(route, SMOLVLM) as server:
            project.run(*on(server, version=route), method=method, model=server.model, name=route)
        assert_same_run(project, route, "local")


@pytest.mark.parametrize("route", EITHER)
def test_a_finished_run_of_a_version_resumes_and_reports_with_no_server(questions, tiny, route):
    with stand_in(route, tiny("smolvlm")) as server:
        ask(questions, server, *on(server, version=1))
    with stand_in(route, tiny("smolvlm")) as elsewhere:
        pass
    questions.cli("resume", "r")
    ask(questions, server, *on(elsewhere, version=1), name="again")
    assert replies(questions, "again") == replies(questions, "r") and len(replies(questions, "r")) == 6
    assert questions.report("qa_main", "--run", "r")


@pytest.mark.parametrize("route", ["vllm-tokens", pytest.param("sglang", marks=pytest.mark.soak)])
def test_a_server_that_dies_loses_nothing_and_the_run_goes_on_at_another_address(questions, tiny, route):
    with stand_in(route, tiny("smolvlm")) as server:
        open_served(server).close()
        checks = len(server.bodies)
        server.lives = checks + 2 * 2  # a reply, and the scores of its opening
        stopped = ask(questions, server, *on(server, concurrency=1), code=1)
    assert f"No server answers at {server.address}" in stopped.stderr and "Finished work is saved" in stopped.stderr
    assert sum(reply is not None for _, reply in replies(questions, "r")) == 2
    with stand_in(route, tiny("smolvlm")) as moved:
        command = ("resume", "r", "--set", f"base_url={moved.address}/v1")
        assert "computed 4" in questions.cli(*command).stderr
        with stand_in(route, tiny("smolvlm", 1)) as other:
            moved.engine.model, own = other.engine.model, moved.engine.model  # overwritten in place, under one path
            try:
                assert "has changed since" in questions.refused(*command)
            finally:
                moved.engine.model = own
    # The tiny model's random bytes are no text, so only a server that takes tokens can score them.
    assert questions.value("SELECT count(opening) FROM _results") == (6 if route == "vllm-tokens" else 0)


def test_servers_share_the_views_and_one_takes_over_from_another_that_dies(tiny, tmp_path, warnings):
    views = [view_of(tmp_path, seed=seed) for seed in range(20)]
    jobs = [Job(view, [Score("m", view, prompt, ("a", "b")) for prompt in ("Is it?", "Where?")]) for view in views]
    with stand_in("sglang", tiny("smolvlm")) as first, stand_in("sglang", tiny("smolvlm")) as second:
        runners = [
            open_served(first, base_url=[first.address, second.address], answer_tokens="option") for _ in range(2)
        ]
        first.bodies, second.bodies = [], []
        together = answer_all(runners[0], jobs)
        shares = [{body["image_data"][0] for _, body in server.bodies} for server in (first, second)]
        first.lives = 1
        alone = answer_all(runners[1], jobs)
    assert all(shares) and sum(map(len, shares)) == len(views)
    assert all(result.logprobs and alone[key].logprobs == result.logprobs for key, result in together.items())
    assert len(warnings) == 1 and first.address in warnings[0]


def test_a_server_that_comes_back_with_another_model_stops_the_run(questions, tiny):
    def swapped(request):
        if first.lives <= 0 and not dropped:
            return dropped.append(request)
        (second if dropped else first)(request)

    dropped = []
    with stand_in("sglang", tiny("smolvlm")) as first, stand_in("sglang", tiny("smolvlm", 1), first.name) as second:
        open_served(first).close()
        first.lives = len(first.bodies) + 2
        with serving(swapped) as address:
            stopped = ask(questions, first, *on(base_url=address, concurrency=1, retries=2), code=2)
    assert f"serves {second.engine.path} as" in stopped.stderr and not second.bodies
    assert sum(reply is not None for _, reply in replies(questions, "r")) == 1


@pytest.mark.parametrize("route", EITHER)
def test_a_server_that_is_down_or_is_not_the_one_gets_one_message(questions, tiny, route):
    folder, other_kind = tiny("smolvlm"), "vllm" if route == "sglang" else "sglang"
    with stand_in(route, folder) as down:
        pass
    assert f"No server answers at {down.address}" in refusal(questions, down.model, *on(down))
    with stand_in(route, folder) as right, stand_in(route, tiny("smolvlm", 1)) as other:
        assert f"{other.address} serves '{other.name}', not" in refusal(questions, right.model, *on(right, other))
        assert f"Write the model as {right.model}" in refusal(questions, f"{other_kind}:{folder}", *on(right))


@pytest.mark.soak
def test_a_run_starts_without_a_server_that_is_down(questions, tiny):
    with stand_in("sglang", tiny("smolvlm")) as up:
        with stand_in("sglang", tiny("smolvlm")) as down:
            pass
        assert ask(questions, up, *on(up, down)).stderr.count(f"{down.address} does not answer") == 1


@pytest.mark.parametrize("route", ["sglang", pytest.param("vllm-chat", marks=pytest.mark.soak)])
def test_an_alias_must_stand_for_the_checkpoint_unless_a_version_names_what_it_is(questions, tiny, route):
    base = tiny("smolvlm")
    with stand_in(route, tiny("smolvlm", 1), "alias") as tuned, stand_in(route, base, "alias") as plain:
        said = refusal(questions, tuned.model, *on(tuned, checkpoint=base))
        assert f"serves {tuned.engine.path} as 'alias', not {base}" in said
        said = refusal(questions, tuned.model, *on(tuned, plain, checkpoint=base, version="mine"))
        assert "Give only servers of one model" in said
        ask(questions, tuned, *on(tuned, checkpoint=base, version="mine"))
        ask(questions, plain, *on(plain, checkpoint=base), name="base")
    assert replies(questions, "r") != replies(questions, "base")


@pytest.mark.parametrize(
    "route, options, words",
    [
        ("vllm-chat", TILING, """--mm-processor-kwargs '{"do_image_splitting": false}'"""),
        ("sglang", TILING, 'config has {"do_image_splitting": false}'),
        ("sglang", TILING | {"is_old": True}, "other tokens of the prompt"),
        ("vllm-chat", {"chat_template": "<image>{{ messages[0].content[1].text }}"}, "the template that differs"),
        ("vllm-tokens", {"logprobs_mode": "raw_logits"}, "without --logprobs-mode"),
        ("vllm-chat", {"key": "a-secret-key"}, "VLLM_API_KEY"),
    ],
)
def test_a_server_that_would_give_other_scores_is_refused_before_any_work(tiny, route, options, words):
    with stand_in(route, tiny("smolvlm"), **options) as server, pytest.raises(InputError, match=re.escape(words)):
        open_served(server)


@pytest.mark.soak
def test_the_key_is_sent_and_the_checkpoints_small_files_are_enough(questions, tiny, monkeypatch):
    folder = tiny("smolvlm")
    copy = shutil.copytree(folder, questions.folder / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    monkeypatch.setenv("SGLANG_API_KEY", "a-secret-key")
    with stand_in("sglang", folder, "alias", key="a-secret-key") as server:
        server.routes["GET", "/model_info"] = lambda _: {"model_path": "/of/another/machine/copy"}
        ask(questions, server, *on(server, checkpoint=copy))
    ask(questions, server, model=folder, name="local")
    assert replies(questions, "r") == replies(questions, "local")


def test_a_model_with_no_address_name_or_checkpoint_gets_one_message(questions, tiny):
    with serving(lambda request: request.reply(200, b"[]")) as address:
        given = ["--set", f"base_url={address}"]
        assert "--set base_url=" in refusal(questions, "sglang:alias")
        assert "vllm:NAME" in refusal(questions, "vllm:", *given)
        assert "--set checkpoint=" in refusal(questions, "sglang:not/a/hub/id", *given)
        assert "does not answer as vllm does" in refusal(questions, f"vllm:{tiny('smolvlm')}", *given)


@pytest.mark.parametrize(
    "loaded, checkpoint, same",
    [
        ("Qwen/Qwen3-VL-8B-Instruct", "Qwen/Qwen3-VL-8B-Instruct", True),
        ("/models/qwen3-vl-8b-instruct/", "Qwen/Qwen3-VL-8B-Instruct", True),
        ("/hub/models--Qwen--Qwen3-VL-8B-Instruct/snapshots/0c351dd", "Qwen/Qwen3-VL-8B-Instruct", True),
        ("Qwen/Qwen3-VL-8B-Thinking", "Qwen/Qwen3-VL-8B-Instruct", False),
        ("Qwen/Qwen3-VL-8B-Instruct-FP8", "Qwen/Qwen3-VL-8B-Instruct", False),
        ("someone/Qwen3-VL-8B-Instruct", "Qwen/Qwen3-VL-8B-Instruct", False),
        ("/disk/first/checkpoint-500", "/runs/first/checkpoint-500", True),
        ("/runs/second/checkpoint-500", "/runs/first/checkpoint-500", False),
    ],
)
def test_names_of_one_checkpoint(loaded, checkpoint, same):
    assert is_same_checkpoint(loaded, checkpoint) == same
