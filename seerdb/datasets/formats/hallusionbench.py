"""HallusionBench: yes/no questions, some on edited images and some on none."""

from seerdb.core.samples import YES_NO, Sample
from seerdb.datasets.collector import SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.json_files import json_list

_ID_FIELDS = ("category", "subcategory", "set_id", "figure_id", "question_id")  # ids restart in each subcategory


def read(collector: SampleCollector) -> None:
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
