"""Whether a bundle's dataset, or its images, are stored already; and where a dataset nearly is, what differs."""

import json
import logging
from collections.abc import Collection
from typing import Any

from seerdb.core.errors import first_few
from seerdb.core.hashing import file_matches
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import dataset_info, image_files, repoint_images
from seerdb.store.sql import Connection, identifier

log = logging.getLogger("seerdb")

Row = dict[str, Any]

# A sample less where its images are kept. An image's id is often its path, so only the grouping by it counts.
_PLACELESS = """
    SELECT
        * EXCLUDE (dataset_id, image_id, cluster, image_path, image_keys) REPLACE (
            [image.sha256 FOR image IN images] AS images, [[file.name, file.sha256] FOR file IN files] AS files,
            lettered IS TRUE AS lettered
        ),
        min(position) OVER (PARTITION BY coalesce(cluster, image_id)) AS image_group
    FROM {table} WHERE dataset_id = {id} AND position < {n}
"""
_SIZED = "SELECT *, (SELECT count(*) FROM {0}_samples s WHERE s.dataset_id = d.dataset_id) AS n FROM {0}_datasets d"
_NEAREST = """
    WITH theirs AS (SELECT image, wording FROM _contents WHERE dataset_id = $1)
    SELECT dataset FROM _contents SEMI JOIN theirs USING (image, wording) JOIN _datasets USING (dataset_id) JOIN datasets USING (dataset)
    WHERE list_contains($2::VARCHAR[], dataset) GROUP BY dataset, n
    HAVING 2 * count(*) > greatest(n, (SELECT count(*) FROM theirs)) ORDER BY count(*) DESC, dataset LIMIT 1
"""
# Each key gives counterparts to some of the samples that have none yet.
_COUNTERPARTS = """
    INSERT INTO counterparts
    WITH alone AS (
        SELECT dataset_id, position, sample_id, {key} AS asked FROM _contents
        WHERE (dataset_id = $1 AND position NOT IN (SELECT theirs FROM counterparts))
            OR (dataset_id = $2 AND position NOT IN (SELECT ours FROM counterparts))
    )
    SELECT position, baseline_position FROM _matched('alone') WHERE dataset_id = $1 AND baseline_dataset_id = $2
"""
_HOLDERS = """
    WITH wanted AS (SELECT DISTINCT sha256 FROM _sample_images WHERE dataset_id = $1)
    SELECT dataset FROM _sample_images SEMI JOIN wanted USING (sha256) JOIN _datasets USING (dataset_id)
    WHERE dataset_id <> $1 GROUP BY dataset HAVING count(DISTINCT sha256) = (SELECT count(*) FROM wanted) ORDER BY dataset
"""
_FIELD_NAMES = {"sample_id": "id", "position": "place in the order", "image_sha256": "image"}
_DERIVED = {"width", "height", "n_frames", "image_group"}


def sized_datasets(connection: Connection, prefix: str = "") -> dict[str, Row]:
    """By name, the earliest first, each with its `n`. With the prefix `new`, a bundle's."""
    rows = connection.execute(f"{_SIZED.format(prefix)} ORDER BY imported_at, dataset").to_arrow_table().to_pylist()
    return {
        row["dataset"]: row | {key: json.loads(row[key] or "null") for key in ("summary", "manifest")} for row in rows
    }


def same_dataset(connection: Connection, theirs: Row, stored: dict[str, Row], grown: Collection[str]) -> str | None:
    """One on which a run of the bundle's has every number and mark that it had there. Those in `grown` may have further rows."""
    name, n = theirs["dataset"], theirs["n"]
    if name in stored and stored[name]["summary"]["content_sha256"] == theirs["summary"]["content_sha256"]:
        return name
    for ours in sorted(stored.values(), key=lambda ours: (ours["dataset"] not in grown, ours["dataset"] != name)):
        is_longer = ours["n"] > n and ours["dataset"] in (name, *grown)
        unlike = set(other_rules(theirs, ours)) - ({"rows left out by --limit"} if is_longer else set())
        is_alike = (ours["n"] == n or is_longer) and not unlike
        # The first row rules out most, and costs little.
        if is_alike and all(_begin_alike(connection, theirs, ours, size) for size in (1, n)):
            return ours["dataset"]
    return None


def _begin_alike(connection: Connection, theirs: Row, ours: Row, n: int) -> bool:
    sides = (
        _PLACELESS.format(table=table, id=row["dataset_id"], n=n)
        for table, row in (("new_samples", theirs), ("_samples", ours))
    )
    return not connection.execute(f"FROM ({' EXCEPT '.join(sides)}) LIMIT 1").fetchall()


def _rules(dataset: Row) -> Row:
    """All but its samples that a run's scores and marks rest on."""
    entry, split = dataset["summary"].get("benchmark") or {}, dataset["manifest"] or {}
    return {f"benchmark's {key}": entry.get(key) for key in ("title", "categories", "official", "grader")} | {
        "split's protocol": split.get("protocol"),
        "rows of its source": split.get("rows"),
        "rows left out by --limit": dataset["summary"].get("left_out", {}).get("over --limit"),
    }


def other_rules(theirs: Row, ours: Row) -> dict[str, str]:
    there, here = _rules(theirs), _rules(ours)
    return {key: f"{key}: {there[key]!r} there, {here[key]!r} here" for key in there if there[key] != here[key]}


def nearest_dataset(connection: Connection, name: str, among: Collection[str]) -> str | None:
    """One that shares most of its questions and images with this one, as this one does with it."""
    found = connection.execute(_NEAREST, [id_of(name), list(among)]).fetchall()
    return found[0][0] if found else None


def dataset_differences(connection: Connection, theirs: str, ours: str) -> list[str]:
    """Of two stored datasets: which samples differ in which fields, which only one has, and how their scoring differs."""
    stored = sized_datasets(connection)
    connection.execute("CREATE OR REPLACE TEMP TABLE counterparts (theirs INTEGER, ours INTEGER)")
    for key in ("asked", "unsolved", "hash(sample_id)"):
        connection.execute(_COUNTERPARTS.format(key=key), [id_of(theirs), id_of(ours)])
    there, here = (_PLACELESS.format(table="_samples", id=id_of(name), n=stored[name]["n"]) for name in (theirs, ours))
    fields = [name for name, *_ in connection.execute(f"DESCRIBE {there}").fetchall() if name not in _DERIVED]
    conditions = {"only there": "b.position IS NULL", "only here": "a.position IS NULL"} | {
        f"with another {_FIELD_NAMES.get(name, name)}": f"ours IS NOT NULL AND a.{identifier(name)} IS DISTINCT FROM b.{identifier(name)}"
        for name in fields
    }
    ids = "list(coalesce(a.sample_id, b.sample_id) ORDER BY a.position, b.position) FILTER ({})"
    [found] = connection.execute(f"""
        SELECT {", ".join(map(ids.format, conditions.values()))}
        FROM ({there}) a LEFT JOIN counterparts ON a.position = theirs FULL JOIN ({here}) b ON b.position = ours
    """).fetchall()
    lines = [
        f"{len(own):,} {'sample' if len(own) == 1 else 'samples'} {what}: {first_few(own, 5)}"
        for what, own in zip(conditions, found, strict=True)
        if own
    ]
    return [*lines, *other_rules(stored[theirs], stored[ours]).values()] or ["which samples count as sharing an image"]


def borrow_images(database: Database, name: str) -> None:
    """Point a dataset that has none of its image files at those of another that has them all, under whatever paths."""
    with database.open_to_read():
        root, own = dataset_info(database, name).image_root, image_files(database, name)
        if not own or any(file_matches(root / path, sha256) for path, sha256 in own):
            return
        holders = [row["dataset"] for row in database.rows(_HOLDERS, [id_of(name)])]
    for holder in holders:
        root = dataset_info(database, holder).image_root
        paths = {sha256: path for path, sha256 in image_files(database, holder)}
        if all(file_matches(root / paths[sha256], sha256) for _, sha256 in own):
            repoint_images(database, name, root, paths)
            log.info(f"Dataset '{name}' takes its images from '{holder}'.")
            return
