"""`seerdb audit`."""

from pathlib import Path
from typing import Annotated

import typer

from seerdb.cli.common import Commands, DbOption, EncodingOption, TagOption, caught_up, chosen_runs, say
from seerdb.core.errors import InputError, SeerdbError, unknown
from seerdb.reports.render.formats import render
from seerdb.reports.render.table import Table, printable
from seerdb.store.database import Database

Key = Annotated[Path | None, typer.Option(help="The private key's file. Default: FOLDER.key.json, beside the folder.")]


def build(
    kind: Annotated[str, typer.Argument(help="semantic or grounding.")],
    out: Annotated[Path, typer.Option(help="A new folder for the annotators. Its name is the audit's.")],
    run: Annotated[list[str] | None, typer.Option(help="A SEER run to audit, or a glob; may be repeated.")] = None,
    tag: TagOption = None,
    n: Annotated[int, typer.Option("--n", min=1, help="The most cards, for all runs together.")] = 100,
    seed: int = 0,
    key: Key = None,
    db: DbOption = None,
) -> None:
    """Make a page of cards with instructions, and blank sheets A and B, for two annotators."""
    from seerdb.reports.audits.build import build_audit, default_key_path

    key = key or default_key_path(out)
    database = caught_up(db)
    strata = build_audit(database, kind, chosen_runs(database, run, tag), out, key, n, seed)
    print(f"{sum(strata.values()):,} cards in {out}: " + ", ".join(f"{name} {count}" for name, count in strata.items()))
    print(f"Give annotators that folder. Keep {key} from them.")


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
    from seerdb.datasets.files.encodings import reading_as
    from seerdb.reports.audits.build import default_key_path
    from seerdb.reports.audits.sheets import check_sheet, find_sheet, load_audit

    key, given = key or default_key_path(folder), {"A": sheet_a, "B": sheet_b}
    if check is not None and check.upper() not in given:
        raise unknown("sheet", check, given)
    for annotator, sheet in given.items():
        if check and sheet and annotator != check.upper():
            raise InputError(f"--check {check} would not read {sheet}. To check that, give --check {annotator}.")
    with reading_as(encoding):
        sheets = []
        for annotator in check.upper() if check else given:
            sheets.append(given[annotator] or find_sheet(folder, annotator))
            say(f"Sheet {annotator}: {sheets[-1]}")
        say(f"Key: {key}")
        if check:
            print(f"{sheets[0]}: all {check_sheet(key, sheets[0]):,} cards have valid labels. Nothing was stored.")
            return
        database = Database(db)
        name, cards = load_audit(database, key, sheets, name, replace, allow_identical)
    agreement = database.query(
        "SELECT dataset, question, agreement, kappa, cannot_tell FROM audit_agreement WHERE audit = ? ORDER BY ALL",
        [name],
    )
    print(render([Table.of("audit", f"Audit '{name}': {cards:,} cards loaded", agreement)], "table"), end="")


def release(
    path: Annotated[Path, typer.Argument(help="A bundle or a repository.")],
    allow: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Files to pass over; may be repeated.")
    ] = None,
    db: DbOption = None,
) -> None:
    """Fail if a bundle, or a repository's Git-visible files, hold anything that must not be published."""
    from seerdb.reports.audits.release import audit_release

    checked, findings = audit_release(path, allow or [])
    if findings:
        listed = "".join(f"\n  {printable(name)}: {finding}" for name, finding in findings)
        raise SeerdbError(f"{path} is not fit to publish:{listed}")
    print(f"{path}: nothing found in {checked:,} files.")


COMMANDS: Commands = {"build": build, "load": load, "release": release}
