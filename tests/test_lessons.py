"""The three teaching pages, followed in order as a reader would."""

import re
import shlex
import shutil
from pathlib import Path

from typer.testing import CliRunner

import seerdb
from seerdb.cli.main import app
from tests.support.project import ROOT, SMOLVLM

PAGES = ("tutorial", "recipes", "extending")
EXAMPLES = {file.name: file for file in (ROOT / "examples").glob("*/*.*")}


def follow(page):
    """Save each file, and run all else. An output's columns must be among those of the commands before it."""
    printed = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL):
        if saved := re.match(r"(?:#|--) (\w+\.(?:py|sql))\n", block):
            Path(saved[1]).write_text(code := block[saved.end() :])
            assert saved[1] not in EXAMPLES or EXAMPLES[saved[1]].read_text().endswith(code), saved[1]
        elif language == "csv":
            Path("claims.csv").write_text(block)
        elif language == "sh":
            printed = ""
            for words in filter(None, (shlex.split(line, comments=True) for line in block.splitlines())):
                result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
                assert result.exit_code == 0 and "Warning" not in result.stderr, f"{words}\n{result.output}"
                printed += result.stdout
        elif language == "sql":
            assert len(seerdb.connect().sql(block).columns) > 1
        elif language == "python":
            exec(block, {})
        elif language == "text":
            assert set(block.splitlines()[0].split()) <= set(printed.split()), block


def test_the_lessons_run(user, tiny, monkeypatch):
    monkeypatch.delenv("SEERDB_DB", raising=False)
    user.remove(*EXAMPLES)
    shutil.copytree(tiny("smolvlm"), SMOLVLM)  # a folder comes before a Hub id
    for page in PAGES:
        follow(page)
    policies = set(seerdb.connect().sql("SELECT DISTINCT policy FROM decisions WHERE status = 'done'").policy)
    assert {"auto_crop", "mirror", "told", "blur:all_but_the_pair", "cautious"} <= policies
    assert "mirrored" in Path("ablation.tex").read_text() and Path("paper/index.html").exists()
