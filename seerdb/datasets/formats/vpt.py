"""3D-PC's perspective-taking and depth tasks: its CSV files, its Parquet files, or `3D-PC/3D-PC` on Hugging Face."""

import hashlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from seerdb.core.errors import InputError
from seerdb.core.samples import YES_NO, Sample
from seerdb.core.settings import Settings
from seerdb.datasets.collector import BadRow, SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.sheets import parquet_rows, read_rows
from seerdb.datasets.files.sources import hub_rows

CAN_SEE = "Can the green observer see the red ball? Answer yes or no."
GREEN_CLOSER = "Is the green object closer to the camera than the red ball? Answer yes or no."
RED_CLOSER = "Is the red ball closer to the camera than the green object? Answer yes or no."
_LABEL_COLUMNS = {"perspective_label": "vpt-basic", "depth_label": "depth"}
_METADATA = ("category", "scene", "setting")


class Params(Settings):
    config: Literal["depth", "vpt-basic", "vpt-strategy"] | None = None
    split: str = "validation"
    cache_dir: str | None = None
    question_template: str | None = None
    positive_answer: str = "yes"
    negative_answer: str = "no"


def read(collector: SampleCollector) -> None:
    path, params = collector.source.path, collector.params(Params)
    if path.is_file() and path.suffix != ".parquet":
        _read_sheet(collector, params)
        return
    config = params.config or _config_in_name(path)
    for place, row in islice(
        _release_rows(collector, params, config), None if collector.source.shuffle else collector.source.limit
    ):
        with collector.row(place):
            collector.read += 1
            image = row["image"]
            data = image["bytes"] if isinstance(image, dict) else image
            file = collector.hold(data) if isinstance(data, bytes) else cells.path(data or image["path"])
            _add(collector, params, config, row, cells.text(row["img_id"]), row["label"], file)


def _config_in_name(path: Path) -> str:
    name = f"{path.parent.name}/{path.name}".lower() if path.suffix == ".parquet" else path.name.lower()
    for word, config in (
        ("depth", "depth"),
        ("strategy", "vpt-strategy"),
        ("perspective", "vpt-basic"),
        ("basic", "vpt-basic"),
    ):
        if word in name:
            return config
    raise InputError(f"{path} does not say which task it holds. Add --set config=depth, vpt-basic or vpt-strategy.")


def _read_sheet(collector: SampleCollector, params: Params) -> None:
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
                _add(collector, params, config, row, url, label, path, f"#{config}" if len(labels) > 1 else "")


def _release_rows(collector: SampleCollector, params: Params, config: str) -> Iterator[tuple[str, Any]]:
    path = collector.source.path
    files = [path] if path.is_file() else sorted(path.glob(f"{config}/{params.split}*.parquet"))
    files = files or sorted(path.glob(f"{config}/{params.split}/*.parquet"))
    if files and not (path / "README.md").is_file():
        for file in files:
            yield from parquet_rows(collector.open(file))
        return
    yield from hub_rows(path, config, params.split, params.cache_dir)


def _add(
    collector: SampleCollector,
    params: Params,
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
        question, positive = RED_CLOSER if swapped else GREEN_CLOSER, positive != swapped
    options = (params.positive_answer, params.negative_answer)
    options = YES_NO if tuple(word.lower() for word in options) == YES_NO else options
    sample = Sample(
        collector.free_id(image_id + suffix), "question", options[not positive], image_path=path, options=options
    )
    sample.question = question or CAN_SEE
    if options != YES_NO:  # the run lists the options instead
        sample.question = sample.question.removesuffix(" Answer yes or no.")
    sample.metadata = {"config": config, **{field: cells.text(row[field]) for field in _METADATA if field in row}}
    collector.keep(sample)
