"""Every operation, once: a method of `SeerDB`, in the file of its subject. Each command calls one of them.

Every command imports this package, so its methods import what is slow to load: the methods, the engine, the
importers, the tables (scipy), the plots (matplotlib) and pandas.
"""

from weakref import WeakValueDictionary

from seerdb.api.arguments import PathLike
from seerdb.api.audits import Audits
from seerdb.api.datasets import Datasets
from seerdb.api.exchange import Exchange
from seerdb.api.experiments import Experiments
from seerdb.api.labels import Labels
from seerdb.api.plugins import Plugins
from seerdb.api.queries import Queries
from seerdb.api.regrading import Regrading
from seerdb.api.reports import Reports
from seerdb.api.runs import Runs
from seerdb.api.samples import Samples
from seerdb.api.splits import Splits
from seerdb.api.tracking import Tracking
from seerdb.api.upkeep import Upkeep
from seerdb.store.database import Database


class SeerDB(
    Experiments,
    Datasets,
    Splits,
    Runs,
    Regrading,
    Tracking,
    Reports,
    Samples,
    Labels,
    Queries,
    Plugins,
    Exchange,
    Audits,
    Upkeep,
):
    """A seerdb file, with a method for each command. The first import creates the file, and no call leaves it open.

    Bad input raises `InputError`, and failed or incomplete work `SeerdbError`. Progress goes to the logger "seerdb".
    Messages name options as the commands do: `--allow-short` is `allow_short=True` here.

    Args:
        path: The database file. Default: $SEERDB_DB, else ./seerdb.duckdb.

    Example:
        db = seerdb.connect("study.duckdb")
    """

    def __init__(self, path: PathLike | None = None) -> None:
        self._database = Database(path)
        self._model_objects = WeakValueDictionary()
        self.path = self._database.path

    def __repr__(self) -> str:
        return f"seerdb.connect({str(self.path)!r})"
