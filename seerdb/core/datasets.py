"""A dataset ready to be stored."""

import gc
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from seerdb.core.hashing import canonical_json
from seerdb.core.samples import Sample


@dataclass(slots=True)
class Dataset:
    name: str
    format: str
    samples: list[Sample]
    image_root: Path | None  # None: the content-addressed folder beside the database
    summary: dict[str, Any]
    manifest: dict[str, Any] | None = None


_CONTENT = attrgetter(
    "sample_id", "kind", "image_id", "image_sha256", "subject", "object", "relation", "question",
    "options", "answer", "subject_box", "object_box", "crop", "hard", "metadata",
)  # fmt: skip
_CHUNK = 2000


def content_sha256(samples: Sequence[Sample]) -> str:
    """A digest of what the samples ask and answer, in order. Where their images are kept plays no part."""
    state = hashlib.sha256()
    for start in range(0, len(samples), _CHUNK):
        rows = canonical_json(list(map(_CONTENT, samples[start : start + _CHUNK])))
        state.update(f"{rows[1:-1]},".encode())  # each row and a comma, so the chunks' size plays no part either
    return state.hexdigest()


@contextmanager
def without_collection() -> Iterator[None]:
    """Samples have no cycles, and with millions of them the garbage collector would take much of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
