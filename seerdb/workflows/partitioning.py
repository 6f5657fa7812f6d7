"""Making a dataset's dev and test halves, each a split with a manifest of its own."""

from collections import Counter

from seerdb.core.datasets import Dataset
from seerdb.core.errors import InputError
from seerdb.datasets.splits import DEV_SHARE, SIDES, image_groups, in_seeded_order, partition
from seerdb.runs.qualifying import as_dataset, checksums, contents
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info, load_samples
from seerdb.workflows.splitting import ALLOW_SHORT

_LEAST_FILL = 0.8  # of a half's share; whole images seldom meet it exactly


def make_partition(
    database: Database, source: str, prefix: str, dev_share: float = DEV_SHARE, seed: int = 0, allow_short: bool = False
) -> dict[str, Dataset]:
    """By side, named PREFIX-dev and PREFIX-test."""
    if not 0 < dev_share < 1:
        raise InputError(f"The dev share must lie between 0 and 1, such as 0.3, and not be {dev_share:g}.")
    info, groups = dataset_info(database, source), image_groups(load_samples(database, source))
    if len(groups) < 2:
        raise InputError(
            f"Dataset '{source}' cannot be divided by image: all its samples share one, or are linked through shared ones."
        )
    halves = {}
    for side, members in partition(groups, dev_share, seed).items():
        due = info.n * (dev_share if side == "dev" else 1 - dev_share)
        if len(members) < min(_LEAST_FILL * due, due - 1) and not allow_short:
            raise InputError(
                f"The {side} half of '{source}' would have {len(members):,} samples in place of {due:,.0f}, since up to "
                f"{max(map(len, groups)):,} share images and stay together. Try another share or seed. {ALLOW_SHORT}"
            )
        samples, [other] = in_seeded_order(members, seed), set(SIDES) - {side}
        manifest = {
            "protocol": side,
            "seed": seed,
            "dev_share": dev_share,
            "target_complete": False,
            "source": checksums(info),
            "excluded": [],
            **contents(samples),
        }
        left_out = Counter({f"in the {other} half": info.n - len(samples)})
        halves[side] = as_dataset(database, f"{prefix}-{side}", info, samples, manifest, left_out)
    return halves
