"""`seerdb paper`."""

from pathlib import Path
from typing import Annotated

import typer

from seerdb.cli.common import DbOption, caught_up, say
from seerdb.core.errors import first_few


def paper(
    file: Annotated[Path, typer.Argument(help="A YAML file that names the tables, figures and numbers.")],
    out: Annotated[Path | None, typer.Option(help="A folder, in place of the file's `out`.")] = None,
    db: DbOption = None,
) -> None:
    """Rebuild a paper's tables, figures and numbers.tex."""
    from dataclasses import replace

    from seerdb.reports.paper import build_paper, read_paper

    wanted = read_paper(file)
    wanted = replace(wanted, folder=out or wanted.folder)
    files = build_paper(caught_up(db), wanted)
    changed = [path.name for path, has_changed in files.items() if has_changed]
    say(f"Built the paper's files in {wanted.folder}. Changed: {first_few(changed, 10) or 'none'}.")
