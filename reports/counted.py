"""Which samples the cells of a table count."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Record = Mapping[str, Any]


def of_its_row(record: Record, column: str) -> dict[str, Any]:
    return {name: record[name] for name in ("policy", "risk") if record.get(name) is not None}


@dataclass(frozen=True)
class Counted:
    """The rows that a table is counted from. The explorer opens a cell by reading the same rows.

    Attributes:
        rows: A query with `run`, `position`, the keys and the flags. `$KEY` in it stands for a row's value of a key.
        keys: The table's columns that say which row a sample counts in.
        flags: Those that count samples. In `rows`, each is true for the samples that it counts, false for the rest of
            its denominator, and NULL for any other.
        whole: Those that rest on all of their row's samples.
        shown_as: For a row and a column, the gallery's filters that show its samples as the cell sees them.

    Example:
        ROWS = "SELECT run, position, family, predictions['full'] <> predictions['mirrored'] AS flipped FROM run_samples"

        def flips(context):
            return f"SELECT run, family, count(*) AS n, count_if(flipped) AS flipped FROM ({ROWS}) GROUP BY ALL"

        class MirrorReport(seerdb.Report):
            tables = [flips]
            counted = {"flips": seerdb.Counted(ROWS, keys=["family"], flags=["flipped"])}
    """

    rows: str
    keys: Sequence[str] = ()
    flags: Sequence[str] = ()
    whole: Sequence[str] = ("n",)
    shown_as: Callable[[Record, str], Mapping[str, Any]] = of_its_row
