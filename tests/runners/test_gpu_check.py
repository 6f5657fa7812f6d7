"""`make gpu-check`, on a CPU: it passes as it is, and fails on each kind of fault."""

import subprocess
import sys

import pytest
import torch

from scripts import gpu_check
from seerdb.runners.local import attention, prefill, rows
from tests.support.project import ROOT

IN_FLOAT32 = ["--device", "cpu", "--dtype", "float32", "--images", "1", "--no-vllm"]


def wrong_mask(monkeypatch):
    """Each branch of a tree sees those before it."""
    monkeypatch.setattr(rows.Tree, "visible", lambda _, length: torch.ones(length, length, dtype=torch.bool).tril())


def shifted_position(monkeypatch):
    """All that follows a prompt's tenth token is one further on."""
    positions = attention.Architecture.positions
    monkeypatch.setattr(attention.Architecture, "positions", lambda *given: positions(*given) + (given[-1] > 10))


def dropped_image_features(monkeypatch):
    monkeypatch.setattr(prefill, "stack_vision", lambda _: {})


@pytest.mark.parametrize("fault", [wrong_mask, shifted_position, dropped_image_features])
def test_it_finds_a_fault_that_the_runners_own_check_missed(fault, monkeypatch, unchecked, capsys):
    fault(monkeypatch)
    assert gpu_check.main(IN_FLOAT32) == 1
    assert "of 0.001: MISMATCH" in capsys.readouterr().out


def test_it_fails_where_the_runner_falls_back_and_passes_otherwise(monkeypatch, capsys):
    assert gpu_check.main(IN_FLOAT32) == 0
    wrong_mask(monkeypatch)
    assert gpu_check.main(IN_FLOAT32) == 1 and "fast paths: MISMATCH" in capsys.readouterr().out


@pytest.mark.soak
def test_it_takes_a_checkpoint_without_seerdbs_other_dependencies(tiny):
    absent = ["duckdb", "pyarrow", "pydantic", "peft", "av"]
    script = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); runpy.run_path('scripts/gpu_check.py', run_name='__main__')"
    arguments = ["--device", "cpu", "--checkpoint", tiny("qwen2.5-vl")]
    done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "bfloat16" in done.stdout and done.stdout.count(": ok\n") == 9 and "tokens/s" in done.stdout
