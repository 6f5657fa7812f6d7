"""GSR-Bench's two-object splits, which are What'sUp's COCO and GQA files: each caption becomes a statement."""

from pathlib import Path

from seerdb.core.errors import InputError
from seerdb.datasets.collector import SampleCollector
from seerdb.datasets.files.json_files import json_list
from seerdb.datasets.files.sources import COCO_IMAGES, Downloader, drive_url
from seerdb.datasets.formats.statements import add_captions

# Google Drive ids, from the loader of What'sUp's authors.
_FILES = {
    "coco_qa_two_obj.json": "1TCEoM0mgFmz8T4cF7PQ3XJmO6JjtiQ-s",
    "vg_qa_two_obj.json": "1sjVG5O3QMY8s118k7kQM8zzDZH12i_95",
}
_VG_IMAGES = "1idW7Buoz7fQm4-670n-oERw9U-2JLJvE"


def read(collector: SampleCollector) -> None:
    for file in collector.files_named(_FILES):
        origin = _origin(collector.open(file))
        for number, row in enumerate(json_list(file), 1):
            with collector.row(f"entry {number}"):
                collector.read += 1
                image = int(row[0])
                path = collector.locate(*_image_paths(origin, image))
                add_captions(collector, f"{origin}-{image}", row[1:], f"{origin}:{image}", path, origin)


def _origin(file: Path) -> str:
    """Rows hold a bare number, so only the file's name says whose image it is."""
    name = file.name.lower()
    if ("coco" in name) == ("vg" in name or "gqa" in name):
        raise InputError(f"{file}: its name must say whose images it uses. Name it {' or '.join(_FILES)}.")
    return "coco" if "coco" in name else "vg"


def _image_paths(origin: str, image: int) -> list[str]:
    if origin == "coco":
        return [f"val2017/{image:012d}.jpg", f"{image:012d}.jpg"]
    return [f"{folder}{image}.jpg" for folder in ("vg_images/", "", "images/", "VG_100K/", "VG_100K_2/")]


def download(collector: SampleCollector, downloader: Downloader) -> None:
    for file in collector.files_to_download(_FILES):
        downloader.fetch(drive_url(_FILES[file.name]), file)
        root, origin = collector.source.images or file.parent, _origin(file)
        with collector.row("image ids"):
            wanted = [_image_paths(origin, int(row[0])) for row in json_list(file)]
        missing = [paths[0] for paths in wanted if not any((root / path).is_file() for path in paths)]
        if origin == "coco":
            downloader.fetch_all({root / path: f"{COCO_IMAGES}/{path}" for path in missing})
        else:
            downloader.fetch_from_archive(drive_url(_VG_IMAGES), root, missing)
