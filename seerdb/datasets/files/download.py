"""Fetching publishers' files. A file that is already there is kept, and a cut-off one is resumed."""

import http.client
import logging
import shutil
import tarfile
import time
import urllib.error
import urllib.request
import zlib
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from seerdb.core.errors import InputError, SeerdbError, first_line
from seerdb.core.hashing import digest
from seerdb.evidence.images import MAX_BYTES

log = logging.getLogger("seerdb")

COCO_IMAGES = "http://images.cocodataset.org"
_ATTEMPTS = 4
_TIMEOUT = 60


def drive_url(file_id: str) -> str:
    return f"https://drive.usercontent.google.com/download?id={file_id}&export=download&confirm=t"


class Downloader:
    def __init__(self, mirror: str | None = None) -> None:
        if mirror and not mirror.startswith(("http://", "https://")):
            raise InputError(f"The mirror '{mirror}' is not an http or https address.")
        self._mirror = mirror and mirror.rstrip("/")

    def fetch(self, url: str, target: Path) -> None:
        if target.is_file():
            return
        url = f"{self._mirror}/{url.partition('://')[2]}" if self._mirror else url
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{target.name}.partial")
        for attempt in range(_ATTEMPTS):
            time.sleep(0.25 * (2**attempt - 1))
            try:
                _continue(url, partial)
                partial.replace(target)
                _validator_file(partial).unlink(missing_ok=True)
                return
            except urllib.error.HTTPError as error:
                problem = f"HTTP {error.code}"
                if error.code == 416:  # what we have is not a start of this file
                    partial.unlink()
                elif error.code < 500 and error.code != 429:
                    break
            except (OSError, http.client.HTTPException) as error:
                problem = first_line(error)
        raise SeerdbError(
            f"Cannot download {url} ({problem}). Run the command again to resume, or save it as {target}."
        )

    def fetch_all(self, urls: Mapping[Path, str]) -> None:
        if urls:
            log.info(f"Downloading {len(urls):,} images")
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.fetch, urls.values(), urls))

    def fetch_from_archive(self, url: str, root: Path, wanted: Collection[str]) -> None:
        """Unpack the wanted paths alone, as plain files, so that no name or link in the archive decides where to write."""
        paths = {PurePosixPath(path) for path in wanted}
        if unsafe := [path for path in paths if path.is_absolute() or ".." in path.parts]:
            raise InputError(f"The image path {unsafe[0]} points outside {root}. Check the file that lists it.")
        if not paths:
            return
        archive = root / f"download-{digest(url)[:8]}.tar.gz"
        log.info(f"Downloading an archive for {len(paths):,} images")
        self.fetch(url, archive)
        try:
            with tarfile.open(archive) as members:
                for member in members:
                    path = PurePosixPath(member.name)
                    if (
                        path in paths
                        and member.isfile()
                        and member.size <= MAX_BYTES
                        and (data := members.extractfile(member))
                    ):
                        (target := root / path).parent.mkdir(parents=True, exist_ok=True)
                        with (partial := target.with_name(f"{target.name}.partial")).open("wb") as out:
                            shutil.copyfileobj(data, out)
                        partial.replace(target)
        except (tarfile.TarError, EOFError, zlib.error) as error:
            archive.unlink()
            raise SeerdbError(
                f"The archive from {url} is damaged ({first_line(error)}). Run the command again."
            ) from None
        archive.unlink()


def _validator_file(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}.version")


def _continue(url: str, partial: Path) -> None:
    """Fetch the rest of a file, or all of it if it has changed since the first part came."""
    validator, headers = _validator_file(partial), {}
    if partial.exists() and partial.stat().st_size:
        headers["Range"] = f"bytes={partial.stat().st_size}-"
        if validator.exists():
            headers["If-Range"] = validator.read_text()
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=_TIMEOUT) as response:
        if response.headers.get_content_type() == "text/html":
            raise SeerdbError(
                f"{url} gave a web page and not the file, as Google Drive does over its quota. "
                f"Try later, or download it in a browser to {partial.with_suffix('')}."
            )
        if version := response.headers.get("ETag") or response.headers.get("Last-Modified"):
            validator.write_text(version)
        with partial.open("ab" if response.status == 206 else "wb") as out:
            start = out.tell()
            shutil.copyfileobj(response, out)
            if out.tell() - start < int(response.headers.get("Content-Length", 0)):
                raise ConnectionError("the connection closed early")
