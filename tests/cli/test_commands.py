"""Commands from end to end, and what plain DuckDB makes of their file."""

import re

import duckdb
from PIL import Image

from tests.support.project import TALKER
from tests.support.tables import relation_rows


def test_show_explains_a_sample_and_saves_the_views_that_were_scored(project, tmp_path):
    project.add(images=8)
    project.run(model=TALKER)
    reasons = {"geometry": "reaches tau 0.5", "marker": "the larger margin decides"}
    for source, reason in reasons.items():
        sample = project.value("SELECT min(sample_id) FROM seer_evidence WHERE source = ?", source)
        shown = project.cli("show", "r", sample, "--out", tmp_path / source).stdout
        assert reason in shown and "ground replied" in shown and "Scores" in shown
        drawn = next(
            image
            for row, image in project.scores_with_images()
            if (row["sample_id"], row["role"]) == (sample, "marker")
        )
        assert Image.open(tmp_path / source / "marker.png").tobytes() == drawn.tobytes()
    assert (
        "The pair is invalid"
        in project.cli("show", "r", project.value("SELECT min(sample_id) FROM boxes WHERE NOT valid")).stdout
    )
    assert "Unknown sample 's99'" in project.refused("show", "r", "s99")


def test_demo_runs_end_to_end(project, tiny):
    printed = project.cli("demo", "--model", tiny("smolvlm")).stdout
    query = re.search(r'seerdb sql "(.*)"', printed)[1]
    assert str(project.db.path) in printed and len(project.rows(query)) == 12


def test_plain_duckdb_reads_every_view_and_each_has_comments(project):
    project.add(images=1)
    project.run()
    with duckdb.connect() as connection:
        connection.execute(f"ATTACH '{project.db.path}' AS other (READ_ONLY); USE other")
        views = connection.sql("SELECT view_name, comment FROM duckdb_views() WHERE NOT internal").fetchall()
        assert [name for name, comment in views if not comment] == []
        for name, _ in views:
            connection.sql(f"FROM {name}").fetchall()
        assert len(connection.sql("FROM seer_at(0.3)").fetchall()) == 3
        bare = "SELECT table_name, column_name FROM duckdb_columns() WHERE NOT internal AND table_name[1] <> '_' AND comment IS NULL"
        assert connection.sql(bare).fetchall() == []


def test_a_query_can_take_one_example_of_each_kind(project):
    project.add()
    project.run(model=TALKER)
    for name in "efghijk":  # DuckDB's fault shows only in its plan for a file with more samples
        project.add(name, relation_rows(project.folder, images=3, per_image=50))
    for view in ("run_samples", "seer_evidence", "seer_errors"):
        first = f"SELECT sample_id FROM {view} QUALIFY row_number() OVER (PARTITION BY source ORDER BY sample_id) = 1"
        least = project.tuples(f"SELECT min(sample_id) FROM {view} GROUP BY source")
        with duckdb.connect(project.db.path, read_only=True) as plain:
            assert sorted(plain.sql(first).fetchall()) == sorted(least) != []
