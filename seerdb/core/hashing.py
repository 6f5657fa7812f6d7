"""Digests and seeded orders that are the same on every machine and Python version."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=str)


def canonical_json(value: Any) -> str:
    return _ENCODER.encode(value)


def digest(value: Any) -> str:
    """128 bits of the SHA-256 of a JSON value, in hex."""
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()[:32]


def file_sha256(path: Path) -> str:
    state = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            state.update(block)
    return state.hexdigest()


def file_matches(path: Path, sha256: str) -> bool:
    return path.is_file() and file_sha256(path) == sha256


def file_stamp(path: Path) -> list[int]:
    """It differs once a file is written or replaced: no copy or move preserves both its change time and its inode."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def seeded(*parts: object) -> int:
    """A 63-bit number fixed by its parts: a sort key for seeded choices that ignore row order."""
    return int.from_bytes(hashlib.sha256("\x1f".join(map(str, parts)).encode()).digest()[:8], "big") >> 1


def shuffled(texts: Iterable[str], *parts: object) -> tuple[str, ...]:
    return tuple(sorted(texts, key=lambda text: seeded(*parts, text)))
