"""`seerdb label`."""

from itertools import takewhile
from typing import Annotated

import typer

from seerdb.api import SeerDB
from seerdb.cli.common import DbOption, Texts, print_text
from seerdb.core.errors import InputError
from seerdb.reports.render.table import printable


def label(
    dataset: Annotated[str, typer.Argument(help="The dataset's name.")],
    samples: Annotated[
        Texts, typer.Argument(metavar="SAMPLE... [KEY=VALUE]...", help="Ids, then labels.", show_default=False)
    ] = None,
    remove: Annotated[Texts, typer.Option(metavar="KEY", help="Take this label off; may be repeated.")] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="The samples' note. Empty text removes it.")] = None,
    exclude: Annotated[
        bool | None,
        typer.Option(
            "--exclude/--include",
            help="Leave the samples out of every table but an official score, or take that back.",
            show_default=False,
        ),
    ] = None,
    disputed: Annotated[
        bool, typer.Option("--disputed", help="List the samples on which nearly all runs agree on another answer.")
    ] = False,
    format: Annotated[str | None, typer.Option(help="Of --disputed: table, md, latex, csv, json or html.")] = None,
    db: DbOption = None,
) -> None:
    """Label or exclude samples, or list those whose gold answer is in doubt.

    `seerdb report --by label.KEY` splits a table by a label.
    """
    has_change = bool(remove) or note is not None or exclude is not None
    if disputed:
        if samples or has_change:
            raise InputError("--disputed only lists samples. Label them with a second command.")
        print_text(SeerDB(db).disputed(dataset, format=format or "table"))
        return
    if format:
        raise InputError("--format is for --disputed. Leave it out.")
    if not samples:
        raise InputError("No sample is chosen. Give their ids after the dataset, or --disputed for suggestions.")
    ids = [samples[0], *takewhile(lambda word: "=" not in word, samples[1:])]  # the first may have a '=' in it
    if len(samples) == 1 and "=" in ids[0] and not has_change:
        raise InputError(f"No sample is chosen. Give their ids before {ids[0]}.")
    count = len(SeerDB(db).label(dataset, ids, samples[len(ids) :], remove=remove or (), note=note, exclude=exclude))
    done = "Updated" if exclude is None else "Excluded" if exclude else "Included"
    print(printable(f"{done} {count:,} {'sample' if count == 1 else 'samples'} of '{dataset}'."))
