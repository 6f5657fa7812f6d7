"""The installed `vllm` command, and what it is given: arguments, variables and GPUs."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.machine import free_host_bytes, usable_cores
from seerdb.runners.local.checkpoint import default_dtype

TAKES_TOKENS_FROM = (0, 32)  # an earlier release may ignore the fields that it lacks, and with them the images
_OLDEST = (0, 26)  # which has a float32 head
_RELEASE = re.compile(r"^\d+\.\d+\S*$", re.MULTILINE)
_FLAG = re.compile(r"--?[A-Za-z][\w-]*")
_SHORT = {"-tp": "--tensor-parallel-size", "-pp": "--pipeline-parallel-size", "-dp": "--data-parallel-size"}
_OF_PLACING = set(_SHORT.values())
# They change an answer no more than a batch's size does. Any other argument is part of the model's identity.
_OF_RESOURCES = _OF_PLACING | {
    *("--enforce-eager", "--no-enforce-eager", "--max-model-len", "--max-num-seqs", "--max-num-batched-tokens"),
    *("--gpu-memory-utilization", "--kv-cache-memory-bytes", "--cpu-offload-gb", "--mm-processor-cache-gb"),
    *("--enable-prefix-caching", "--no-enable-prefix-caching", "--limit-mm-per-prompt", "--download-dir"),
}
_REMEDIES = (
    "(it may have an environment of its own), or give a running server's address with --set base_url=http://HOST:PORT."
)
_SEERDBS_OWN = "seerdb sets it"
_REFUSED = {
    **{f"--{name.replace('_', '-')}": f"use --set {name}" for name in ("dtype", "revision", "trust_remote_code")},
    **dict.fromkeys(("--host", "--port", "--uds", "--api-key", "--model", "--served-model-name"), _SEERDBS_OWN),
    **dict.fromkeys(("--hf-overrides", "--mm-processor-kwargs", "--generation-config"), _SEERDBS_OWN),
    "--tokenizer": "use --set processor",
    "--lora-modules": "give the adapter as the model",
    "--config": "a file can change unseen, so write its arguments out",
}


@dataclass(frozen=True)
class Installed:
    command: str
    version: str

    @property
    def release(self) -> str:
        return self.version.partition("+")[0]

    @property
    def is_for_cpu(self) -> bool:
        return "cpu" in self.version.partition("+")[2]

    def cards(self) -> int:
        """How many GPUs it can use, as far as seerdb's own PyTorch sees."""
        import torch

        return 0 if self.is_for_cpu else torch.cuda.device_count()

    def default_dtype(self) -> str:
        if self.is_for_cpu:
            return "float32"
        return default_dtype("cuda") if self.cards() else "bfloat16"


def minor_release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def find_command() -> str | None:
    return shutil.which("vllm") or shutil.which("vllm", path=Path(sys.executable).parent)


def not_installed(model: str) -> InputError:
    return InputError(f"Model '{model}' needs vLLM, and no vllm command is on the PATH. Install it {_REMEDIES}")


def find_installed(model: str) -> Installed:
    if not (command := find_command()):
        raise not_installed(model)
    version = _version_of(command)
    if minor_release(version) < _OLDEST:
        raise InputError(f"{command} is vLLM {version}, and seerdb starts only 0.26 or later. Upgrade it {_REMEDIES}")
    return Installed(command, version)


def _version_of(command: str) -> str:
    """The command takes many seconds to say it, so it is asked only if it lies in no environment, as a wrapper does."""
    packages = Path(command).resolve().parents[1].glob("lib/python*/site-packages")
    found = distributions(name="vllm", path=list(map(str, packages)))
    versions = {each.version for each in found if each.read_text("METADATA")}
    return versions.pop() if len(versions) == 1 else _stated_version(command)


@cache
def _stated_version(command: str) -> str:
    try:
        said = subprocess.run([command, "--version"], capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise InputError(f"{command} cannot be run ({error.strerror}). Install vLLM again.") from None
    if said.returncode or not (found := _RELEASE.findall(said.stdout)):
        last = (said.stdout + said.stderr).strip().rpartition("\n")[2]
        raise InputError(f"`{command} --version` fails: {last}. Install vLLM again.")
    return str(found[-1])


def options_in(server_args: str | None) -> list[tuple[str, list[str]]]:
    """Each flag, in its long spelling, with its words as they were given. Raises ValueError."""
    options: list[tuple[str, list[str]]] = []
    for word in shlex.split(server_args or ""):
        if flag := _FLAG.match(word):
            name = _SHORT.get(flag[0], flag[0].replace("_", "-"))
            options.append((name, [word]))
            # vLLM takes the beginning of a flag for the flag.
            if name not in _OF_RESOURCES and (refused := [each for each in _REFUSED if each.startswith(name)]):
                raise ValueError(f"it cannot hold {refused[0]}; {_REFUSED[refused[0]]}")
        elif options:
            options[-1][1].append(word)
        else:
            raise ValueError("it must begin with a flag, as in '--max-model-len 8192'")
    return options


def shaping_arguments(server_args: str | None) -> str:
    """Those that may change an answer."""
    return shlex.join(word for flag, words in options_in(server_args) if flag not in _OF_RESOURCES for word in words)


def places_itself(server_args: str | None) -> bool:
    return any(flag in _OF_PLACING for flag, _ in options_in(server_args))


def shares_of(cards: Sequence[str], card_bytes: int, model_bytes: int, heads: int) -> list[Sequence[str]]:
    """The cards of each copy of the model: the fewest that it fills to two thirds at most, and that its heads divide among."""
    sizes = [size for size in (1, 2, 4, 8, 16) if size <= len(cards) and heads % size == 0]
    size = next((size for size in sizes if model_bytes <= size * card_bytes * 2 / 3), sizes[-1])
    return [cards[start : start + size] for start in range(0, len(cards) - size + 1, size)]


def arguments(
    installed: Installed, dtype: str, processor_options: dict[str, Any], server_args: str | None
) -> list[str]:
    """Those that do not depend on where the model lies or listens. A user's take the place of the defaults."""
    # The longest context that fits. A video goes as images, so no memory is set aside for one.
    defaults = {"--max-model-len": ["auto"], "--limit-mm-per-prompt": [json.dumps({"image": 999, "video": 0})]}
    if installed.is_for_cpu:  # where it would ask for nearly all of the memory, and for a C++ compiler
        defaults |= {"--kv-cache-memory-bytes": [str(min(free_host_bytes() // 4, 32 << 30))], "--enforce-eager": []}
    given = options_in(server_args)
    taken = {flag.replace("--no-", "--") for flag, _ in given}
    words = [word for flag, values in defaults.items() if flag not in taken for word in (flag, *values)]
    words += [word for _, own in given for word in own]
    words += ["--dtype", dtype, "--generation-config", "vllm", "--disable-uvicorn-access-log"]
    if dtype != "float32":
        words += ["--hf-overrides", json.dumps({"head_dtype": "float32"})]
    if processor_options:
        words += ["--mm-processor-kwargs", json.dumps(processor_options)]
    if minor_release(installed.version) >= TAKES_TOKENS_FROM:
        words.append("--enable-scale-out")
    return words


def default_variables(installed: Installed) -> dict[str, str]:
    """A user's own take their place."""
    variables = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "PYTHONUNBUFFERED": "1"}
    # Its processes talk to each other on ports that no key guards.
    variables |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    if installed.is_for_cpu:  # its own binding sets a core aside, and fails where there are few
        variables |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": str(usable_cores())}
    return variables
