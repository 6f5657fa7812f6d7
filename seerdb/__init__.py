"""Evaluate how vision-language models reason about space, with every step in one DuckDB file.

The names in `__all__` are the public ones.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from seerdb.core.errors import InputError, SeerdbError

if TYPE_CHECKING:
    from seerdb import views as views
    from seerdb.api import SeerDB as SeerDB
    from seerdb.core.boxes import Box as Box
    from seerdb.core.boxes import Pair as Pair
    from seerdb.core.datasets import DatasetProfile as DatasetProfile
    from seerdb.core.messages import Message as Message
    from seerdb.core.plans import Plan as Plan
    from seerdb.core.plans import Reading as Reading
    from seerdb.core.plans import Stage as Stage
    from seerdb.core.plans import Step as Step
    from seerdb.core.requests import Result as Result
    from seerdb.core.samples import Item as Item
    from seerdb.core.samples import Picture as Picture
    from seerdb.core.settings import Added as Added
    from seerdb.core.settings import Settings as Settings
    from seerdb.grading.replies import Reply as Reply
    from seerdb.grading.standard import read_reply as read_reply
    from seerdb.methods.base import Method as Method
    from seerdb.methods.base import Results as Results
    from seerdb.reports.base import Report as Report
    from seerdb.reports.context import Context as Context
    from seerdb.reports.context import Counted as Counted
    from seerdb.reports.sample import SampleTrace as SampleTrace
    from seerdb.trainer_callback import EvaluationCallback as EvaluationCallback

__version__ = "0.2.0"
# Each is imported on first use, so that importing seerdb stays instant.
_NAMES_BY_MODULE = {
    "api": ("SeerDB",),
    "core.boxes": ("Box", "Pair"),
    "core.datasets": ("DatasetProfile",),
    "core.messages": ("Message",),
    "core.plans": ("Plan", "Reading", "Stage", "Step"),
    "core.requests": ("Result",),
    "core.samples": ("Item", "Picture"),
    "core.settings": ("Added", "Settings"),
    "grading.replies": ("Reply",),
    "grading.standard": ("read_reply",),
    "methods.base": ("Method", "Results"),
    "reports.base": ("Report",),
    "reports.context": ("Context", "Counted"),
    "reports.sample": ("SampleTrace",),
    "trainer_callback": ("EvaluationCallback",),
}
__all__ = ["InputError", "SeerdbError", "connect", "views"]
__all__ += [name for names in _NAMES_BY_MODULE.values() for name in names]


def __getattr__(name: str) -> Any:
    if name == "views":
        return import_module("seerdb.views")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"seerdb.{module}"), name)
    raise AttributeError(f"module 'seerdb' has no attribute '{name}'")


def connect(path: str | os.PathLike[str] | None = None) -> "SeerDB":
    """Open a study. Nothing is read or made until a method is called.

    Args:
        path: The database file. Default: $SEERDB_DB, else ./seerdb.duckdb.

    Returns:
        A `SeerDB`, which has a method for each command.

    Example:
        db = seerdb.connect("study.duckdb")
    """
    return __getattr__("SeerDB")(path)
