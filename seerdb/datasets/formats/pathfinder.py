"""Pathfinder, as its generator or Long Range Arena has it (`metadata/*.npy`), or Visual Reasoning Bench (`annotations.txt`)."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from seerdb.core.errors import InputError, first_few, first_line
from seerdb.core.samples import YES_NO, Sample
from seerdb.datasets.collector import BadRow, SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.encodings import read_lines
from seerdb.datasets.formats.table import Table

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
        # The generator's combined.npy repeats the batches' rows, and combined_N.npy one in N of them.
        numbered = [file for file in batches if not re.fullmatch(r"combined(_\d+)?", file.stem)]
        combined = sorted(set(batches) - set(numbered), key=_by_number)
        for batch in sorted(numbered, key=_by_number) or combined[:1]:
            _read_batch(collector, batch)
        if unread := combined if numbered else combined[1:]:
            collector.notes.append(
                f"Not read, as made from the same batches: {first_few(file.name for file in unread)}."
            )
    elif levels := sorted({file.parent.parent.name for file in path.glob("*/metadata/*.npy")}):
        raise InputError(f"{path} holds several Pathfinder datasets. Give one of its folders: {first_few(levels, 8)}.")
    else:
        raise InputError(f"{path} has neither annotations.txt nor metadata/*.npy. Give Pathfinder's own folder.")


def _by_number(file: Path) -> tuple[int, str]:
    return len(file.stem), file.stem


def _batch_rows(file: Path) -> Iterator[tuple[str, list[str]]]:
    """Long Range Arena's files are text despite their name: a row a line, with spaces between its fields."""
    with file.open("rb") as stream:
        is_array = np.lib.format.MAGIC_PREFIX.startswith(stream.read(6))  # or one that was cut off there
    if not is_array:
        lines = enumerate(read_lines(file), 1)
        yield from ((f"line {number}", line.split()) for number, line in lines if line.strip())
        return
    try:
        rows = np.load(file, allow_pickle=False).astype(str).tolist()
    except (ValueError, OSError, EOFError) as error:
        raise InputError(f"{file} is not a plain NumPy array ({first_line(error)}). Generate it again.") from None
    yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _read_batch(collector: SampleCollector, file: Path) -> None:
    collector.default_images(file.absolute().parent.parent)
    for place, row in _batch_rows(collector.open(file)):
        with collector.row(place):
            collector.read += 1
            if len(row) < 4:
                raise BadRow(
                    "it needs a folder, a file, an index and a label. Check that this is Pathfinder's metadata."
                )
            path = cells.path(f"{row[0]}/{row[1]}")
            sample = Sample(
                path.removesuffix(".png"), "question", cells.yes_no(row[3], "label"), image_path=path, options=YES_NO
            )
            sample.question, sample.metadata = QUESTION, dict(zip(_METADATA, row[4:], strict=False))
            collector.keep(sample)


def _read_annotations(collector: SampleCollector, file: Path) -> None:
    collector.default_images(file.parent / "images")
    lines = enumerate(read_lines(collector.open(file)), 1)
    rows = {number: line.rstrip().split("\t") for number, line in lines if line.strip()}
    are_labels = all(cells.maybe_yes_no(fields[-1]) for fields in rows.values())
    table = Table(collector, answers="yes_no" if are_labels else "auto")
    for number, fields in rows.items():
        with collector.row(f"line {number}"):
            if len(fields) != 4:
                raise BadRow(f"{len(fields)} fields. Write id, image, question and answer, with tabs between.")
            fields[1] = collector.locate(cells.path(fields[1]), f"images/{cells.path(fields[1])}")
            table.add(dict(zip(("id", "image", "question", "answer"), fields, strict=True)))
    table.finish()
