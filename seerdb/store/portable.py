"""What may be published of stored rows. seerdb's own records lose their secrets and folders; users' text never changes."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from seerdb.core.hashing import digest
from seerdb.core.paths import (
    home_in,
    is_absolute_path,
    is_local_path,
    last_part,
    short_names,
    without_folders,
    without_homes,
)
from seerdb.core.secrets import keys_of_environment, redacted, redacted_value, secrets_in, without_keys

Row = dict[str, Any]

HOME = "a home folder"
JSON_COLUMNS = ("summary", "manifest", "metadata", "settings", "provenance")
_USERS_TEXT = ("prompts", "protocol", "sql")  # within settings and provenance
_KINDS_OF_ARGUMENT = ("secret", "path", "tuple", "json")  # which a model object's provenance has under their names
_ASSIGNED = re.compile(r"((?:[\w.-]+=)*)(.*)", re.DOTALL)


def _texts_of(value: Any) -> Iterator[str]:
    """At any depth, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts_of(inner)


def private_in(text: str, keys: Iterable[str]) -> Iterator[str]:
    """The kinds of thing in it that must not be published."""
    yield from secrets_in(text, keys)
    if home_in(text):
        yield HOME


def leaves(array: pa.Array) -> Iterator[pa.Array]:
    """Its text and bytes, at any depth."""
    if pa.types.is_struct(array.type):
        yield from (leaf for child in array.flatten() for leaf in leaves(child))
    elif pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        yield from leaves(array.flatten())
    elif str(array.type).removeprefix("large_") in ("string", "binary"):
        yield array


def column_text(name: str, column: pa.Array) -> str:
    """All that a column of a bundle says."""
    texts = [text for leaf in leaves(column) for text in leaf.drop_null().unique().to_pylist()]
    return "\n".join(_texts_of(list(map(json.loads, texts))) if name in JSON_COLUMNS else texts)


def _changed(record: Any, change: Callable[[Any, str], Any], name: str = "") -> Any:
    """Settings or provenance, with each value that is not users' text changed. `change` also gets the value's name."""
    if name in _USERS_TEXT:
        return record
    if isinstance(record, dict):
        return {key: _changed(inner, change, key) for key, inner in record.items()}
    if isinstance(record, list):
        return [_changed(inner, change, name) for inner in record]
    return change(record, name)


def without_secrets(record: Any) -> Any:
    """Of settings or provenance, which earlier releases stored with some."""

    def hidden(value: Any, name: str) -> Any:
        is_digest = name == "token" and re.fullmatch("[0-9a-f]{32}", str(value))
        return value if is_digest or value in _KINDS_OF_ARGUMENT else redacted_value(value, name)

    return _changed(record, hidden)


def _of_json(text: str, clean: Callable[[Any], Any]) -> str:
    value = json.loads(text)
    return text if (cleaned := clean(value)) == value else json.dumps(cleaned)


class Cleaner:
    """For the rows of one bundle, in which two paths must not become one."""

    def __init__(self, runs: list[Row], datasets: list[Row]) -> None:
        records = [json.loads(run[column]) for run in runs for column in ("settings", "provenance")]
        models = {run["model"] for run in runs} | set(_texts_of([record.get("grounder") for record in records]))
        self._short = short_names(
            [*models, *filter(is_local_path, _texts_of(records))],
            lambda text: is_absolute_path(text) if text in models else is_local_path(text),
        )
        self._loaded = {row["dataset_id"] for row in datasets if row["format"] == "probe_scores"}
        self.keys = keys_of_environment()

    def cleaned(self, table: str, batch: pa.RecordBatch) -> pa.RecordBatch:
        cleaners: dict[tuple[str, str], Callable[[str], str]] = {
            ("datasets", "summary"): lambda text: _of_json(text, self._summary),
            ("runs", "model"): lambda text: self._relative(redacted_value(text)),
            ("runs", "settings"): lambda text: _of_json(text, self._settings),
            ("runs", "provenance"): lambda text: _of_json(text, self._provenance),
            ("plans", "problem"): self._message,
            ("failures", "error"): self._message,
            ("results", "refusal"): self._message,
            ("results", "answered_by"): self._message,
            ("results", "reply"): lambda text: without_keys(text, self.keys),
            ("steps", "rule"): lambda text: without_keys(text, self.keys),
            ("steps", "reading"): lambda text: without_keys(text, self.keys),
        }
        changed = {}
        for column in (column for own, column in cleaners if own == table):
            new = {text: cleaners[table, column](text) for text in batch[column].drop_null().unique().to_pylist()}
            changed[column] = list(map(new.get, batch[column].to_pylist()))
        if table == "annotations":
            changed["value"] = [
                _of_json(row["value"], self._launch) if row["kind"] == "launch" else row["value"]
                for row in batch.to_pylist()
            ]
        if table == "samples" and self._loaded:
            changed["metadata"] = [
                _of_json(row["metadata"], _image_at_no_home)
                if row["metadata"] and row["dataset_id"] in self._loaded
                else row["metadata"]
                for row in batch.select(["dataset_id", "metadata"]).to_pylist()
            ]
        return pa.record_batch([changed.get(name, batch[name]) for name in batch.schema.names], schema=batch.schema)

    def _relative(self, value: Any, _name: str = "") -> Any:
        return without_homes(self._short.get(value, value)) if isinstance(value, str) else value

    def _message(self, text: str) -> str:
        return without_folders(redacted(text, self.keys))

    def _summary(self, summary: Row) -> Row:
        said: Row = {
            key: list(map(self._message, summary[key])) for key in ("notes", "skipped_images") if key in summary
        }
        if (task := summary.get("benchmark", {}).get("lmms_eval")) and task["folder"]:
            said["benchmark"] = summary["benchmark"] | {"lmms_eval": task | {"folder": last_part(task["folder"])}}
        return summary | said

    def _settings(self, settings: Row) -> Row:
        return _changed(without_secrets(settings), self._relative)

    def _provenance(self, stored: Row) -> Row:
        """Two models whose arguments differ only in a folder must not become one, in whichever bundles they come."""
        provenance = without_secrets(stored)
        cleaned = _changed(provenance, self._relative)
        for role, identity in provenance.items():
            if isinstance(identity, dict) and role not in ("object", "loaded", "watched") and cleaned[role] != identity:
                cleaned[role]["uncut"] = digest(
                    [identity.get(key) for key in ("arguments", "version", "declared_version")]
                )
        return cleaned

    def _launch(self, launch: Row) -> Row:
        words = shlex.split(launch["command"])
        cleaned = list(map(self._word, words))
        return launch if cleaned == words else launch | {"command": shlex.join(cleaned)}

    def _word(self, word: str) -> str:
        """The shell has said where a path ends, so it may hold spaces."""
        [(name, value)] = _ASSIGNED.findall(word)[:1]
        is_path = is_local_path(value) or (is_absolute_path(value) and value.count("/") > 1)
        return self._message(name + (self._short.get(value, last_part(value)) if is_path else value))


def _image_at_no_home(metadata: Row) -> Row:
    """Loaded scores have no image folder, so seerdb records an image's path here."""
    image = metadata.get("image")
    return metadata | {"image": without_homes(image)} if isinstance(image, str) else metadata
