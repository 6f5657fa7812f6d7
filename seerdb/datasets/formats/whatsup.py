"""What'sUp's controlled photographs, subsets A and B: each of four captions becomes a statement."""

from pathlib import Path

from seerdb.datasets.collector import SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.json_files import json_list
from seerdb.datasets.files.sources import Downloader, drive_url
from seerdb.datasets.formats.statements import add_captions

# By file: the Google Drive ids of the file and of its images' archive, from the authors' loader.
_FILES = {
    "controlled_images_dataset.json": ("1ap8mmmpQjLIjPGuplkpBgc1hoEHCj4hm", "19KGYVQjrV3syb00GgcavB2nZTW5NXX0H"),
    "controlled_clevr_dataset.json": ("1unNNosLbdy9NDjgj4l8fsQP3WiAAGA6z", "13jdBpg8t3NqW3jrL6FK8HO93vwsUjDxG"),
}


def read(collector: SampleCollector) -> None:
    for file in collector.files_named(_FILES):
        for number, row in enumerate(json_list(collector.open(file)), 1):
            with collector.row(f"entry {number}"):
                collector.read += 1
                paths = _image_paths(row["image_path"])
                subset = "B" if "clevr" in paths[0] else "A"
                key = f"whatsup:{paths[0].rpartition('.')[0]}"
                add_captions(
                    collector,
                    f"{subset}-{Path(paths[0]).stem}",
                    row["caption_options"],
                    key,
                    collector.locate(*paths),
                    subset,
                )


def _image_paths(written: str) -> tuple[str, ...]:
    """The file's paths start with `data/`, which is the dataset's own folder."""
    path = cells.path(written).removeprefix("data/")
    return path, f"data/{path}", Path(path).name


def download(collector: SampleCollector, downloader: Downloader) -> None:
    for file in collector.files_to_download(_FILES):
        listing, archive = _FILES[file.name]
        downloader.fetch(drive_url(listing), file)
        root = collector.source.images or file.parent
        with collector.row("image paths"):
            wanted = [_image_paths(row["image_path"]) for row in json_list(file)]
        missing = [paths[0] for paths in wanted if not any((root / path).is_file() for path in paths)]
        downloader.fetch_from_archive(drive_url(archive), root, missing)
