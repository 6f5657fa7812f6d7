"""`seerdb checkpoints`."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seerdb.cli.common import FIGURE_SUFFIXES, DbOption, NewTagOption, SetOption, say, write_file
from seerdb.cli.runs import AllowUpgrade, DryRun, Limit, Scheduler, Workers
from seerdb.core.errors import InputError, SeerdbError, first_few
from seerdb.core.tags import assigned, parse_tags
from seerdb.engine.models import ModelLoader, model_loader
from seerdb.reports.render.formats import render
from seerdb.store.database import Database

if TYPE_CHECKING:
    from seerdb.runs.spec import RunSpec

Problems = dict[str, list[str]]  # by message: the checkpoints that have it


def checkpoints(
    method: Annotated[str, typer.Argument(help="seer, recap, qa, or your own module:Class.")],
    folder: Annotated[Path, typer.Argument(help="The training's folder, which holds checkpoint-N.")],
    dataset: Annotated[list[str], typer.Option(help="An imported dataset; may be repeated.")],
    assignments: SetOption = None,
    limit: Limit = None,
    tag: NewTagOption = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    allow_upgrade: AllowUpgrade = False,
    dry_run: DryRun = False,
    out: Annotated[Path | None, typer.Option(help="A .pdf, .png or .svg file for the curve.")] = None,
    db: DbOption = None,
) -> None:
    """Evaluate every checkpoint of a training. The same command again takes up new ones."""
    from seerdb.experiments.checkpoints import checkpoint_runs, runs_of_curve
    from seerdb.runs.spec import RunSpec

    if out and (out.suffix.lower() not in FIGURE_SUFFIXES or out.is_dir()):
        raise InputError(f"--out {out} is no figure's file. Give a name that ends in .pdf, .png or .svg.")
    database, training, problems = Database(db), folder.expanduser().resolve(), Problems()
    command = RunSpec(method, "", "", None, limit, assigned("--set", assignments), allow_upgrade=allow_upgrade)
    command.tags = parse_tags(tag or [])
    specs = checkpoint_runs(database, training, command, dataset)
    with model_loader(workers, scheduler) as loader:
        evaluated = list(_each(database, specs, loader, _forecast if dry_run else _evaluate, problems))
    if evaluated:
        _show_curve(database, runs_of_curve(database, training, evaluated), out)
    if problems:
        lines = (f"{first_few(dict.fromkeys(names), 8)}: {problem}" for problem, names in problems.items())
        raise SeerdbError("\n".join(lines))


Work = Callable[
    [Database, "RunSpec", ModelLoader], tuple[str | None, list[str]]
]  # gives a stored run, and its problems


def _each(
    database: Database, specs: Sequence["RunSpec"], loader: ModelLoader, work: Work, problems: Problems
) -> Iterator[str]:
    """One checkpoint's fault does not stop the others."""
    for spec in specs:
        checkpoint = Path(spec.model)
        if not checkpoint.is_dir():
            say(f"Warning: {checkpoint.name} was deleted before its turn.")
            continue
        try:
            run, own = work(database, spec, loader)
        except SeerdbError as error:
            run, own = None, [str(error)]
            say(f"Warning: {checkpoint.name} is left out on '{spec.dataset}'; the cause follows at the end.")
        for problem in own:
            problems.setdefault(problem, []).append(checkpoint.name)
        yield from filter(None, [run])


def _evaluate(database: Database, spec: "RunSpec", loader: ModelLoader) -> tuple[str | None, list[str]]:
    from seerdb.engine.loop import execute

    outcome = execute(database, spec, loader)
    say(f"Run '{outcome.run}': computed {outcome.computed:,} requests.")
    return outcome.run if outcome.is_stored else None, outcome.problems


def _forecast(database: Database, spec: "RunSpec", loader: ModelLoader) -> tuple[None, list[str]]:
    from seerdb.engine.dry_run import forecast

    counts = forecast(database, spec, loader.workers_dtype)
    more = f", and maybe more for {counts.undecided_samples:,} samples" if counts.undecided_samples else ""
    print(f"Run '{counts.run}' (dry run): {counts.cached:,} requests cached, {counts.to_compute:,} to compute{more}")
    return None, []


def _show_curve(database: Database, runs: Sequence[str], out: Path | None) -> None:
    from seerdb.reports.tables import catalog, curve

    with catalog.reporting(database, runs) as context:
        print(render([context.build(curve.TABLE)], "table"), end="")
        if out:
            from seerdb.reports.plots.catalog import figure_file

            write_file(out, figure_file(context, curve.TABLE.name, out.suffix.lower()[1:]))
