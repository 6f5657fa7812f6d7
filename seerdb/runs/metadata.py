"""A sample's metadata as a method sees it. It is read, and searched for the answer, only once a method looks at it."""

import json
import logging
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from seerdb.core.datasets import without_collection
from seerdb.core.hashing import seeded
from seerdb.runs.leaks import Row, Withheld, withheld_fields
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import dataset_info

log = logging.getLogger("seerdb")


class DatasetMetadata:
    """Of a whole dataset, so that what is withheld does not depend on a run's limit."""

    def __init__(self, database: Database, dataset: str, with_annotations: bool = False) -> None:
        self._database, self._dataset, self._with_annotations = database, dataset, with_annotations
        self._told: set[str] = set()

    @cached_property
    def _columns(self) -> dict[str, list[Any]]:
        query = """
            SELECT sample_id, metadata, answer, options, mask IS NOT NULL OR answer_box IS NOT NULL AS has_region
            FROM _samples WHERE dataset_id = ? ORDER BY position
        """
        return self._database.query(query, [id_of(self._dataset)]).to_pydict()

    @cached_property
    def fields(self) -> dict[str, Withheld | None]:
        """With why each is withheld, if it is. A split also withholds what its source does, which has more rows to tell by."""
        info = dataset_info(self._database, self._dataset)
        with without_collection():
            stored = sorted(zip(*self._columns.values(), strict=True), key=lambda row: seeded(row[0]))
            rows = [
                Row(json.loads(text or "{}"), answer, tuple(options or ()), has_region)
                for _, text, answer, options, has_region in stored
            ]
        source = (info.manifest or {}).get("source", {})
        own = withheld_fields(rows, source.get("format", info.format), info.summary.get("benchmark", {}))
        query = "SELECT 1 FROM _datasets WHERE dataset = ? AND imported_at < ?"
        if source and self._database.rows(query, [source["dataset"], info.imported_at]):
            theirs = DatasetMetadata(self._database, source["dataset"]).fields
            return {name: _stricter(verdict, theirs.get(name)) for name, verdict in own.items()}
        return own

    @cached_property
    def _withheld(self) -> dict[str, Withheld]:
        verdicts = self.fields.items()
        return {name: why for name, why in verdicts if why and not (why.is_annotation and self._with_annotations)}

    def shown(self, position: int) -> dict[str, Any]:
        whole = json.loads(self._columns["metadata"][position] or "{}")
        return {name: value for name, value in whole.items() if name not in self._withheld}

    def tell_if_withheld(self, name: str) -> None:
        """Or `metadata.get` would quietly give None."""
        if (why := self._withheld.get(name)) and name not in self._told:
            self._told.add(name)
            remedy = (
                " A method that `reads_annotations` sees it, and is marked as an oracle." if why.is_annotation else ""
            )
            log.warning(f"Field '{name}' of '{self._dataset}' is withheld from methods: {why.reason}.{remedy}")


def _stricter(*verdicts: Withheld | None) -> Withheld | None:
    return min(filter(None, verdicts), key=lambda verdict: verdict.is_annotation, default=None)


class SampleMetadata(Mapping[str, Any]):
    __slots__ = ("_position", "_source")

    def __init__(self, source: DatasetMetadata, position: int) -> None:
        self._source, self._position = source, position

    def __getitem__(self, name: str) -> Any:
        self._source.tell_if_withheld(name)
        return self._source.shown(self._position)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._source.shown(self._position))

    def __len__(self) -> int:
        return len(self._source.shown(self._position))

    def __repr__(self) -> str:
        return repr(dict(self))
