"""Finding what must not be published in a bundle or a repository."""

import json
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from seerdb.core.errors import InputError
from seerdb.core.secrets import keys_of_environment, redacted
from seerdb.reports.audits.cards import KEY_FIELD
from seerdb.reports.render.latex import LATEX_OPENING
from seerdb.store.bundles import IMAGES, MANIFEST, SHA256
from seerdb.store.portable import JSON_COLUMNS, column_text, leaves, private_in, without_secrets

_ALLOW_FILE = ".release-allow"
_BLOCK, _OVERLAP = 1 << 22, 512  # bytes

_IMAGE = "a raw image"
_CACHE = "a run cache"
_BY_NAME = {
    _IMAGE: rf".*\.(jpe?g|png|gif|bmp|tiff?|webp|heic|avif)|(.*/)?{IMAGES}/{SHA256}",
    "model weights": r".*\.(safetensors|pt|pth|ckpt|gguf|onnx|h5|msgpack)|(.*/)?[^/]*model[^/]*\.bin",
    "a paper's source": r".*\.(tex|bib|bbl|sty|cls|pdf|docx?)",
    "a private audit key": r"(.*/)?manifest_private\.jsonl",
    _CACHE: r".*\.duckdb([./].*)?|(.*/)?(probe_scores|sample_scores|generations)\.jsonl|runs/.*",
    "an archive, whose contents are not checked": r".*\.(zip|tar|tgz|gz|bz2|xz|zst|7z)",
}
_BY_START = {
    _IMAGE: re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*", re.DOTALL),
    "model weights": re.compile(rb'GGUF|....\0\0\0\0\{"', re.DOTALL),
    _CACHE: re.compile(rb".{8}DUCK", re.DOTALL),
}
_AUDIT_KEY = re.compile(rf'"{KEY_FIELD}"\s*:')


def audit_release(root: Path, allowed: Sequence[str] = ()) -> tuple[int, list[tuple[str, str]]]:
    """How many files were checked, and each offending file with what it holds. No secret is repeated."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give a bundle or a repository.")
    is_bundle = _is_bundle(root)
    names = (None if is_bundle else _git_visible(root)) or [
        file.relative_to(root).as_posix() for file in root.rglob("*") if is_bundle or not (root / ".git").exists()
    ]
    names = sorted(name for name in names if (root / name).is_file() or (root / name).is_symlink())
    if not is_bundle and (root / _ALLOW_FILE).is_file():
        allowed = [
            *allowed,
            *(line.strip() for line in (root / _ALLOW_FILE).read_text(encoding="utf-8-sig").splitlines()),
        ]
    figures, keys = _figures(root, names), keys_of_environment()
    findings = [
        (name, finding)
        for name in names
        if not any(fnmatchcase(name, pattern) for pattern in allowed)
        for finding in dict.fromkeys(_findings(root / name, name, keys))
        if not (finding == _IMAGE and name in figures) and not (finding == _CACHE and is_bundle)
    ]
    return len(names), findings


def _is_bundle(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and b'"seerdb_bundle"' in (folder / MANIFEST).read_bytes()


def _git_visible(root: Path) -> list[str] | None:
    """Tracked files, and untracked ones that are not ignored. None outside a repository."""
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        done = subprocess.run(command, cwd=root, capture_output=True)
    except OSError:
        done = None
    if done is None or done.returncode:
        if (root / ".git").exists():
            raise InputError(f"git cannot list the files of {root}. Check that `git status` works there.")
        return None
    return [os.fsdecode(name) for name in done.stdout.split(b"\0") if name]


def _figures(root: Path, names: list[str]) -> set[str]:
    """PNG files under docs/ that a Markdown page shows."""
    pages = [name for name in names if name.endswith(".md") and (root / name).is_file()]
    shown = {
        Path(os.path.normpath(Path(page).parent / target)).as_posix()
        for page in pages
        for target in re.findall(r"!\[[^\]]*\]\(([^)\s]+\.png)", (root / page).read_text(errors="replace"))
    }
    return {name for name in shown if name.startswith("docs/")}


def _findings(file: Path, name: str, keys: list[str]) -> Iterator[str]:
    if file.is_symlink():
        if os.path.isabs(os.readlink(file)):
            yield "a link to a local path"
        return
    with file.open("rb") as stream:
        start = stream.read(200)
    if not start.startswith(LATEX_OPENING.encode()):  # a table that seerdb wrote is no paper
        yield from (finding for finding, pattern in _BY_NAME.items() if re.fullmatch(pattern, name, re.IGNORECASE))
    yield from (finding for finding, pattern in _BY_START.items() if pattern.match(start))
    if start.startswith(b"PAR1"):
        yield from _in_parquet(file, keys)
        return
    with file.open("rb") as stream:
        tail = b""
        while block := stream.read(_BLOCK):
            yield from _in_text((tail + block).replace(b"\0", b""), keys)  # without the zeros of UTF-16
            tail = block[-_OVERLAP:]


def _in_text(data: bytes, keys: list[str]) -> Iterator[str]:
    text = data.decode(errors="replace")
    yield from private_in(text, keys)
    if _AUDIT_KEY.search(text):
        yield "a private audit key"


def _in_parquet(file: Path, keys: list[str]) -> Iterator[str]:
    is_of_bundle = _is_bundle(file.parent)
    try:
        for batch in pq.ParquetFile(file).iter_batches():
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                for leaf in leaves(column):
                    data = leaf.drop_null().unique().cast(pa.large_binary()).to_pylist()
                    yield from _in_text(b"\n".join(data), keys)
                    if any(map(_BY_START[_IMAGE].match, data)):
                        yield _IMAGE
                if is_of_bundle:
                    yield from _in_records(name, column, keys)
    except (pa.ArrowException, OSError, ValueError, RecursionError):
        yield "Parquet that cannot be read, and so was not checked"


def _in_records(name: str, column: pa.Array, keys: list[str]) -> Iterator[str]:
    """In what seerdb recorded, the name beside a value can make it a secret."""
    if name in JSON_COLUMNS:
        yield from private_in(column_text(name, column), keys)  # with its escapes read
    if name == "error" and any(redacted(error, keys) != error for error in column.drop_null().unique().to_pylist()):
        yield "a secret in an error"
    if name in ("settings", "provenance"):
        records = list(map(json.loads, column.drop_null().to_pylist()))
        if without_secrets(records) != records:
            yield f"a secret in a run's {name}"
