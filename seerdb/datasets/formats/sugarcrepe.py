"""SugarCrepe: a choice between a COCO caption and a hard negative. A folder imports each of its files."""

from pathlib import Path

from seerdb.datasets.files import cells
from seerdb.datasets.files.json_files import json_members
from seerdb.datasets.formats.captions import add_caption_choice
from seerdb.datasets.intake import Intake

_FILES = [
    f"{edit}.json"
    for edit in ("add_att", "add_obj", "replace_att", "replace_obj", "replace_rel", "swap_att", "swap_obj")
]


def read(intake: Intake) -> None:
    for file in intake.files_named(_FILES):
        for key, row in json_members(intake.open(file)):
            with intake.row(f"entry {key}"):
                intake.read += 1
                name = cells.path(row["filename"])
                add_caption_choice(
                    intake,
                    f"{file.stem}-{key}",
                    (row["caption"], row["negative_caption"]),
                    f"coco:{int(Path(name).stem)}",
                    image_path=intake.locate(name, f"val2017/{name}"),
                    metadata={"subset": file.stem},
                )
