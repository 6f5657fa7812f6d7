"""Pathfinder, as its generator writes it (`metadata/*.npy`) or as Visual Reasoning Bench lists it (`annotations.txt`)."""

from pathlib import Path

import numpy as np

from seerdb.core.errors import InputError, first_line
from seerdb.core.samples import YES_NO, Sample
from seerdb.datasets.collector import BadRow, SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.encodings import read_text, split_lines
from seerdb.datasets.formats import table

QUESTION = "Are the two dots on the same dashed path? Answer yes or no."
_METADATA = (
    "continuity",
    "contour_length",
    "distractor_length",
    "paddle_length",
    "paddle_thickness",
    "paddle_margin",
    "contrasts",
)


def read(collector: SampleCollector) -> None:
    path = collector.source.path
    if not path.is_dir():
        (_read_batch if path.suffix == ".npy" else _read_annotations)(collector, path)
    elif (path / "annotations.txt").is_file():
        _read_annotations(collector, path / "annotations.txt")
    elif batches := [*path.glob("metadata/*.npy"), *path.glob("*.npy")]:
        for batch in sorted(batches, key=lambda file: (len(file.stem), file.stem)):
            _read_batch(collector, batch)
    else:
        raise InputError(f"{path} has neither annotations.txt nor metadata/*.npy. Give Pathfinder's own folder.")


def _read_batch(collector: SampleCollector, file: Path) -> None:
    try:
        rows = np.load(collector.open(file), allow_pickle=False).astype(str).tolist()
    except (ValueError, OSError, EOFError) as error:
        raise InputError(f"{file} is not a plain NumPy array ({first_line(error)}). Generate it again.") from None
    collector.default_images(file.absolute().parent.parent)
    for number, row in enumerate(rows, 1):
        with collector.row(f"row {number}"):
            collector.read += 1
            path = cells.path(f"{row[0]}/{row[1]}")
            sample = Sample(
                path.removesuffix(".png"), "question", cells.yes_no(row[3], "label"), image_path=path, options=YES_NO
            )
            sample.question, sample.metadata = QUESTION, dict(zip(_METADATA, row[4:], strict=False))
            collector.keep(sample)


def _read_annotations(collector: SampleCollector, file: Path) -> None:
    collector.default_images(file.parent / "images")
    for number, line in enumerate(split_lines(file, read_text(collector.open(file))), 1):
        if line.strip():
            with collector.row(f"line {number}"):
                fields = line.rstrip().split("\t")
                if len(fields) != 4:
                    raise BadRow(f"{len(fields)} fields. Write id, image, question and answer, with tabs between.")
                fields[1] = collector.locate(cells.path(fields[1]), f"images/{cells.path(fields[1])}")
                table.add_row(collector, dict(zip(("id", "image", "question", "answer"), fields, strict=True)))
    table.finish(collector)
