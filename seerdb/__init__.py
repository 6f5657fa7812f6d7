"""Evaluate how vision-language models reason about space, with every step in one DuckDB file."""

import os
from typing import TYPE_CHECKING

from seerdb.core.errors import InputError, SeerdbError
from seerdb.moved import keep_old_paths

if TYPE_CHECKING:
    from seerdb.api import SeerDB

__version__ = "0.1.0"
__all__ = ["InputError", "SeerdbError", "connect"]

keep_old_paths()


def connect(path: str | os.PathLike[str] | None = None) -> "SeerDB":
    """The database at `path`, else at $SEERDB_DB, else ./seerdb.duckdb."""
    from seerdb.api import SeerDB  # here, so that importing seerdb stays instant

    return SeerDB(path)
