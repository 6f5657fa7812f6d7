"""The methods that can be run: their settings, what they need of a dataset, and their planners."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from seerdb.core.errors import InputError, unknown
from seerdb.core.models import ModelInfo
from seerdb.core.plans import Planner
from seerdb.core.settings import Settings
from seerdb.methods.seer import SeerPlanner
from seerdb.methods.seer_settings import SeerSettings
from seerdb.store.datasets import Makeup
from seerdb.store.rules import SqlRules


@dataclass(frozen=True)
class Method:
    settings: type[Settings]
    check: Callable[[Any, Makeup], None]  # raises InputError if the samples do not suit the method
    planner: Callable[[Any, ModelInfo, ModelInfo], Planner]  # from the settings, the model and the grounder


def _check_seer(settings: SeerSettings, samples: Makeup) -> None:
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


METHODS = {
    "seer": Method(SeerSettings, _check_seer, lambda *given: SeerPlanner(*given, rules=SqlRules())),
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]
