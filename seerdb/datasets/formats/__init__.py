"""The table of formats. To add one, write a function that fills a `SampleCollector`, and give it a row here."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Format:
    """Where a format's code is, and which options of an import it can use."""

    module: str  # within seerdb.datasets, imported on first use. It defines the next three names
    reader: str  # a function of a SampleCollector
    settings: str | None = None  # the class of its --set options
    downloader: str | None = None  # for --download: a function of a SampleCollector and a Downloader
    is_table: bool = False  # whether it takes --column and --shuffle-options
    orders_by_seed: bool = False  # whether --seed orders its options

    def load(self, name: str) -> Any:
        return getattr(import_module(f"seerdb.datasets.{self.module}"), name)


FORMATS = {
    "table": Format("formats.table", "read_table", "TableSettings", is_table=True),
    "gqa": Format("formats.scene_graphs", "read_gqa", orders_by_seed=True),
    "vg": Format("formats.scene_graphs", "read_vg", orders_by_seed=True),
    "coco": Format("formats.coco", "read_coco", orders_by_seed=True),
    "vsr": Format("formats.statements", "read_vsr", "VsrSettings", downloader="download_vsr"),
    "whatsup": Format("formats.statements", "read_whatsup", downloader="download_whatsup"),
    "gsrbench": Format("formats.statements", "read_gsrbench", downloader="download_gsrbench"),
    "spatialsense": Format("formats.statements", "read_spatialsense", "SpatialSenseSettings"),
    "aro": Format("formats.captions", "read_aro", orders_by_seed=True),
    "sugarcrepe": Format("formats.captions", "read_sugarcrepe", orders_by_seed=True),
    "hallusionbench": Format("formats.yes_no_questions", "read_hallusionbench"),
    "pathfinder": Format("formats.yes_no_questions", "read_pathfinder"),
    "vpt": Format("formats.yes_no_questions", "read_vpt", "VptSettings"),
}
CATALOGUE_ENTRY = Format("catalogue.importer", "read_benchmark", "BenchmarkSettings", is_table=True)
LMMS_PREFIX = "lmms-eval:"  # before the name of a task
LMMS_TASK = Format("lmms.importer", "read_task", "TaskSettings")
CUSTOM = Format("formats.custom", "read_custom", is_table=True)  # its --set options are its own arguments
