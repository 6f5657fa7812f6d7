"""What a run shows while it works."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

from tests.support.faults import RUN
from tests.support.project import ROOT


def test_plain_lines_without_a_terminal(project):
    project.add()
    errors = project.run().stderr
    assert re.search(r"^r: 9/9 samples, \d+ requests at [\d,.]+/s, 0:00:00 left$", errors, re.MULTILINE)
    assert "\x1b" not in errors


def test_a_bar_on_a_terminal(project):
    project.add()
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "seerdb", *RUN[:-2], "--db", project.db.path]
    terminal = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, cwd=ROOT, stdout=theirs, stderr=theirs, env=terminal):
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # how a terminal says that the other end has closed
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert "━" in screen.decode() and b"9/9 samples" in screen and b"left" in screen
    assert b"  dataset: d\r\n" in screen  # the table is too wide, so what all rows share is said once
