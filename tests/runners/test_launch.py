"""`vllm:NAME` with no base_url, on a stand-in command. `make vllm-check` has the real one."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from transformers import AutoModelForImageTextToText

from seerdb.core.errors import InputError
from seerdb.core.requests import Job, Score
from seerdb.runners.local.checkpoint import Checkpoint
from seerdb.runners.served import launch
from seerdb.runners.served.model import ServedModel, ServedSettings
from seerdb.runners.served.vllm_command import shares_of
from tests.runners.test_served import assert_alike
from tests.runners.test_served_runs import QUESTIONS, refusal, replies
from tests.support.fine_tunes import with_lora
from tests.support.processes import is_alive
from tests.support.project import ROOT, wait_until
from tests.support.running import answer_all, open_runner, view_of
from tests.support.served import stand_in
from tests.support.servers import serving
from tests.support.tables import relation_rows

# In the form of vLLM 0.32's output.
FAILURE = """\
(EngineCore pid=7) ERROR 01-02 09:00:01 [core.py:1] Traceback (most recent call last):
(EngineCore pid=7) ERROR 01-02 09:00:01 [core.py:1]     raise ValueError(
\x1b[0;36m(EngineCore pid=7)\x1b[0;0m ERROR 01-02 09:00:01 [core.py:1] ValueError: Free memory on device is less than desired.
(APIServer pid=5) WARNING 01-02 09:00:02 [importing.py:9] ImportError: harmless
(APIServer pid=5) RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}
"""
START = [
    ("Triton is installed, but doesn't include CPU backend. Disabling Triton.", "starting"),
    (
        "(EngineCore pid=7) INFO 01-02 09:00:01 [core.py:133] Initializing a V1 LLM engine (v0.32.0)",
        "starting its engine",
    ),
    ("(EngineCore pid=7) INFO 01-02 09:00:01 [ompmultiprocessing.py:185] \treserved_cpus=[]", "starting its engine"),
    ('  wrapper = lookup(vars(value).get("kernel"))', "starting its engine"),
    ("(Worker pid=8) INFO 01-02 09:00:02 [cpu_model_runner.py:68] Starting to load model m...", "fetching the weights"),
    ("\rLoading safetensors checkpoint shards:   0% Completed | 0/1 [00:00<?, ?it/s]", "loading the weights"),
    ("(Worker pid=8) INFO 01-02 09:00:03 [default_loader.py:501] Loading weights took 1.35 seconds", "warming up"),
    ("(EngineCore pid=7) INFO 01-02 09:00:04 [core.py:402] init engine (profile) took 2.36 s", "starting its server"),
]


class Installation:
    """Answers for each server that the command starts, as its arguments say."""

    def __init__(self, folder, stack):
        self.folder, self._stack, self.starts, self.servers = folder, stack, [], []
        self.orders, self.on_start = {"output": "Loading safetensors", "seconds": 0, "status": 0}, lambda server: None
        self.command = folder / "bin/vllm"
        self.command.parent.mkdir(parents=True)
        script = (ROOT / "tests/support/stand_ins/vllm_command.py").read_text()
        self.command.write_text(f"#!{sys.executable} -IS\n{script}")
        self.command.chmod(0o755)
        self.metadata = folder / "lib/python3.11/site-packages/vllm-0.dist-info/METADATA"
        self.metadata.parent.mkdir(parents=True)
        self.install("0.32.0+cpu")

    def install(self, version):
        self.metadata.write_text(f"Name: vllm\nVersion: {version}\n")
        self.version = version.partition("+")[0]

    def __call__(self, request):
        given = SimpleNamespace(**json.loads(request.body))
        server = self._stack.enter_context(
            stand_in(
                "vllm-tokens" if given.enable_scale_out else "vllm-chat",
                given.model,
                given.served_model_name,
                key=given.variables["VLLM_API_KEY"],
                version=self.version,
            )
        )
        self.starts.append(given)
        self.servers.append(server)
        self.on_start(server)
        request.reply(200, json.dumps(self.orders | {"port": int(server.address.rpartition(":")[2])}).encode())

    def left_behind(self):
        return [pid for start in self.starts for pid in start.pids if is_alive(pid)]


@pytest.fixture
def vllm(tmp_path, monkeypatch):
    with ExitStack() as stack:
        installed = Installation(tmp_path / "environment", stack)
        monkeypatch.setenv("STAND_IN_PORT", stack.enter_context(serving(installed)).rpartition(":")[2])
        monkeypatch.setenv("PATH", f"{installed.command.parent}{os.pathsep}{os.defpath}")
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
        yield installed
        assert not installed.left_behind() and not list(tmp_path.glob("seerdb-*"))


@pytest.fixture
def questions(project):
    relation_rows(project.folder, images=2)
    project.add(rows=QUESTIONS[:4])
    return project


def ask(project, model, *settings, name="r", code=0):
    given = [part for each in ("max_tokens=2", "concurrency=1", *settings) for part in ("--set", each)]
    return project.run(*given, method="qa", model=model, name=name, code=code)


def model_of(folder, **settings):
    return ServedModel(f"vllm:{folder}", ServedSettings(**settings))


def test_a_run_starts_its_server_only_for_work_and_shares_its_answers(questions, tiny, vllm, monkeypatch):
    model = f"vllm:{tiny('smolvlm')}"
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "0-1")
    with serving(lambda request: request.reply(502, b"")) as proxy, monkeypatch.context() as patch:
        patch.setenv("http_proxy", proxy)
        said = ask(questions, model).stderr
    [start] = vllm.starts
    assert "Starting vLLM 0.32.0" in said and not vllm.left_behind()
    assert (start.dtype, start.hf_overrides, start.enable_scale_out) == ("float32", {}, True)
    assert start.mm_processor_kwargs == {"do_image_splitting": False} and start.enforce_eager
    assert (start.variables["VLLM_NO_USAGE_STATS"], start.variables["VLLM_CPU_OMP_THREADS_BIND"]) == ("1", "0-1")
    assert start.variables["VLLM_API_KEY"].encode() not in questions.db.path.read_bytes()

    questions.cli("resume", "r", "--set", "server_args=--max-model-len 999")
    ask(questions, model, name="again")
    assert len(vllm.starts) == 1 and replies(questions, "again") == replies(questions, "r")
    assert "server_args: was not set" in questions.refused("resume", "r", "--set", "server_args=--quantization fp8")
    vllm.install("0.33.0+cpu")
    assert "vllm: was '0.32.0', now '0.33.0'" in questions.refused("resume", "r")


def test_only_new_work_needs_vllm(questions, tiny, vllm, monkeypatch):
    model = f"vllm:{tiny('smolvlm')}"
    ask(questions, model)
    vllm.install("0.33.0+cpu")
    questions.cli("resume", "r", "--allow-upgrade")
    before = questions.rows("FROM runs"), replies(questions, "r")
    vllm.command.unlink()
    monkeypatch.setattr(sys, "executable", str(vllm.folder / "python"))
    assert "computed 0" in ask(questions, model).stderr and "computed 0" in questions.cli("resume", "r").stderr
    assert (questions.rows("FROM runs"), replies(questions, "r")) == before
    assert "no vllm command" in ask(questions, model, name="new", code=2).stderr


def test_answers_are_keyed_on_all_that_can_change_them(tiny, vllm):
    def key(folder=None, **settings):
        return model_of(folder or tiny("smolvlm"), **settings).info.score_key

    plain = key()
    assert plain == key(dtype="float32", server_args=["--enforce_eager", "--max-model-len=99", "-tp", 2])
    others = [key(tiny("smolvlm", 1)), key(dtype="bfloat16"), key(server_args="--kv-cache-dtype fp8")]
    vllm.install("0.32.1+cpu")
    assert len({plain, *others, key()}) == 5 and not vllm.starts
    vllm.metadata.unlink()  # as for a wrapper, which is then asked
    assert key() == plain


def test_a_server_that_dies_loses_nothing(questions, tiny, vllm):
    def die_at_the_third_reply(server):
        def tokens(body):
            if body["sampling_params"]["max_tokens"] == 2 and next(asked) == 3:
                os.kill(vllm.starts[0].pids[0], signal.SIGKILL)
            return answer(body)

        route, asked = ("POST", "/inference/v1/generate"), count(1)
        answer, server.routes[route] = server.routes[route], tokens

    vllm.on_start = die_at_the_third_reply
    said = ask(questions, f"vllm:{tiny('smolvlm')}", code=1).stderr
    assert "vLLM has stopped: it was killed by signal 9" in said and "Finished work is saved" in said
    vllm.on_start = lambda server: None
    with mock.patch("shutil.which", return_value=None):
        assert "no vllm command" in questions.refused("resume", "r")
    assert "computed 2" in questions.cli("resume", "r").stderr


def test_a_server_that_fails_to_start_gives_its_own_error(questions, tiny, vllm):
    model = f"vllm:{tiny('smolvlm')}"
    assert "unrecognized arguments: --fast" in refusal(questions, model, "--set", "server_args=--fast")
    vllm.orders |= {"output": FAILURE, "status": 1}
    said = refusal(questions, model)
    assert "failed to start: ValueError: Free memory on device is less than desired. Its whole output" in said
    assert "root cause" in Path(said.partition("output is in ")[2].split()[0].rstrip(".")).read_text()


def test_a_killed_worker_is_the_cause_of_the_errors_after_it():
    prefix = "(EngineCore pid=7) ERROR 01-02 09:00:01 [core.py:1] "
    died = f"{prefix}Worker proc VllmWorker-0 died unexpectedly (exit code: -9), shutting down executor.\n"
    assert "killed by signal 9" in launch.last_error(f"{died}{prefix}RuntimeError: cancelled")
    assert launch.last_error(died.replace("-9", "1") + FAILURE).startswith("ValueError: Free memory")


def test_the_start_is_told_in_stages():
    lines, stages = zip(*START, strict=True)
    assert tuple(launch.stage_of("\n".join(lines[: last + 1])) for last in range(len(lines))) == stages


def test_ctrl_c_during_the_start_stops_it(questions, tiny, vllm, monkeypatch):
    def interrupt(message):
        if "loading the weights" in message:
            signal.raise_signal(signal.SIGINT)

    vllm.orders["seconds"] = 600
    monkeypatch.setattr(launch, "_LINE_EVERY", 0)
    monkeypatch.setattr(launch, "log", SimpleNamespace(info=interrupt))
    ask(questions, f"vllm:{tiny('smolvlm')}", code=130)
    assert len(vllm.starts) == 1


@pytest.mark.parametrize("deafness", ["", pytest.param("trap '' TERM;", marks=pytest.mark.soak)])
def test_a_killed_process_takes_its_whole_group_along(tmp_path, deafness):
    script = f"""if True:
        import os, pathlib, sys
        from seerdb.runners.served.processes import ProcessGroup
        group = ProcessGroup()
        group.start(["sh", "-c", "{deafness} sleep 600 & echo $$ $!; wait"], os.environ, pathlib.Path("pids"))
        sys.stdin.read()
    """
    pids, variables = tmp_path / "pids", os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=variables, stdin=subprocess.PIPE) as owner:
        wait_until(lambda: pids.exists() and pids.read_text())
        started = list(map(int, pids.read_text().split()))
        assert len(started) == 2 and all(map(is_alive, started))
        owner.kill()
    wait_until(lambda: not any(map(is_alive, started)), 30)
    assert not deafness or not list(tmp_path.glob("seerdb-*"))


def test_each_gpu_that_the_model_fits_gets_a_copy(tiny, vllm, monkeypatch, tmp_path):
    vllm.install("0.30.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=80 << 30))
    model_of(tiny("smolvlm"), dtype="bfloat16", concurrency=1).open().close()
    shares = sorted((start.variables["CUDA_VISIBLE_DEVICES"], start.tensor_parallel_size) for start in vllm.starts)
    assert shares == [("5", 1), ("7", 1)]
    start = vllm.starts[0]
    assert (start.hf_overrides, start.enforce_eager, start.enable_scale_out) == ({"head_dtype": "float32"}, None, None)


@pytest.mark.parametrize(
    "cards, gigabytes, heads, shares",
    [
        ("0123", 16, 32, ["0", "1", "2", "3"]),
        ("0123", 66, 64, ["01", "23"]),
        ("012", 66, 64, ["01"]),
        ("01234567", 470, 64, ["01234567"]),
        ("01234567", 470, 28, ["0123", "4567"]),
    ],
)
def test_a_model_takes_the_fewest_cards_that_hold_it(cards, gigabytes, heads, shares):
    assert shares_of(cards, 80, gigabytes, heads) == shares


@pytest.mark.parametrize(
    "settings, words",
    [
        (["server_args=--dtyp half"], "cannot hold --dtype; use --set dtype"),
        (["server_args=--config=mine.yaml"], "write its arguments out"),
        (["server_args=--host 0.0.0.0"], "seerdb sets it"),
        (["server_args=eager"], "must begin with a flag"),
        (["server_args=--seed '"], "No closing quotation"),
        (["dtype=float16", "base_url=http://127.0.0.1:1"], "cannot change the server at base_url"),
        (["base_url="], "needs its server's address"),
    ],
)
def test_bad_settings_get_one_message(questions, vllm, settings, words):
    assert words in refusal(questions, "vllm:lab/one", *(part for each in settings for part in ("--set", each)))


def test_no_vllm_or_an_old_one_gets_both_remedies(vllm, monkeypatch):
    vllm.install("0.11.0")
    with pytest.raises(InputError, match=r"vLLM 0.11.0, .* Upgrade it .* base_url="):
        model_of("lab/one")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(sys, "executable", str(vllm.folder / "python"))
    with pytest.raises(InputError, match=r"no vllm command .* Install it .* base_url="):
        model_of("lab/one")


@pytest.mark.soak
@pytest.mark.parametrize("kind", ["adapter", "no processor"])
def test_a_fine_tune_is_put_together_as_the_local_runner_loads_it(tiny, vllm, tmp_path, kind):
    base, tuned = tiny("qwen2.5-vl"), tmp_path / "tuned"
    adapted = with_lora(AutoModelForImageTextToText.from_pretrained(base), target_modules=["q_proj", "qkv"])
    (adapted if kind == "adapter" else adapted.merge_and_unload()).save_pretrained(tuned)
    settings, view = {} if kind == "adapter" else {"processor": str(base)}, view_of(tmp_path)
    jobs, runner = [Job(view, [Score("m", view, "Where?", ("a", "b c"))])], model_of(tuned, **settings).open()
    served = answer_all(runner, jobs)
    runner.close()
    assert_alike(served, answer_all(open_runner(tuned, **settings), jobs))


@pytest.mark.soak
def test_an_experiments_runs_share_a_server_which_gives_way_to_a_local_model(project, tiny, vllm, monkeypatch):
    project.add(images=1, per_image=1)
    load, running = Checkpoint.load_model, []
    monkeypatch.setattr(Checkpoint, "load_model", lambda self: running.append(vllm.left_behind()) or load(self))
    runs = [{"method": "recap"}, {"method": "seer", "settings": {"grounding": "scan", "temperature": 0.5}}]
    grid = {"datasets": ["d"], "models": [f"vllm:{tiny('smolvlm')}", str(tiny("smolvlm"))], "runs": runs}
    (project.folder / "grid.yaml").write_text(json.dumps(grid))
    project.cli("run", project.folder / "grid.yaml")
    assert len(vllm.starts) == 1 and running == [[]]
