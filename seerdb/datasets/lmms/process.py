"""Running `script.py` in the Python that has lmms-eval."""

import json
import os
import subprocess
import sys
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError, unknown
from seerdb.core.secrets import redacted

PYTHON = "SEERDB_LMMS_PYTHON"
SCRIPT = Path(__file__).with_name("script.py")
# No judge can be paid with these. With no key at all, some tasks would not try theirs, and give zeros unnoticed.
_JUDGES_KEYS = "OPENAI AZURE AZURE_OPENAI ANTHROPIC GOOGLE GEMINI DASHSCOPE DEEPSEEK OPENROUTER".split()
_ENVIRONMENT = {f"{name}_API_KEY": "withheld" for name in _JUDGES_KEYS} | {"API_TYPE": "openai"}
_INSTALL = f"Install it with `pip install 'seerdb[lmms-eval]'`, or set {PYTHON} to a Python that has it."


def ask(request: dict[str, Any], cannot: str) -> Generator[dict[str, Any], None, None]:
    """The script's records, up to the one that is `done`. `cannot` begins the message of a refusal."""
    if request["folder"] and not os.path.isdir(request["folder"]):
        raise InputError(f"{cannot}: {request['folder']} is not a folder. Import the task with its folder as PATH.")
    python = os.environ.get(PYTHON) or sys.executable
    environment = {"LOGURU_LEVEL": "ERROR", **os.environ, **_ENVIRONMENT}
    try:
        process = subprocess.Popen([python, SCRIPT], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
    except OSError as error:
        raise InputError(f"{cannot}: {python} cannot be run ({error.strerror}). {_INSTALL}") from None
    assert process.stdin and process.stdout
    with process:
        try:
            with suppress(BrokenPipeError), process.stdin:  # its exit code is reported below
                process.stdin.write(json.dumps(request).encode())
            # What the Python prints as it starts comes before the script's own lines.
            for record in (json.loads(line) for line in process.stdout if line.startswith(b'{"')):
                if "unknown" in record:
                    error_of_name = unknown("lmms-eval task", request["task"], record["unknown"])
                    raise InputError(f"{error_of_name} For a task of your own, give its folder as PATH.")
                if "refusal" in record:
                    why = (
                        f"{redacted(record['refusal'])}."
                        if record["refusal"]
                        else f"{python} has no lmms-eval. {_INSTALL}"
                    )
                    raise InputError(f"{cannot}: {why}")
                yield record
                if "done" in record:
                    return
            raise InputError(f"{cannot}: {python} ended with code {process.wait()} before it answered. {_INSTALL}")
        finally:
            process.kill()
