"""Starting vLLM for a model, a server for each copy of it, and telling why one has stopped."""

import logging
import os
import re
import secrets
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from seerdb.core.errors import InputError, SeerdbError, first_line
from seerdb.core.secrets import redacted
from seerdb.runners.local.checkpoint import Checkpoint, LocalSettings, weight_bytes
from seerdb.runners.local.checkpoint_files import ADAPTER_CONFIG, Location, matching, weight_files
from seerdb.runners.local.safeguards import free_memory
from seerdb.runners.served import vllm_command
from seerdb.runners.served.model import ServedModel
from seerdb.runners.served.processes import ProcessGroup

log = logging.getLogger("seerdb")

_HOST = "127.0.0.1"
_LINE_EVERY, _EXIT_SECONDS = 10.0, 10.0
_LONGEST_ERROR = 800
# By the words that begin one of vLLM's lines, what it does next.
_STAGES = {
    "Initializing a V1 LLM engine": "starting its engine",
    "Starting to load model": "fetching the weights",
    "Loading model from scratch": "fetching the weights",
    "Loading safetensors": "loading the weights",
    "Loading weights took": "warming up",
    "Dynamo bytecode transform": "compiling",
    "Capturing CUDA graphs": "capturing CUDA graphs",
    "init engine": "starting its server",
}
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# As in "(EngineCore pid=7) ERROR 01-02 08:00:00 [core.py:90] ", or PyTorch's "W0102 ".
_PREFIX = re.compile(r"(?:\(\S+ pid=\d+\) ?)*(?:(?P<level>[A-Z]+)(?: [\d-]+ [\d:.]+ \[\S+\] ?|\d{4} ))?")
_ERROR = re.compile(r"^(?:[\w.]*(?:Error|Exception)|vllm[\w ]*: error): .*(?:\n +(?!File |For further)\S.*)*", re.M)


@dataclass(frozen=True)
class _Copy:
    process: subprocess.Popen[bytes]
    port: int
    output: Path

    def said(self) -> str:
        return redacted(self.output.read_text(errors="replace"))

    def is_ready(self) -> bool:
        with suppress(OSError, HTTPException), closing(HTTPConnection(_HOST, self.port, timeout=2)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False

    def why_it_stopped(self) -> str:
        """Its output is kept, since the group's folder is not."""
        said, code = self.said(), self.process.returncode
        with tempfile.NamedTemporaryFile("w", prefix="vllm-", suffix=".log", delete=False) as kept:
            kept.write(said)
        cause = f"it was killed by signal {-code}, as when memory runs out" if code < 0 else last_error(said)
        return f"{cause.rstrip('.') or f'it exited with status {code}'}. Its whole output is in {kept.name}."


class Launched:
    """The servers are ready once it is made. Only those who have its `key` may ask them."""

    def __init__(self, model: ServedModel, installed: vllm_command.Installed) -> None:
        self.key, self._group = secrets.token_hex(24), ProcessGroup()
        self._lock = threading.Lock()
        self._cause: str | None = None
        try:
            self._copies = self._start(model, installed)
            self._wait()
        except BaseException:
            self.close()
            raise
        self.addresses = [f"http://{_HOST}:{copy.port}" for copy in self._copies]

    def close(self) -> None:
        self._cause = self._cause or "seerdb stopped it."  # so that no request in flight keeps its output
        self._group.close()

    def why_all_stopped(self) -> str | None:
        """For any thread. A server stops answering a while before it exits."""
        with suppress(subprocess.TimeoutExpired):
            for copy in self._copies:
                copy.process.wait(_EXIT_SECONDS)
            with self._lock:
                self._cause = self._cause or self._copies[0].why_it_stopped()
        return self._cause

    def _start(self, model: ServedModel, installed: vllm_command.Installed) -> list[_Copy]:
        settings, shares = model.settings, _shares(model, installed)
        cards = sum(map(len, shares))
        place = (
            "the CPU" if installed.is_for_cpu else f"{len(shares)} x {cards // len(shares)} GPUs" if cards else "GPU"
        )
        log.info(f"Starting vLLM {installed.release} for {model.checkpoint} ({settings.dtype}, {place})")
        log.info(f"Until it stops, it keeps a log in {self._group.folder}")
        whole = _whole_checkpoint(model, self._group.folder / "model")
        command = [installed.command, "serve", whole.name, "--served-model-name", model.served_name]
        command += vllm_command.arguments(
            installed, settings.dtype, model.family.processor_options, settings.server_args
        )
        if whole.commit:
            command += [
                "--revision",
                whole.commit,
                "--tokenizer-revision",
                whole.commit,
                "--code-revision",
                whole.commit,
            ]
        if settings.trust_remote_code:
            command.append("--trust-remote-code")
        variables = vllm_command.default_variables(installed) | os.environ | {model.key_variable: self.key}
        copies = []
        for share, port in zip(shares, _free_ports(len(shares)), strict=True):
            spread = ["--tensor-parallel-size", str(len(share))] if share else []
            visible = {"CUDA_VISIBLE_DEVICES": ",".join(share)} if share else {}
            output, own = self._group.folder / f"{port}.log", [*spread, "--host", _HOST, "--port", str(port)]
            try:
                copies.append(_Copy(self._group.start(command + own, variables | visible, output), port, output))
            except OSError as error:
                raise InputError(f"{installed.command} cannot be run ({error.strerror}). Install vLLM again.") from None
        return copies

    def _wait(self) -> None:
        """With no limit, since it may be downloading the weights."""
        began = told_at = time.monotonic()
        while waiting := [copy for copy in self._copies if not copy.is_ready()]:
            if stopped := next((copy for copy in waiting if copy.process.poll() is not None), None):
                raise InputError(
                    f"vLLM failed to start: {stopped.why_it_stopped()} To give it other arguments, use --set server_args."
                )
            if (now := time.monotonic()) - told_at >= _LINE_EVERY:
                told_at = now
                log.info(f"vLLM, after {now - began:.0f} s: {stage_of(waiting[0].said())}")
            time.sleep(0.1)
        log.info(f"vLLM is ready, after {time.monotonic() - began:.0f} s")


def _messages(output: str) -> list[str]:
    """Its lines, without what vLLM puts before them, and without warnings, which may quote harmless errors."""
    lines = (_PREFIX.match(line) for line in _COLOUR.sub("", output).splitlines())
    messages = (line.string[line.end() :] for line in lines if line and line["level"] not in ("WARNING", "W", "DEBUG"))
    return [message for message in messages if message.strip()]


def stage_of(output: str) -> str:
    """Most of its lines mean nothing alone, so none is quoted."""
    stages = [stage for line in _messages(output) for words, stage in _STAGES.items() if line.startswith(words)]
    return stages[-1] if stages else "starting"


def last_error(output: str) -> str:
    """Each process that waited for the failed one adds an error that only points to the "root cause"."""
    if "died unexpectedly (exit code: -9)" in output:  # its last error is then only "cancelled"
        return "one of its workers was killed by signal 9, as when memory runs out"
    lines = _messages(output)
    errors = [error for error in _ERROR.findall("\n".join(lines)) if "root cause" not in error]
    return " ".join((errors or lines or [""])[-1].split())[:_LONGEST_ERROR]


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((_HOST, 0))).getsockname()[1] for _ in range(count)]


def _shares(model: ServedModel, installed: vllm_command.Installed) -> Sequence[Sequence[str]]:
    """The GPUs of each server, or none where that is left to vLLM.

    vLLM's own data parallelism would send a view's requests to any copy, and each would encode the image again.
    """
    import torch

    settings, count = model.settings, installed.cards()
    if count < 2 or vllm_command.places_itself(settings.server_args):
        return [[]]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = [card.strip() for card in listed.split(",")][:count] if listed else list(map(str, range(count)))
    smallest = min(torch.cuda.get_device_properties(card).total_memory for card in range(count))
    size = weight_bytes(model.files.model, settings.dtype, settings.trust_remote_code)
    return vllm_command.shares_of(cards, smallest, size, model.config.get_text_config().num_attention_heads)


def _whole_checkpoint(model: ServedModel, folder: Path) -> Location:
    """vLLM takes weights and processor from one place, so any others are put together in the folder.

    An adapter is merged, since vLLM passes over the parts of one that it does not support.
    """
    files, source = model.files, Path(model.files.model.name)
    has_adapter = files.adapter or (source / ADAPTER_CONFIG).is_file()
    if not has_adapter and files.processor == files.model and not files.own_components:
        return files.model
    try:
        model.processor.save_pretrained(folder)
        if has_adapter or files.model.commit:
            shared = model.settings.model_dump(include={"dtype", "trust_remote_code", "processor"})
            local = Checkpoint(files.name, LocalSettings(device="cpu", **shared), files=files)
            local.load_model().save_pretrained(folder)
            free_memory()
        else:
            others = matching(source, ("config.json", "generation_config.json", "*.index.json", "*.py"))
            for file in (*weight_files(source), *others):
                with suppress(FileExistsError):  # the processor's own code
                    (folder / file.name).symlink_to(file)
    except SeerdbError:
        raise
    except Exception as error:  # safetensors has its own for a full disk
        raise InputError(
            f"Model '{files.name}' cannot be put together for vLLM in {folder} ({first_line(error)}). Set TMPDIR to a folder with room."
        ) from None
    return Location(str(folder))
