"""Keep a small database of the current schema version, and what it holds, for every later version to open."""

import gzip
import json
from pathlib import Path

from seerdb.store import schema
from tests.benchmarks.common import scratch_project
from tests.support.project import TALKER

QUERIES = [
    "SELECT dataset, sample_id, subject, object, relation, options, answer FROM samples ORDER BY ALL",
    "SELECT run, planned, done, failed, pending, computed FROM run_progress ORDER BY ALL",
    "SELECT run, sample_id, entity, x1, y2, valid FROM boxes ORDER BY ALL",
    "SELECT run, role, count(*) AS n, min(nll) AS lowest, max(n_tokens) AS longest FROM option_scores GROUP BY ALL ORDER BY ALL",
    "SELECT run, sample_id, source, prediction, correct FROM decisions WHERE policy = 'seer' ORDER BY ALL",
    "SELECT run, tag, tag_value FROM run_tags ORDER BY ALL",
]

if __name__ == "__main__":
    kept = Path(__file__).with_name(f"v{len(schema.migrations())}.json")
    assert not kept.exists(), "a kept database is never made again"
    with scratch_project() as project:
        project.add(images=2, per_image=2, statements=1)
        project.run("--set", "reciprocal=all", model=TALKER, name="seer")
        project.run(method="recap", name="recap")
        project.cli("tag", "recap", "phase=pilot")
        with project.db.open_to_write() as connection:
            connection.execute("UPDATE _datasets SET image_root = '.'")
            connection.execute("UPDATE _annotations SET value = json_object('command', 'seerdb') WHERE kind = 'launch'")
        kept.write_text(json.dumps({query: project.rows(query) for query in QUERIES}) + "\n")
        kept.with_suffix(".duckdb.gz").write_bytes(gzip.compress(project.db.path.read_bytes(), mtime=0))
