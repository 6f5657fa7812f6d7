"""Digests and seeded orders that are the same on every machine and Python version."""

import hashlib
import json
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=str)
_FRAME = re.compile(r"[^.].*\.(jpe?g|png|webp|bmp|tiff?|avif|p[gp]m)", re.IGNORECASE)


def canonical_json(value: Any) -> str:
    return _ENCODER.encode(value)


def digest(value: Any) -> str:
    """128 bits of the SHA-256 of a JSON value, in hex."""
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()[:32]


def frame_files(folder: Path) -> list[Path]:
    """The images of a folder that stands for a video, in natural order: 2 comes before 10."""

    def order(file: Path) -> tuple[list[int | str], str]:
        parts = re.split(r"([0-9]+)", file.name)
        return [int(part) if place % 2 else part.lower() for place, part in enumerate(parts)], file.name

    return sorted((file for file in folder.iterdir() if _FRAME.fullmatch(file.name)), key=order)


def file_sha256(path: Path) -> str:
    """A folder's is that of its frames' hashes."""
    if path.is_dir():
        return hashlib.sha256(" ".join(map(file_sha256, frame_files(path))).encode()).hexdigest()
    state = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            state.update(block)
    return state.hexdigest()


def file_matches(path: Path, sha256: str) -> bool:
    return (path.is_file() or path.is_dir()) and file_sha256(path) == sha256


def remembered_sha256(path: Path) -> str:
    """For what may be a long video, which is read again only once it has been touched."""
    return _sha256_at(path, *file_stamp(path))


@lru_cache(maxsize=256)
def _sha256_at(path: Path, *stamp: int) -> str:
    return file_sha256(path)


def file_stamp(path: Path) -> list[int]:
    """It differs once a file is written or replaced: no copy or move preserves both its change time and its inode."""
    if path.is_dir():
        return [seeded(*((file.name, file_stamp(file)) for file in frame_files(path)))]
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def seeded(*parts: object) -> int:
    """A 63-bit number fixed by its parts: a sort key for seeded choices that ignore row order."""
    return int.from_bytes(hashlib.sha256("\x1f".join(map(str, parts)).encode()).digest()[:8], "big") >> 1


def shuffled(texts: Iterable[str], *parts: object) -> tuple[str, ...]:
    return tuple(sorted(texts, key=lambda text: seeded(*parts, text)))
