"""The `hallusionbench`, `pathfinder` and `vpt` formats: yes/no questions that name no relation."""

import hashlib
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from seerdb.core.errors import InputError, first_few, first_line
from seerdb.core.samples import YES_NO, Sample
from seerdb.core.settings import Settings
from seerdb.datasets.collector import BadRow, SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.sheets import parquet_rows, read_rows
from seerdb.datasets.files.sources import hub_rows
from seerdb.datasets.files.text import json_list, read_lines
from seerdb.datasets.formats.table import CACHE_DIR, Table

# HallusionBench: some of its questions are on edited images, and some on none.


_ID_FIELDS = ("category", "subcategory", "set_id", "figure_id", "question_id")  # ids restart in each subcategory


def read_hallusionbench(collector: SampleCollector) -> None:
    file = collector.open(collector.source.path)
    for number, row in enumerate(json_list(file), 1):
        with collector.row(f"entry {number}"):
            collector.read += 1
            metadata = {field: cells.text(row[field]) for field in (*_ID_FIELDS, "visual_input")}
            sample_id = collector.free_id("-".join(metadata[field] for field in _ID_FIELDS))
            sample = Sample(
                sample_id, "question", cells.yes_no(row["gt_answer"], "gt_answer"), options=YES_NO, metadata=metadata
            )
            sample.question = cells.name(row["question"])
            if metadata["visual_input"] == "0":
                sample.image_id = f"no-image:{sample_id}"
            else:
                path = cells.path(row["filename"].strip())
                sample.image_path = collector.locate(path, f"hallusion_bench/{path}")
                sample.image_id = f"hallusionbench:{path}"
                sample.image_keys = (sample.image_id,)
            collector.keep(sample)


# Pathfinder, as its generator or Long Range Arena has it (`metadata/*.npy`), or Visual Reasoning Bench (`annotations.txt`).


_SAME_PATH = "Are the two dots on the same dashed path? Answer yes or no."
_PATHFINDER_METADATA = (
    "continuity",
    "contour_length",
    "distractor_length",
    "paddle_length",
    "paddle_thickness",
    "paddle_margin",
    "contrasts",
)


def read_pathfinder(collector: SampleCollector) -> None:
    path = collector.source.path
    if not path.is_dir():
        read_file = _read_batch if path.suffix == ".npy" else _read_annotations
        read_file(collector, path)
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
            sample.question, sample.metadata = _SAME_PATH, dict(zip(_PATHFINDER_METADATA, row[4:], strict=False))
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


# 3D-PC's perspective-taking and depth tasks: its CSV files, its Parquet files, or `3D-PC/3D-PC` on Hugging Face.


_CAN_SEE = "Can the green observer see the red ball? Answer yes or no."
_GREEN_CLOSER = "Is the green object closer to the camera than the red ball? Answer yes or no."
_RED_CLOSER = "Is the red ball closer to the camera than the green object? Answer yes or no."
_LABEL_COLUMNS = {"perspective_label": "vpt-basic", "depth_label": "depth"}
_CONFIG_BY_WORD = {"depth": "depth", "strategy": "vpt-strategy", "perspective": "vpt-basic", "basic": "vpt-basic"}
_VPT_METADATA = ("category", "scene", "setting")


class VptSettings(Settings):
    config: Literal["depth", "vpt-basic", "vpt-strategy"] | None = Field(
        None, description="The task to import. Default: the one in the file's name, or both where a sheet has two."
    )
    split: str = Field("validation", description="The split to read from a folder or from the Hugging Face Hub.")
    cache_dir: str | None = Field(None, description=CACHE_DIR)
    question_template: str | None = Field(
        None, description="The question for rows that have none of their own. `{task}` stands for the task's name."
    )
    positive_answer: str = Field("yes", description="The answer that a label of 1 stands for.")
    negative_answer: str = Field("no", description="The answer that a label of 0 stands for.")


def read_vpt(collector: SampleCollector) -> None:
    path, params = collector.source.path, collector.params(VptSettings)
    if path.is_file() and path.suffix != ".parquet":
        _read_vpt_sheet(collector, params)
        return
    config = params.config or _config_in_name(path)
    limit = None if collector.source.shuffle else collector.source.limit
    for place, row in islice(_release_rows(collector, params, config), limit):
        with collector.row(place):
            collector.read += 1
            image = row["image"]
            data = image["bytes"] if isinstance(image, dict) else image
            file = collector.held.add(data) if isinstance(data, bytes) else cells.path(data or image["path"])
            _add_vpt(collector, params, config, row, cells.text(row["img_id"]), row["label"], file)


def _config_in_name(path: Path) -> str:
    name = f"{path.parent.name}/{path.name}".lower() if path.suffix == ".parquet" else path.name.lower()
    for word, config in _CONFIG_BY_WORD.items():
        if word in name:
            return config
    raise InputError(f"{path} does not say which task it holds. Add --set config=depth, vpt-basic or vpt-strategy.")


def _read_vpt_sheet(collector: SampleCollector, params: VptSettings) -> None:
    file = collector.open(collector.source.path)
    for place, row in read_rows(file, lambda names: "img_url" in names, "img_url and label"):
        with collector.row(place):
            collector.read += 1
            url = cells.path(row["img_url"])
            path = collector.locate(url, f"train/{url}", f"test/{url}")
            labels = {config: row[column] for column, config in _LABEL_COLUMNS.items() if column in row}
            labels = labels or {params.config or _config_in_name(file): row["label"]}
            if params.config:
                if params.config not in labels:
                    raise BadRow(f"it has no label for config={params.config}. Choose {' or '.join(labels)}.")
                labels = {params.config: labels[params.config]}
            for config, label in labels.items():
                _add_vpt(collector, params, config, row, url, label, path, f"#{config}" if len(labels) > 1 else "")


def _release_rows(collector: SampleCollector, params: VptSettings, config: str) -> Iterator[tuple[str, Any]]:
    path = collector.source.path
    files = [path] if path.is_file() else sorted(path.glob(f"{config}/{params.split}*.parquet"))
    files = files or sorted(path.glob(f"{config}/{params.split}/*.parquet"))
    if files and not (path / "README.md").is_file():
        for file in files:
            yield from parquet_rows(collector.open(file))
        return
    yield from hub_rows(path, config, params.split, params.cache_dir)


def _add_vpt(
    collector: SampleCollector,
    params: VptSettings,
    config: str,
    row: dict[str, Any],
    image_id: str,
    label: Any,
    path: str,
    suffix: str = "",
) -> None:
    positive = cells.yes_no(label, "label") == "yes"
    question = next(
        (cells.name(row[own]) for own in ("prompt", "question", "statement") if cells.name(row.get(own))), None
    )
    question = question or (params.question_template or "").replace("{task}", config.replace("-", " "))
    if not question and config == "depth":
        swapped = int(hashlib.sha1(image_id.encode(), usedforsecurity=False).hexdigest(), 16) % 2 == 1
        question, positive = _RED_CLOSER if swapped else _GREEN_CLOSER, positive != swapped
    options = (params.positive_answer, params.negative_answer)
    options = YES_NO if tuple(word.lower() for word in options) == YES_NO else options
    answer = options[0] if positive else options[1]
    sample = Sample(collector.free_id(image_id + suffix), "question", answer, image_path=path, options=options)
    sample.question = question or _CAN_SEE
    if options != YES_NO:  # the run lists the options instead
        sample.question = sample.question.removesuffix(" Answer yes or no.")
    sample.metadata = {"config": config, **{field: cells.text(row[field]) for field in _VPT_METADATA if field in row}}
    collector.keep(sample)
