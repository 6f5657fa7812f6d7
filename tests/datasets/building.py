"""Datasets that are built with no database, on the numbered images of the `folder` fixture."""

import base64
from pathlib import Path

from seerdb.datasets.collector import Source
from seerdb.datasets.formats.table_columns import parse_columns
from seerdb.datasets.importing import build_dataset
from tests.support.tables import write_jsonl

CASES = Path(__file__).parent / "cases"


def build(path, columns=(), format="table", **options):
    """Images that come as bytes go to `bytes`, beside the path."""
    source = Source(str(format), path, columns=parse_columns(columns), **options)
    return build_dataset("d", source, path.parent / "bytes")


def from_rows(folder, *rows, **options):
    rows = [{"image": "0.png", "question": "Which?", **row} for row in rows]
    return build(write_jsonl(folder / "rows.jsonl", rows), **options)


def image(folder, number):
    return (folder / f"{number}.png").read_bytes()


def encoded(folder, number):
    return base64.b64encode(image(folder, number)).decode()


def shown(folder, dataset):
    """Each sample's images, by their numbers, as read from where the dataset says that they are."""
    numbers = {image(folder, number): number for number in range(5)}
    root = dataset.image_root or folder / "bytes"
    paths = ([each.path for each in s.images] if s.images else [s.image_path] for s in dataset.samples)
    return [[numbers[(root / path).read_bytes()] for path in own] for own in paths]
