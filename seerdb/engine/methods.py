"""The methods that can be run: their settings, what they need of a dataset, and their planners."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.models import ModelInfo
from seerdb.core.plans import Planner
from seerdb.core.relations import FAMILY_OF
from seerdb.core.settings import Settings
from seerdb.methods.qa import QaPlanner, QaSettings
from seerdb.methods.recap import RecapPlanner, RecapSettings
from seerdb.methods.seer.method import SeerPlanner
from seerdb.methods.seer.rules import SqlRules
from seerdb.methods.seer.settings import SeerSettings
from seerdb.store.datasets import DatasetProfile

log = logging.getLogger("seerdb")


@dataclass(frozen=True)
class Method:
    settings: type[Settings]
    check: Callable[[Any, DatasetProfile], None]  # raises InputError if the samples do not suit the method
    planner: Callable[[Any, ModelInfo, ModelInfo], Planner]  # from the settings, the model and the grounder


def _check_seer(settings: SeerSettings, samples: DatasetProfile) -> None:
    if samples.kinds["question"] or samples.without_image:
        raise InputError(
            f"SEER needs an image, a subject and an object in every sample, and dataset '{samples.dataset}' has "
            "samples without. For free questions, use `seerdb run qa`."
        )
    if settings.grounder == "annotated" and not samples.with_boxes:
        raise InputError(
            f"--grounder annotated needs boxes, and dataset '{samples.dataset}' has none. "
            "Import it with subject_bbox and object_bbox, or use another grounder."
        )


def _check_recap(settings: RecapSettings, samples: DatasetProfile) -> None:
    others = [kind for kind in samples.kinds if kind != "statement"]
    if others or samples.without_image:
        found = f"{others[0]} samples" if others else "samples with no image"
        raise InputError(
            "RECAP needs yes/no statements, each with an image, a subject, a relation and an object, as in VSR or "
            f"What'sUp. Dataset '{samples.dataset}' has {found}. For choices use `seerdb run seer`, for questions `qa`."
        )
    unprobed = {relation: n for relation, n in samples.claims.most_common() if relation not in FAMILY_OF}
    listed = first_few((f"{relation} {n:,}" for relation, n in unprobed.items()), 8)
    if len(unprobed) == len(samples.claims):
        raise InputError(f"RECAP has no probes for any of these relations: {listed}. It knows {', '.join(FAMILY_OF)}.")
    if unprobed:
        log.warning(f"{sum(unprobed.values()):,} samples are left out, as RECAP has no probes for: {listed}.")


def _check_qa(settings: QaSettings, samples: DatasetProfile) -> None:
    if settings.answer == "likelihood" and samples.without_options:
        raise InputError(
            f"answer=likelihood scores options, and {samples.without_options:,} samples of '{samples.dataset}' have none. "
            "Add an `options` column, or leave the setting out."
        )


METHODS = {
    "seer": Method(SeerSettings, _check_seer, partial(SeerPlanner, rules=SqlRules())),
    "recap": Method(RecapSettings, _check_recap, lambda settings, model, _: RecapPlanner(settings, model)),
    "qa": Method(QaSettings, _check_qa, lambda settings, model, _: QaPlanner(settings, model)),
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]
