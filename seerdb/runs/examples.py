"""The dataset that a run takes its examples from. The run records it, and goes on with the same rows."""

import logging
from typing import Any

from seerdb.core.datasets import content_sha256, without_collection
from seerdb.core.errors import InputError
from seerdb.core.plans import Run
from seerdb.methods.examples import Example, Examples
from seerdb.runs.continuing import AnotherRun
from seerdb.runs.samples import check_images, image_groups
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import dataset_info, load_samples
from seerdb.store.runs import unfinished_samples

log = logging.getLogger("seerdb")

# An image with no id of its own is named by its path, which another dataset may use for another.
_SOLVED = """
    SELECT answer, list_distinct(coalesce(image_keys, []) || CASE
        WHEN image_path IS NULL THEN [concat_ws(chr(10), question, subject, object, relation)]
        ELSE [image_sha256, nullif(image_id, image_path)]
    END) AS identities
    FROM _samples WHERE dataset_id = ? AND position < ? ORDER BY position
"""


def examples_record(database: Database, source: str, ongoing: Run | None) -> dict[str, Any]:
    """For the provenance. A stored run keeps its own, as long as the dataset still begins with those rows."""
    try:
        info = dataset_info(database, source)
    except InputError as error:
        raise InputError(f"shots_from: {error}") from None
    record = {"dataset": source, "n": info.n, "content_sha256": info.summary["content_sha256"]}
    if not ongoing or ongoing.examples_dataset != source or (kept := ongoing.provenance["examples"]) == record:
        return record
    if content_sha256(load_samples(database, source)[: kept["n"]]) != kept["content_sha256"]:
        raise AnotherRun(
            f"Run '{ongoing.name}' took its examples from '{source}', which has other samples now. Give a new --name."
        )
    log.warning(
        f"Dataset '{source}' has grown to {info.n:,} samples. Run '{ongoing.name}' still takes its examples from the "
        f"first {kept['n']:,}; to draw from all, give a new --name."
    )
    return kept


@without_collection()
def load_examples(database: Database, record: dict[str, Any], dataset: str, n_samples: int) -> Examples:
    """For the first samples of `dataset`."""
    source, n = record["dataset"], record["n"]
    images = check_images(database, dataset_info(database, source), n)
    with database.open_to_read():
        rows = unfinished_samples(database, Run("", "", source, "", n, {}, {}), everything=True)
        answers, identities = database.query(_SOLVED, [id_of(source), n]).to_pydict().values()
        own = database.query(_SOLVED, [id_of(dataset), n_samples])["identities"].to_pylist()
    items = (item for group in image_groups(rows, images) for item in group)
    return Examples(source, (Example(item, answers[item.position], identities[item.position]) for item in items), own)
