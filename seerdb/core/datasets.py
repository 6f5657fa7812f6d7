"""A dataset ready to be stored."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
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


def content_sha256(samples: Iterable[Sample]) -> str:
    """A digest of what the samples ask and answer, in order. Where their images are kept plays no part."""
    state = hashlib.sha256()
    for s in samples:
        asked = (
            s.sample_id,
            s.kind,
            s.image_id,
            s.image_sha256,
            s.subject,
            s.object,
            s.relation,
            s.question,
            s.options,
        )
        state.update(
            canonical_json((*asked, s.answer, s.subject_box, s.object_box, s.crop, s.hard, s.metadata)).encode()
        )
    return state.hexdigest()
