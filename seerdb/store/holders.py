"""Telling seerdb's own processes, which hold the database briefly, from a notebook that keeps it."""

import re
from contextlib import suppress
from pathlib import Path


def seerdb_command(pid: int, spool: Path) -> str | None:
    """The command that a process is running, if it is one of seerdb's, or a run made through the Python API."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        words = process.cmdline()
        for place, word in enumerate(words[:4]):
            if Path(word).name in ("seerdb", "seerdb.exe"):
                return " ".join(["seerdb", *(word for word in words[place + 1 :][:1] if word.isalpha())])
        if any(
            re.fullmatch(r"\d+\.lock", Path(file.path).name) and Path(file.path).parent == spool
            for file in process.open_files()
        ):
            return "db.run"
    return None
