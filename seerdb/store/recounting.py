"""Bringing a split's records up to date, where its samples stay the same."""

import json

from seerdb.core.datasets import Dataset
from seerdb.store.database import Database


def store_counts(database: Database, dataset: Dataset) -> None:
    with database.writing(recount=False) as connection:
        connection.execute(
            "UPDATE _datasets SET summary = ?, manifest = ? WHERE dataset = ?",
            [json.dumps(dataset.summary), json.dumps(dataset.manifest), dataset.name],
        )
