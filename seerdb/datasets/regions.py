"""A mask or a box as a row's gold answer."""

import hashlib
import os
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from seerdb.core.boxes import Box
from seerdb.core.errors import InputError
from seerdb.core.machine import usable_cores
from seerdb.core.samples import Sample
from seerdb.core.settings import Settings
from seerdb.datasets.collector import BadRow, SampleCollector, shortened
from seerdb.datasets.files import cells
from seerdb.datasets.files.sheets import is_empty
from seerdb.datasets.formats.table_images import file_in
from seerdb.evidence import masks
from seerdb.evidence.images import MAX_BYTES, UnreadableImage

_GOLD_COLUMNS = ("mask", "answer_bbox")
_USUAL_IOU = 0.5
_MOST_LISTED = 3
_MOST_THREADS = 4  # each has a decoded mask in memory

Gold = Box | Path | bytes


class RegionSettings(Settings):
    asks_for: Literal["points", "box"] | None = Field(
        None, description="What a reply is to give. Default: points for a `mask`, and a box for an `answer_bbox`."
    )
    iou: float | None = Field(None, gt=0, le=1, description="The IoU that a reply's box must reach. Default: 0.5.")
    credit: Literal["nonzero", "grey"] | None = Field(
        None,
        description="What a point on a mask earns: 1 where it is `nonzero`, or its `grey` value over 255. "
        "Default: `grey` for a JPEG, whose black is not exactly zero.",
    )


class _Unusable(Exception):
    pass


class Regions:
    """A mask is opened only once its sample is chosen, and its image's size is known."""

    def __init__(self, collector: SampleCollector, settings: RegionSettings) -> None:
        self._collector, self._settings = collector, settings
        self._golds: dict[str, Gold] = {}  # by sample id
        self._has_jpegs = False
        collector.after_images = self._attach

    def take(self, row: dict[str, Any], mapped: Container[str]) -> Gold | None:
        """Beside an `answer`, only a column that the user has `mapped` is the gold answer."""
        given = [column for column in _GOLD_COLUMNS if column in row and not is_empty(row[column])]
        if given and not is_empty(row.get("answer")):
            given = [column for column in given if column in mapped]
        if not given:
            return None
        for column in ("answer", *given[1:]):  # which would give the place away
            row.pop(column, None)
        value = row.pop(given[0])
        if given[0] == "answer_bbox":
            return cells.box(value, "answer_bbox")
        if isinstance(value, list | tuple) or (isinstance(value, dict) and not value.keys() & {"bytes", "path"}):
            raise BadRow("its mask is not one image file. Draw polygons, run lengths or several masks into one PNG.")
        if isinstance(found := file_in(value, "mask"), bytes):
            return found
        files = [self._collector.image_root / found, self._collector.file.parent / found]
        return next(filter(os.path.isfile, files), files[0])

    def give(self, sample: Sample, gold: Gold, has_options: bool) -> None:
        if not sample.question or has_options or not sample.image_path or sample.images or sample.n_frames is not None:
            raise BadRow("a row with a mask or an answer_bbox needs a question and one image, and takes no options.")
        sample.answer, self._golds[sample.sample_id] = "a region", gold

    def _attach(self) -> None:
        collector, settings = self._collector, self._settings
        samples = [sample for sample in collector.samples if sample.sample_id in self._golds]
        with ThreadPoolExecutor(min(_MOST_THREADS, usable_cores())) as pool:
            found = zip(samples, pool.map(self._fault_in, samples), strict=True)
            faults = {sample.sample_id: fault for sample, fault in found if fault}
        if faults and (not collector.source.skip_missing or len(faults) == len(collector.samples)):
            listed = "".join(
                f"\n  sample '{shortened(name)}' ({collector.where(name).removeprefix(f'{collector.file}, ')}): {faults[name]}"
                for name in list(faults)[:_MOST_LISTED]
            )
            raise InputError(
                f"{collector.file}: {len(faults):,} of {len(samples):,} masks or boxes cannot be used, such as:{listed}\n"
                "Correct them, or add --skip-missing to import the rest."
            )
        if faults:
            collector.left_out["its mask or box cannot be used"] += len(faults)
            collector.notes.append(
                "The first sample left out for that is '{}': {}.".format(*next(iter(faults.items())))
            )
            collector.samples = [sample for sample in collector.samples if sample.sample_id not in faults]
        has_masks, has_boxes = any(each.mask for each in samples), any(each.min_iou for each in samples)
        for name, bears in (("asks_for", samples), ("iou", has_boxes), ("credit", has_masks or has_boxes)):
            if getattr(settings, name) and not bears:
                raise InputError(f"Setting {name} has no effect on the rows of {collector.file}. Leave it out.")
        empty = (sample for sample in samples if sample.mask and not any(run % 256 for run in sample.mask))
        collector.note_rows(empty, "have an empty mask, so no point can be right")
        if self._has_jpegs and has_masks and not settings.credit:
            collector.notes.append("On a JPEG mask a point earns its grey value over 255: see --set credit=nonzero.")

    def _fault_in(self, sample: Sample) -> str | None:
        gold, size = self._golds[sample.sample_id], (sample.width or 0, sample.height or 0)
        try:
            if isinstance(gold, Box):
                self._ask_about_box(sample, gold, size)
            else:
                self._ask_about_mask(sample, self._credits(gold, size))
        except (_Unusable, UnreadableImage) as error:
            name = "embedded mask" if isinstance(gold, bytes) else f"mask {shortened(str(gold), 200)}"
            return f"its {f'box {list(gold)}' if isinstance(gold, Box) else name} {error}"
        return None

    def _credits(self, gold: Path | bytes, size: tuple[int, int]) -> masks.Credits:
        data = gold if isinstance(gold, bytes) else _read(gold)
        self._has_jpegs |= masks.is_jpeg(data)
        credit = self._settings.credit
        credits = masks.credits_in(data, by_grey=credit == "grey" if credit else masks.is_jpeg(data))
        if (own := credits.shape[::-1]) != size:
            turned = ", as it stands once any EXIF orientation is applied" if own == size[::-1] else ""
            raise _Unusable(f"is {own[0]} x {own[1]} pixels, and its image {size[0]} x {size[1]}{turned}")
        return credits

    def _ask_about_box(self, sample: Sample, given: Box, size: tuple[int, int]) -> None:
        if not (box := given.clipped(*size)).area:
            raise _Unusable(f"has no area within its image of {size[0]} x {size[1]} pixels")
        if self._settings.asks_for != "points":
            sample.answer_box, sample.min_iou = box, self._settings.iou or _USUAL_IOU
            sample.answer = f"the box [{', '.join(f'{edge:g}' for edge in box)}], at an IoU of {sample.min_iou:g}"
            return
        credits = np.zeros(size[::-1], np.uint8)
        credits[int(box.y1) : int(np.ceil(box.y2)), int(box.x1) : int(np.ceil(box.x2))] = masks.FULL_CREDIT
        self._ask_about_mask(sample, credits)

    def _ask_about_mask(self, sample: Sample, credits: masks.Credits) -> None:
        inside = credits >= masks.INSIDE
        if self._settings.asks_for == "box":
            if not inside.any():
                raise _Unusable("is empty, and so has no box")
            columns, rows = np.flatnonzero(inside.any(axis=0)), np.flatnonzero(inside.any(axis=1))
            around = Box(columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)
            self._ask_about_box(sample, around, (inside.shape[1], inside.shape[0]))
            return
        sample.mask = masks.as_runs(credits)
        # By its digest, the dataset's hash and the pairing of two runs' samples rest on the mask.
        digest = hashlib.sha256(np.asarray(sample.mask, "<i8").tobytes()).hexdigest()[:12]
        sample.answer = f"the {np.count_nonzero(inside):,} pixels of mask {digest}"


def _read(file: Path) -> bytes:
    try:
        if not file.is_file():
            raise _Unusable("is missing")
        if file.stat().st_size > MAX_BYTES:
            raise _Unusable(f"is larger than the limit of {MAX_BYTES:,} bytes")
        return file.read_bytes()
    except OSError as error:
        raise _Unusable(f"cannot be read: {error.strerror}") from None
