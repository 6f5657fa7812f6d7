"""A choice between a true and a false caption, for ARO and SugarCrepe."""

from typing import Any

from seerdb.core.hashing import shuffled
from seerdb.core.samples import Sample
from seerdb.datasets.collector import SampleCollector
from seerdb.datasets.files import cells

QUESTION = "Which caption describes the image?"


def add_caption_choice(
    collector: SampleCollector, sample_id: str, captions: tuple[str, str], key: str, **fields: Any
) -> None:
    """The true caption comes first here, and at a seeded place in the sample."""
    true, false = map(cells.name, captions)
    if not true or not false or true.casefold() == false.casefold():
        collector.left_out["the two captions are the same, or one is empty"] += 1
        return
    options = shuffled((true, false), collector.source.seed, sample_id)
    sample = Sample(
        collector.free_id(sample_id), "question", true, image_id=key, image_keys=(key,), options=options, **fields
    )
    sample.question = QUESTION
    collector.keep(sample)
