"""SugarCrepe: a choice between a COCO caption and a hard negative. A folder imports each of its files."""

from pathlib import Path

from seerdb.datasets.collector import SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.json_files import json_members
from seerdb.datasets.formats.captions import add_caption_choice

_FILES = [
    f"{edit}.json"
    for edit in ("add_att", "add_obj", "replace_att", "replace_obj", "replace_rel", "swap_att", "swap_obj")
]


def read(collector: SampleCollector) -> None:
    for file in collector.files_named(_FILES):
        for key, row in json_members(collector.open(file)):
            with collector.row(f"entry {key}"):
                collector.read += 1
                name = cells.path(row["filename"])
                add_caption_choice(
                    collector,
                    f"{file.stem}-{key}",
                    (row["caption"], row["negative_caption"]),
                    f"coco:{int(Path(name).stem)}",
                    image_path=collector.locate(name, f"val2017/{name}"),
                    metadata={"subset": file.stem},
                )
