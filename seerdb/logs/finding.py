"""From files and folders to the logs in them."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from seerdb.logs import inspect_ai, lmms_eval, vlmevalkit
from seerdb.logs.records import Found

_LAYOUTS = (
    "VLMEvalKit's MODEL_BENCHMARK.xlsx or .tsv, lmms-eval's results file with its samples beside it, or Inspect's .eval"
)


def find_logs(paths: Sequence[Path]) -> tuple[list[Found], dict[Path, str]]:
    """Each log once, and what is wrong with each path that has none."""
    found: dict[Path, Found] = {}
    problems, in_folder = {}, cache(_in_folder)
    for path in paths:
        if path.is_dir():
            own = [log for folder in _folders(path) for log in in_folder(folder)]
        else:
            own = [log for log in in_folder(path.parent) if path in log.files] if path.is_file() else []
        if not own:
            problems[path] = _problem(path)
        for log in own:
            found.setdefault(log.files[0].resolve(), log)  # VLMEvalKit links to its newest files from the folder above
    return list(found.values()), problems


def _folders(top: Path) -> Iterator[Path]:
    for folder, inner, _ in os.walk(top):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        yield Path(folder)


def _in_folder(folder: Path) -> list[Found]:
    # Excel and macOS leave files of their own with a log's suffix.
    files = sorted(file for file in folder.iterdir() if file.is_file() and not file.name.startswith((".", "~$")))
    return [log for tool in (vlmevalkit, lmms_eval, inspect_ai) for log in tool.find(files)]


def _problem(path: Path) -> str:
    if not path.exists():
        return f"{path} does not exist. Check the path."
    if path.suffix in (".pkl", ".pickle"):
        return f"{path} is a pickle, which can run code, and so is never opened. Give {_LAYOUTS}."
    return f"{path} {'holds no log' if path.is_dir() else 'is of no known layout'}. Give {_LAYOUTS}."
