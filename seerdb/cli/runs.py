"""`seerdb run`, `resume`, `regrade` and `status`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seerdb.cli.common import (
    DbOption,
    DisplayNameOption,
    NewTagOption,
    NoteOption,
    SetOption,
    TagOption,
    caught_up,
    chosen_runs,
    say,
)
from seerdb.core.errors import InputError, SeerdbError
from seerdb.core.machine import usable_cores
from seerdb.core.tags import assigned, parse_tags
from seerdb.engine.models import ModelLoader, model_loader
from seerdb.reports.render.formats import render
from seerdb.reports.render.table import Table, printable
from seerdb.store import runs
from seerdb.store.database import Database
from seerdb.store.runs import choose_one, choose_runs

if TYPE_CHECKING:
    from seerdb.runs.spec import RunSpec

Limit = Annotated[int | None, typer.Option(min=1, help="Use the dataset's first samples. It can be raised later.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Count what is cached and what would be computed.")]
Recompute = Annotated[bool, typer.Option("--recompute", help="Ask the model afresh. Other runs keep their answers.")]
AllowUpgrade = Annotated[
    bool, typer.Option("--allow-upgrade", help="Go on with the stored answers, though the libraries have changed.")
]
Workers = Annotated[int | None, typer.Option(min=1, help="Start this many local workers, one per GPU.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use the workers of this Dask scheduler.")]


def run(
    method: Annotated[
        str, typer.Argument(help="seer, recap, qa, your own module:Class, or an experiment's .yaml file.")
    ],
    dataset: Annotated[str | None, typer.Option(help="An imported dataset.")] = None,
    model: Annotated[
        str | None, typer.Option(help="A Hugging Face id, a folder, openrouter:SLUG, openai:NAME or module:Class.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The run's name. Default: made from the command.")] = None,
    limit: Limit = None,
    grounder: Annotated[
        str | None, typer.Option(help="Who finds SEER's boxes: self, annotated, a model or an object detector.")
    ] = None,
    assignments: SetOption = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    output: Annotated[Path | None, typer.Option(help="A folder or .json file for the results of qa runs.")] = None,
    recompute: Recompute = False,
    allow_upgrade: AllowUpgrade = False,
    dry_run: DryRun = False,
    tag: NewTagOption = None,
    note: NoteOption = None,
    display_name: DisplayNameOption = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show progress, even where an experiment file turns it off.")
    ] = False,
    db: DbOption = None,
) -> None:
    """Run a method, or an experiment file. The same command again resumes."""
    from seerdb.api.experiments import prepare
    from seerdb.cli import experiments
    from seerdb.experiments.reading import read_experiment
    from seerdb.methods.registry import find_method
    from seerdb.reports.base import report_of, writes_result_files
    from seerdb.runs.reuse import ask_afresh
    from seerdb.runs.spec import RunSpec

    database, tags = Database(db), parse_tags(tag or [])
    if method.lower().endswith((".yaml", ".yml")):
        if dataset or model or name or limit or grounder or assignments:
            raise InputError("An experiment takes its datasets, models and settings from its file. Put them there.")
        if display_name is not None:
            raise InputError("An experiment's runs take their display names from its file. Put `display_name` there.")
        experiment = read_experiment(Path(method))
        experiment.quiet &= not verbose
        for spec in experiment.runs:
            spec.tags, spec.note = tags, note
        with model_loader(workers, scheduler, experiment.runs) as loader:
            if dry_run:
                for spec in prepare(database, experiment, recompute, allow_upgrade, loader.workers_dtype):
                    _print_forecast(database, spec, loader)
            else:
                experiments.run_experiment(database, experiment, Path(method), loader, output, recompute, allow_upgrade)
        return
    find_method(method)
    if dataset is None or model is None:
        raise InputError(f"`seerdb run {method}` needs --dataset and --model.")
    if output and not writes_result_files(report_of(method)):
        raise InputError("--output writes the results of qa runs. For the others, use `seerdb report --out`.")
    settings = assigned("--set", [*(assignments or []), *([f"grounder={grounder}"] if grounder else [])])
    spec = RunSpec(method, dataset, model, name, limit, settings, allow_upgrade=allow_upgrade)
    spec.tags, spec.note, spec.display_name = tags, note, display_name
    if recompute:
        ask_afresh(database, [spec])
    if dry_run:
        with model_loader(workers, scheduler, [spec]) as loader:
            _print_forecast(database, spec, loader)
    else:
        carry_out(database, spec, workers, scheduler, output)


def resume(
    run: Annotated[str, typer.Argument(help="The run's name, or a glob that matches one run.")],
    limit: Limit = None,
    assignments: SetOption = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    recompute: Recompute = False,
    allow_upgrade: AllowUpgrade = False,
    dry_run: DryRun = False,
    db: DbOption = None,
) -> None:
    """Go on with a run, and retry its failed requests."""
    from seerdb.runs.reuse import ask_afresh
    from seerdb.runs.setup import resume_spec

    database = Database(db)
    with database.open_to_read():  # opening the file costs more than these queries
        stored = runs.get_run(database, choose_one(database, run))
    spec = resume_spec(stored, assigned("--set", assignments), limit)
    spec.allow_upgrade = allow_upgrade
    if recompute:
        ask_afresh(database, [spec])
    if dry_run:
        with model_loader(workers, scheduler, [spec]) as loader:
            _print_forecast(database, spec, loader)
    else:
        carry_out(database, spec, workers, scheduler)


def regrade(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Question-answering runs, or globs.")
    ] = None,
    tag: TagOption = None,
    grader: Annotated[
        str | None,
        typer.Option(help="standard, exact or module:function. Default: the run's own, but standard for exact."),
    ] = None,
    db: DbOption = None,
) -> None:
    """Grade stored replies again, with no model."""
    from seerdb.api import regrading
    from seerdb.engine.loop import resume_command
    from seerdb.reports.tables.catalog import main_tables, reporting

    database = Database(db)
    names = chosen_runs(database, names, tag)
    for name in names:
        regrading.refuse_if_ungraded(runs.get_run(database, name))  # before any other is changed
    for name in names:
        done = regrading.regrade(database, name, grader, processes=min(8, usable_cores()))
        say(f"Run '{name}': graded {done.replies:,} replies with '{done.grader}'.")
        if done.open_samples:
            say(
                f"{done.open_samples:,} samples wait for a model or for its cached replies. To go on: {resume_command(database, name)}"
            )
    with reporting(database, names) as context:
        tables = main_tables(context)
    print(render(tables, "table"), end="")


def _print_forecast(database: Database, spec: "RunSpec", loader: ModelLoader) -> None:
    from seerdb.engine.dry_run import forecast

    counts = forecast(database, spec, loader.workers_dtype)
    print(f"Run '{counts.run}' on {counts.samples:,} samples (dry run)")
    print(f"  cached           {counts.cached:,} requests")
    print(f"  to compute       {counts.to_compute:,} requests")
    print(f"  image encodings  {counts.image_encodings:,}")
    if counts.undecided_samples:
        print(f"  {counts.undecided_samples:,} samples may need more, depending on these results")


def carry_out(
    database: Database,
    spec: "RunSpec",
    workers: int | None = None,
    scheduler: str | None = None,
    output: Path | None = None,
) -> str:
    """Run it and print its main table. Returns the run's name."""
    from seerdb.cli.experiments import write_result
    from seerdb.engine.loop import execute
    from seerdb.reports.tables.catalog import main_tables, reporting

    with model_loader(workers, scheduler, [spec]) as loader:
        outcome = execute(database, spec, loader)
    say(f"Run '{outcome.run}': computed {outcome.computed:,} requests.")
    if output and outcome.is_stored:
        write_result(database, spec, outcome.run, output)
    if outcome.problems:
        raise SeerdbError("\n".join(outcome.problems))
    with reporting(database, [outcome.run]) as context:
        tables = main_tables(context)
    print(render(tables, "table"), end="")
    return outcome.run


def status(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Only these, with their errors.")
    ] = None,
    tag: TagOption = None,
    db: DbOption = None,
) -> None:
    """Show how far each run is."""
    database = caught_up(db)
    chosen = choose_runs(database, names or (), tag or ())
    progress = runs.progress(database, chosen)
    print(render([Table.of("status", "Requests of each run", progress)], "table"), end="")
    for run in chosen if names or tag else []:
        for failure in runs.failures(database, run):
            whose = f" in {printable(run)}" * (len(chosen) > 1)
            print(f"{failure.requests:,} failed{whose}: {printable(failure.error)}")
