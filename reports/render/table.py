"""A table, ready to be written in any format."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa


@dataclass
class Table:
    name: str
    title: str
    columns: list[str]
    rows: list[list[Any]]
    notes: list[str] = field(default_factory=list)
    sql: str = ""
    rounds: bool = True  # whether formats for reading may round numbers; CSV and JSON never do
    percent: str = ""  # a pattern for the columns that hold percentages or points, which get one decimal
    runs: list[str] = field(default_factory=list)  # those that its rows name

    @classmethod
    def of(cls, name: str, title: str, data: pa.Table, sql: str = "", rounds: bool = True) -> "Table":
        columns = [column.to_pylist() for column in data.columns]
        return cls(name, title, data.column_names, [list(row) for row in zip(*columns, strict=True)], [], sql, rounds)

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def add_column(self, name: str, values: list[Any], after: str | None = None) -> None:
        place = self.columns.index(after) + 1 if after else len(self.columns)
        self.columns.insert(place, name)
        for row, value in zip(self.rows, values, strict=True):
            row.insert(place, value)

    def drop_columns(self, *names: str) -> None:
        kept = [place for place, column in enumerate(self.columns) if column not in names]
        self.columns = [self.columns[place] for place in kept]
        self.rows = [[row[place] for place in kept] for row in self.rows]
