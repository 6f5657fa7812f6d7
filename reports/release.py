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
from seerdb.core.paths import is_local_path
from seerdb.reports.audits.questions import KEY_MARK
from seerdb.reports.render.latex import LATEX_OPENING
from seerdb.store.bundle_images import IMAGES, SHA256
from seerdb.store.bundles import MANIFEST

ALLOW_FILE = ".release-allow"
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
_PATH = "a private local path"
_BY_CONTENT = {
    "an API key": re.compile(
        rb"(?<![A-Za-z0-9])(sk-[\w-]{20,}|hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|AKIA[A-Z0-9]{16}|AIza[\w-]{35})"
        rb"|-----BEGIN [A-Z ]*PRIVATE KEY"
    ),
    "a private audit key": re.compile(rb'"%b"\s*:' % KEY_MARK.encode()),
    _PATH: re.compile(
        rb"(?<![\w.:}>)])/(home|Users|root|mnt|media|scratch|nfs|gpfs|lustre|tmp|work|Volumes)/\w|[A-Za-z]:\\+Users\\"
    ),
}


def audit_release(root: Path, allowed: Sequence[str] = ()) -> tuple[int, list[tuple[str, str]]]:
    """How many files were checked, and each offending file with what it holds. No secret is repeated."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give a bundle or a repository.")
    is_bundle = (root / MANIFEST).is_file() and b'"seerdb_bundle"' in (root / MANIFEST).read_bytes()
    names = (None if is_bundle else _git_visible(root)) or [
        file.relative_to(root).as_posix() for file in root.rglob("*") if is_bundle or not (root / ".git").exists()
    ]
    names = sorted(name for name in names if (root / name).is_file() or (root / name).is_symlink())
    if not is_bundle and (root / ALLOW_FILE).is_file():
        allowed = [
            *allowed,
            *(line.strip() for line in (root / ALLOW_FILE).read_text(encoding="utf-8-sig").splitlines()),
        ]
    figures = _figures(root, names)
    findings = [
        (name, finding)
        for name in names
        if not any(fnmatchcase(name, pattern) for pattern in allowed)
        for finding in dict.fromkeys(_findings(root / name, name, is_bundle))
        if not (finding == _IMAGE and name in figures) and not (finding == _CACHE and is_bundle)
    ]
    return len(names), findings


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


def _findings(file: Path, name: str, is_bundle: bool) -> Iterator[str]:
    if file.is_symlink():
        yield from [_PATH] if os.path.isabs(os.readlink(file)) else []
        return
    with file.open("rb") as stream:
        start = stream.read(200)
    if not start.startswith(LATEX_OPENING.encode()):  # a table that seerdb wrote is no paper
        yield from (finding for finding, pattern in _BY_NAME.items() if re.fullmatch(pattern, name, re.IGNORECASE))
    yield from (finding for finding, pattern in _BY_START.items() if pattern.match(start))
    if start.startswith(b"PAR1"):
        yield from _in_parquet(file, is_bundle)
        return
    with file.open("rb") as stream:
        tail = b""
        while block := stream.read(_BLOCK):
            yield from _in_text((tail + block).replace(b"\0", b""))  # without the zeros of UTF-16
            tail = block[-_OVERLAP:]
    if is_bundle and name == MANIFEST and _has_local_path(json.loads(file.read_bytes())):
        yield _PATH


def _in_text(data: bytes) -> Iterator[str]:
    return (finding for finding, pattern in _BY_CONTENT.items() if pattern.search(data))


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_struct(array.type):
        yield from (leaf for child in array.flatten() for leaf in _leaves(child))
    elif pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        yield from _leaves(array.flatten())
    elif str(array.type).removeprefix("large_") in ("string", "binary"):
        yield array


def _in_parquet(file: Path, is_bundle: bool) -> Iterator[str]:
    try:
        for batch in pq.ParquetFile(file).iter_batches():
            for leaf in (leaf for column in batch.columns for leaf in _leaves(column)):
                values = leaf.drop_null().unique().to_pylist()
                data = [value.encode() if isinstance(value, str) else value for value in values]
                yield from _in_text(b"\n".join(data))
                yield from [_IMAGE] if any(map(_BY_START[_IMAGE].match, data)) else []
                yield from [_PATH] if is_bundle and _has_local_path(values) else []
    except (pa.ArrowException, OSError):
        yield "Parquet that cannot be read, and so was not checked"


def _has_local_path(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_local_path, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and is_local_path(value)
