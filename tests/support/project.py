"""A folder with a database, driven through the command line."""

import json
import os
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

from typer.testing import CliRunner

from seerdb.cli.main import app
from seerdb.core.requests import View
from seerdb.core.samples import Picture
from seerdb.evidence.draw import draw
from seerdb.store.database import Database
from tests.support.tables import relation_rows, write_jsonl

ROOT = Path(__file__).parents[2]
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SCORER, TALKER = "tests.support.fakes:Scorer", "tests.support.fakes:Talker"


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.01)


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.db = Database(folder / "test.duckdb")
        self.log = folder / "calls.log"

    def cli(self, *args, code=0):
        where = [] if args[:2] == ("audit", "release") else ["--db", str(self.db.path)]
        result = CliRunner().invoke(app, [*map(str, args), *where], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def refused(self, *args):
        """The one message of a command that must exit 2."""
        result = self.cli(*args, code=2)
        assert not result.stdout and sum(line.startswith("Error: ") for line in result.stderr.splitlines()) == 1
        return result.stderr

    def spawn(self, *args, env=None, cwd=ROOT, **options):
        command = [sys.executable, "-m", "seerdb", *map(str, args), "--db", str(self.db.path)]
        environment = os.environ | {"FAKE_LOG": str(self.log)} | (env or {})
        return subprocess.Popen(
            command, cwd=cwd, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
        )

    def add(self, name="d", rows=None, **shape):
        rows = rows or relation_rows(self.folder, **shape)
        self.cli("import", "table", write_jsonl(self.folder / f"{name}.jsonl", rows), "--name", name)
        return rows

    def run(self, *args, method="seer", dataset="d", model=SCORER, name="r", code=0, table=False):
        """Without the closing table unless it is asked for, since that is a fifth of a small run's time."""
        named = ["--name", name] if name else []
        with nullcontext() if table else mock.patch("seerdb.reports.tables.catalog.main_tables", lambda context: []):
            return self.cli("run", method, "--dataset", dataset, "--model", model, *named, *args, code=code)

    def rows(self, sql, *parameters):
        return self.db.rows(sql, parameters)

    def tuples(self, sql, *parameters):
        return [tuple(row.values()) for row in self.rows(sql, *parameters)]

    def value(self, sql, *parameters):
        [(value,)] = self.tuples(sql, *parameters)
        return value

    def report(self, *args):
        return json.loads(self.cli("report", *args, "--format", "json").stdout)

    def calls(self):
        """What the fake models were asked, in order."""
        return [line for line in self.log.read_text().splitlines() if line != "load"] if self.log.exists() else []

    def content(self, run="r"):
        """All that a run's results rest on."""
        views = ("option_scores", "decisions", "boxes", "evidence_views")
        with self.db.open_to_read():
            return {
                view: self.tuples(f"SELECT * EXCLUDE (run) FROM {view} WHERE run = ? ORDER BY ALL", run)
                for view in views
            }

    def scores_with_images(self, run="r"):
        """Each option score with the image that it was scored on."""
        rows = self.rows(
            """
            SELECT o.*, v.recipe, image_root || '/' || image_path AS path, image_sha256, s.width, s.height
            FROM option_scores o LEFT JOIN evidence_views v USING (run, sample_id, role) JOIN runs USING (run)
            JOIN samples s USING (dataset, sample_id) JOIN datasets USING (dataset) WHERE run = ? ORDER BY ALL
            """,
            run,
        )
        for row in rows:
            picture = Picture(row["path"], row["image_sha256"], row["width"], row["height"])
            yield row, row["recipe"] and draw(View(picture, row["recipe"], 0, 0))
