"""Whole runs on a hosted model: retries, keys, caps and limits."""

import base64
import json
import math
import time

import pytest

from tests.support.chat_server import KEY, ChatServer, completion
from tests.support.hosted_services import ask, exchange, number_in, quick_retries_and_a_key, said  # noqa: F401
from tests.support.project import wait_until
from tests.support.servers import serving
from tests.support.tables import question_rows

FAULTS = [
    (429, {"error": {"message": "slow down"}}, {"Retry-After": "0.3"}),
    (500, {"error": {"message": f"broke on {KEY}"}}, {}),
    (503, b"<html>Bad gateway</html>", {}),
    (200, {"error": {"code": 502, "message": "provider fell over"}}, {}),
    (200, completion("Yes", "error", error={"code": 500, "message": "mid-stream"}), {}),
    (200, completion(""), {}),
    (200, completion(None), {}),
    (200, b"not json", {}),
]


def faulty(times):
    return lambda prompt, attempt, body: FAULTS[number_in(prompt)] if attempt < times else completion()


def test_every_fault_is_retried_and_repeating_sends_nothing(project, service):
    server, shaping = service(len(FAULTS), faulty(1)), ("max_output_tokens=77", "temperature=0.5")
    server.ask("http_referer=https://lab.example", "x_title=Lab", *shaping)
    sent = len(server.requests)
    server.ask(*shaping)
    assert sent == len(server.requests) == 2 * len(FAULTS)
    assert project.tuples("SELECT reply, prediction FROM answers") == [("Yes.", "yes")] * len(FAULTS)
    billed = len(FAULTS) + 3  # three of the faults too
    assert project.value("SELECT cost FROM qa_main") == pytest.approx(0.01 * billed)

    first, second = (request for request in server.requests if "number 0" in request["prompt"])
    assert second["time"] - first["time"] >= 0.3
    headers = [first["headers"][name] for name in ("Authorization", "HTTP-Referer", "X-Title")]
    assert headers == [f"Bearer {KEY}", "https://lab.example", "Lab"]
    assert [first["body"][name] for name in ("model", "max_tokens", "temperature")] == ["lab/model", 77, 0.5]
    url = first["body"]["messages"][0]["content"][0]["image_url"]["url"]
    assert base64.b64decode(url.partition(",")[2]) == (project.folder / "0.png").read_bytes()


def test_lasting_faults_are_failures_never_answers_and_the_key_is_stored_nowhere(project, service):
    server = service(len(FAULTS), faulty(2))
    printed = server.ask("retries=1", code=1).output + project.cli("status", "r").output
    assert project.tuples("SELECT DISTINCT prediction, status FROM decisions") == [(None, "failed")]
    stored = str([project.rows(f"FROM {table}") for table in ("_runs", "_failures", "_results")])
    assert "broke on HIDDEN" in printed and KEY not in printed + stored
    project.cli("resume", "r")
    assert project.value("SELECT complete FROM run_progress")
    assert "holds a secret" in project.refused(
        "run", "qa", "--dataset", "d", "--model", "openai:m", "--set", "base_url=http://me:pw@127.0.0.1/v1"
    )


@pytest.mark.parametrize(
    ("fault", "code", "advice"),
    [
        ((401, {"error": {"message": f"bad key {KEY}"}}, {}), 2, "Put a valid one in OPENROUTER_API_KEY"),
        ((200, {"error": {"code": 402, "message": "no credit"}}, {}), 1, "Add some"),
    ],
)
def test_a_refused_key_or_no_credit_stops_at_once_and_keeps_what_was_paid_for(project, service, fault, code, advice):
    server = service(12, lambda prompt, *_: completion() if number_in(prompt) < 5 else fault)
    errors = server.ask("concurrency=2", code=code).stderr
    assert advice in errors and KEY not in errors and len(server.requests) <= 7
    assert project.tuples("SELECT done, failed FROM run_progress") == [(5, 0)]


def test_a_missing_key_and_a_server_that_is_down(project, monkeypatch):
    project.add(rows=question_rows(project.folder, 2))
    monkeypatch.delenv("OPENROUTER_API_KEY")
    with serving(ChatServer()) as address:
        assert "export OPENROUTER_API_KEY" in ask(project, address, code=2).stderr
        ask(project, address, model="openai:local", name="needs no key")
    assert "Cannot reach" in ask(project, address, "retries=0", model="openai:other", code=1).stderr


def test_concurrency_is_bounded_and_the_cap_holds_across_resumes(project, service):
    server = service(20, latency=0.05)
    assert "cap of $0.1" in server.ask("concurrency=3", "max_cost=0.1", code=1).stderr
    sent = len(server.requests)
    project.cli("resume", "r", code=1)
    assert 10 <= sent == len(server.requests) == project.value("SELECT done FROM run_progress") <= 12
    project.cli("resume", "r", "--set", "max_cost=0.2")
    assert len(server.requests) == 20 and 2 <= server.most_at_once <= 3


def test_a_cap_needs_prices_where_the_server_gives_no_cost(project, service):
    server = service(6, lambda *_: completion(cost=None))
    assert "input_price" in server.ask("concurrency=1", "max_cost=5", code=1).stderr
    project.cli("resume", "r", "--set", "input_price=10", "--set", "output_price=500")
    priced = [(5, pytest.approx(5 * (100 * 10 + 2 * 500) / 1e6))]
    assert project.tuples("SELECT count(cost), sum(cost) FROM steps") == priced
    assert project.value("SELECT cost FROM qa_main") is None


def test_scores_come_only_from_the_servers_own_log_probabilities(project, service):
    tops = [{"no": -0.2, "yes": -1.9, "Yes": -0.1}, {"yes": -0.1, "maybe": -3}, {"yes": -0.1, "no": -9999.0}]
    server = service(3, lambda prompt, *_: said("Yes.", top=tops[number_in(prompt)] if "number" in prompt else None))
    assert "so it has no score" in server.ask("answer=likelihood", "answer_tokens=option", code=1).stderr
    scores = project.tuples("SELECT sample_id, option, nll FROM option_scores ORDER BY ALL")
    assert scores == [("q0", "no", 0.2), ("q0", "yes", 1.9)]
    assert server.requests[0]["body"]["provider"] == {"require_parameters": True}
    assert "gives no log-probabilities" in service(0).ask("answer=likelihood", name="other", code=2).stderr


def test_a_hosted_model_grounds_for_a_local_one(project):
    project.add()

    def script(prompt, *_):
        names = [part.split('"')[0] for part in prompt.split('"label": "')[1:]]
        return completion(
            json.dumps([{"label": name, "bbox_2d": [500 * n, 0, 500 * n + 250, 500]} for n, name in enumerate(names)])
        )

    with serving(ChatServer(script)) as address:
        project.run("--grounder", "openai:big", "--set", f"base_url={address}/v1", "--set", "max_cost=0", code=1)
        project.cli("resume", "r", "--set", "max_cost=0.085")  # spent by the last reply, and scoring is free
    boxes = project.tuples("SELECT DISTINCT grounder, x1, x2, y2 FROM boxes WHERE entity = 'object'")
    assert boxes == [("openai:big", 32, 48, 24)]


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n", b"HTTP/1.1 200 OK\r\nX-Slow: "])
def test_the_timeout_is_a_deadline_and_is_retried(start):
    def trickle(request):
        attempts.append(request)
        request.wfile.write(start)
        for _ in range(9000):
            request.wfile.write(b" ")
            time.sleep(0.05)

    attempts = []
    assert "no reply within 0.3 s" in exchange(handler=trickle, timeout=0.3, retries=1).errors[0]
    wait_until(lambda: len(attempts) == 2)


def test_a_long_wait_is_announced_and_a_longer_one_stops_the_run(service, monkeypatch):
    monkeypatch.setattr("seerdb.runners.hosted.retries._LONGEST_SILENT_WAIT", 0.5)
    waits = [(429, {"error": {"message": "slow down"}}, {"Retry-After": seconds}) for seconds in ("0.6", "86400")]
    server = service(3, lambda _, attempt, body: waits[attempt])
    errors = server.ask(code=1).stderr
    assert errors.count("Waiting 1 s, as the service asks") == 1 and "asks for a wait of 86,400 s" in errors


def test_usage_that_makes_no_sense_is_unknown_and_the_answer_is_kept(project, service):
    usages = [{"cost": cost} for cost in (math.nan, math.inf, -1, 1e300, "free", 0.5)] + [{"prompt_tokens": 10**12}]
    server = service(len(usages), lambda prompt, *_: completion() | {"usage": usages[number_in(prompt)]})
    assert "stored as unknown" in server.ask().stderr
    assert project.tuples("SELECT cost, tokens, yes_rate FROM qa_main") == [(None, None, 100)]
    assert project.tuples("SELECT sum(cost), count(input_tokens) FROM steps") == [(0.5, 0)]
    assert "concurrency=N" in project.refused("resume", "r", "--workers", 2)
    with project.db.open_to_write() as connection:  # as the first release stored it
        connection.execute("UPDATE _results SET cost = 'nan' WHERE cost IS NULL")
    assert project.report()[0]["cost"] is None


def test_a_key_goes_only_to_its_own_service(project, monkeypatch):
    project.add(images=1)
    top = dict.fromkeys(["left", "right", "above", "below", "on", "inside", "contains", "front", "behind"], -1.0)
    own, router = ChatServer(lambda *_: said("Yes.", top=top)), ChatServer()
    with serving(own) as address, serving(router) as openrouter:
        monkeypatch.setenv("OPENROUTER_BASE_URL", openrouter)
        monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
        ask(project, address, "grounder=openrouter:y", method="seer", model="openai:x")
        project.cli("resume", "r", "--set", f"base_url={address}/v1")
    assert {(r["body"]["model"], KEY in str(r["headers"])) for r in own.requests} == {("x", False)}
    assert {(r["body"]["model"], "org-private" in str(r["headers"])) for r in router.requests} == {("y", False)}

    with project.db.open_to_write() as connection:  # as the first release stored it
        connection.execute(
            "UPDATE _runs SET settings = replace(settings, $1, $2), provenance = json_merge_patch(replace(provenance, $1, $2), $3)",
            [openrouter, f"{address}/v1", '{"rules": null}'],
        )
    assert "base_url of another service" in project.refused("resume", "r")


def test_the_cap_holds_when_all_questions_are_on_one_image(project):
    project.add(rows=[row | {"image": "0.png"} for row in question_rows(project.folder, 20)])
    with serving(server := ChatServer()) as address:
        ask(project, address, "concurrency=2", "max_cost=0.03", code=1)
    assert len(server.requests) <= 4


@pytest.mark.parametrize("status", [200, 500])
def test_an_endless_response_fails_at_the_limit(monkeypatch, status):
    def endless(request):
        request.send_response(status)
        request.end_headers()
        while True:
            request.wfile.write(b" " * 65536)

    monkeypatch.setattr("seerdb.runners.hosted.endpoint._MOST_MEGABYTES", 2)
    assert "passes the limit of 2 MB" in exchange(handler=endless).errors[0]


def test_a_higher_limit_draws_all_sampled_replies_again_if_any_was_cut_off(project, service):
    server = service(3, lambda *_: completion("Yes.", "length" if len(server.requests) == 1 else "stop"))
    server.ask("temperature=1", "max_tokens=50")
    project.cli("resume", "r", "--set", "max_tokens=60")
    limits = [request["body"]["max_tokens"] for request in server.requests if "number" in request["prompt"]]
    assert limits == [50] * 3 + [60] * 3
