"""Storing an audit's labels."""

from typing import Any

import pyarrow as pa

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info


def save_labels(database: Database, audit: str, kind: str, rows: list[dict[str, Any]], replace: bool = False) -> None:
    """Labels that are stored under this name stay, unless `replace` is set."""
    for dataset in (datasets := sorted({row["dataset"] for row in rows})):
        dataset_info(database, dataset)
    with database.writing(recount=False) as connection:
        connection.register("labels", pa.Table.from_pylist(rows))
        placed = """
            SELECT $1, $2, dataset_id, position, card, labels.question, label_a, label_b, boxes::DOUBLE[]
            FROM labels JOIN _datasets USING (dataset) JOIN _samples USING (dataset_id, sample_id, image_sha256)
        """
        parameters = [audit, kind]
        if len(connection.execute(placed, parameters).fetchall()) != len(rows):
            raise InputError(
                f"Dataset {first_few(map(repr, datasets))} here lacks samples of this audit. "
                "Load it into the database that it was built from."
            )
        lost = f"SELECT DISTINCT card FROM (FROM _audit_labels WHERE audit = $1 EXCEPT {placed}) ORDER BY card"
        changed = [card for (card,) in connection.execute(lost, parameters).fetchall()]
        if set(changed) - {row["card"] for row in rows}:
            raise InputError(f"Another audit named '{audit}' is already loaded. Give this one another --name.")
        if changed and not replace:
            raise InputError(
                f"Audit '{audit}' is already loaded, with other labels for {first_few(changed)}. Nothing was changed. "
                "Give --name NAME to keep both, as for a second pair of annotators, or --replace to discard the stored ones."
            )
        connection.execute("DELETE FROM _audit_labels WHERE audit = ?", [audit])
        connection.execute(f"INSERT INTO _audit_labels {placed}", parameters)


def delete_labels(database: Database, audit: str) -> None:
    if audit not in (known := [row["audit"] for row in database.rows("SELECT DISTINCT audit FROM _audit_labels")]):
        raise unknown("audit", audit, known)
    with database.writing(recount=False) as connection:
        connection.execute("DELETE FROM _audit_labels WHERE audit = ?", [audit])
