"""Storing an audit's labels."""

from typing import Any

import pyarrow as pa

from seerdb.core.errors import InputError
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import dataset_info


def save_labels(database: Database, audit: str, kind: str, dataset: str, rows: list[dict[str, Any]]) -> None:
    dataset_info(database, dataset)
    with database.writing() as connection:
        connection.register("labels", pa.Table.from_pylist(rows))
        if connection.execute(
            "FROM _audit_labels WHERE audit = ? AND card NOT IN (SELECT card FROM labels)", [audit]
        ).fetchall():
            raise InputError(
                f"Another audit named '{audit}' is already loaded. Change \"audit\" in this one's key file."
            )
        connection.execute("DELETE FROM _audit_labels WHERE audit = ?", [audit])
        [(stored,)] = connection.execute(
            """
            INSERT INTO _audit_labels
            SELECT $1, $2, dataset_id, position, card, labels.question, label_a, label_b, boxes
            FROM labels JOIN _samples USING (sample_id, image_sha256) WHERE dataset_id = $3
            """,
            [audit, kind, id_of(dataset)],
        ).fetchall()
        if stored != len(rows):
            raise InputError(
                f"Dataset '{dataset}' here lacks samples of this audit. Load it into the database that it was built from."
            )
