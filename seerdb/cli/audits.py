"""`seerdb audit`."""

from pathlib import Path
from typing import Annotated

import typer

from seerdb.api import SeerDB
from seerdb.cli.common import (
    Commands,
    DbOption,
    EncodingOption,
    TagOption,
    Texts,
    print_text,
)

Key = Annotated[Path | None, typer.Option(help="The private key's file. Default: FOLDER.key.json, beside the folder.")]


def build(
    kind: Annotated[str, typer.Argument(help="semantic or grounding.")],
    out: Annotated[Path, typer.Option(help="A new folder for the annotators. Its name is the audit's.")],
    runs: Annotated[Texts, typer.Option("--run", help="A SEER run to audit, or a glob; may be repeated.")] = None,
    tags: TagOption = None,
    n: Annotated[int, typer.Option("--n", min=1, help="The most cards, for all runs together.")] = 100,
    seed: Annotated[int, typer.Option(help="Seeds the choice and the order of the cards.")] = 0,
    key: Key = None,
    db: DbOption = None,
) -> None:
    """Make a page of cards with instructions, and blank sheets A and B, for two annotators."""
    audit = SeerDB(db).build_audit(kind, runs or (), out, tags=tags or (), n=n, seed=seed, key=key)
    by_relation = ", ".join(f"{relation} {count}" for relation, count in audit["cards"].items())
    print(f"{sum(audit['cards'].values()):,} cards in {out}: {by_relation}")
    print(f"Give annotators that folder. Keep {audit['key']} from them.")


def load(
    folder: Annotated[Path, typer.Argument(help="The audit's folder, with both sheets filled in.")],
    key: Key = None,
    sheet_a: Annotated[Path | None, typer.Option(help="Sheet A, if it is elsewhere.")] = None,
    sheet_b: Annotated[Path | None, typer.Option(help="Sheet B, if it is elsewhere.")] = None,
    encoding: EncodingOption = None,
    db: DbOption = None,
    check: Annotated[str | None, typer.Option(metavar="A|B", help="Check this sheet alone, and store nothing.")] = None,
    name: Annotated[str | None, typer.Option(help="Store the labels under this name, as for a second pair.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Discard other labels stored under that name.")] = False,
    allow_identical: Annotated[
        bool, typer.Option("--allow-identical", help="Load sheets that agree in every label.")
    ] = False,
) -> None:
    """Read both sheets back, and print how far they agree."""
    result = SeerDB(db).load_audit(
        folder,
        key=key,
        sheet_a=sheet_a,
        sheet_b=sheet_b,
        encoding=encoding,
        check=check,
        name=name,
        replace=replace,
        allow_identical=allow_identical,
        format="table",
    )
    if check:
        print(f"{result['sheet']}: all {result['cards']:,} cards have valid labels. Nothing was stored.")
    else:
        print_text(result)


def release(
    path: Annotated[Path, typer.Argument(help="A bundle or a repository.")],
    allow: Annotated[Texts, typer.Option(metavar="GLOB", help="Files to pass over; may be repeated.")] = None,
) -> None:
    """Fail if a bundle, or a repository's Git-visible files, hold anything that must not be published."""
    print(f"{path}: nothing found in {SeerDB().audit_release(path, allow=allow or ()):,} files.")


AUDIT_COMMANDS: Commands = {"build": build, "load": load, "release": release}
