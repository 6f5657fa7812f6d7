"""`seerdb add`, and deleting what it added."""

from collections.abc import Callable
from typing import Annotated

import typer

from seerdb.cli.common import Commands, DbOption, caught_up
from seerdb.store.plugins import delete_plugin

_HELP = {
    "policy": "a decision policy: SQL that gives run, sample_id and prediction",
    "risk": "a risk for RECAP's tables: SQL that gives run, sample_id and value",
    "table": "a table for the report: any SQL",
}


def _adding(kind: str) -> Callable[..., None]:
    def add(
        source: Annotated[str, typer.Argument(help="A .sql file, or the module:NAME or entry point of one.")],
        name: Annotated[str | None, typer.Option(help="Default: the file's name.")] = None,
        db: DbOption = None,
    ) -> None:
        from seerdb.api.plugins import add_sql

        print(add_sql(caught_up(db), kind, source, name)[1])

    add.__doc__ = f"Add or replace {_HELP[kind]}."
    return add


def _deleting(kind: str) -> Callable[..., None]:
    def delete(name: str, db: DbOption = None) -> None:
        delete_plugin(caught_up(db), kind, name)
        print(f"Deleted {kind} '{name}'.")

    delete.__doc__ = f"Delete a {kind} that was added."
    return delete


ADD_COMMANDS: Commands = {kind: _adding(kind) for kind in _HELP}
DELETE_COMMANDS: Commands = {kind: _deleting(kind) for kind in _HELP}
