"""`seerdb run`, `resume`, `checkpoints`, `regrade`, `status` and `demo`."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from seerdb.api import SeerDB
from seerdb.api.experiments import DEMO_MODEL
from seerdb.cli.common import (
    DbOption,
    DisplayNameOption,
    NewTagOption,
    NoteOption,
    SetOption,
    TagOption,
    Texts,
    print_text,
    printing_on_failure,
)
from seerdb.core.errors import InputError
from seerdb.core.machine import usable_cores
from seerdb.core.tags import assigned, parse_tags

Limit = Annotated[int | None, typer.Option(min=1, help="Use the dataset's first samples. It can be raised later.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Count what is cached and what would be computed.")]
Recompute = Annotated[bool, typer.Option("--recompute", help="Ask the model afresh. Other runs keep their answers.")]
AllowUpgrade = Annotated[
    bool, typer.Option("--allow-upgrade", help="Go on with the stored answers, though the libraries have changed.")
]
Workers = Annotated[int | None, typer.Option(min=1, help="Start this many local workers, one per GPU.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use the workers of this Dask scheduler.")]

_DEMO_QUERY = "SELECT sample_id, source, prediction, correct FROM decisions WHERE policy = 'seer' ORDER BY ALL"


def run(
    method: Annotated[
        str, typer.Argument(help="seer, recap, qa, your own module:Class, or an experiment's file, such as easi.yaml.")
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
    settings: SetOption = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    output: Annotated[Path | None, typer.Option(help="A folder or .json file for the results of qa runs.")] = None,
    recompute: Recompute = False,
    allow_upgrade: AllowUpgrade = False,
    dry_run: DryRun = False,
    tags: NewTagOption = None,
    note: NoteOption = None,
    display_name: DisplayNameOption = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show progress, even where an experiment file turns it off.")
    ] = False,
    db: DbOption = None,
) -> None:
    """Run a method, or an experiment file. The same command again resumes."""
    study = SeerDB(db)
    options: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "recompute": recompute, "output": output}
    options |= {"allow_upgrade": allow_upgrade, "dry_run": dry_run, "tags": parse_tags(tags or ()), "note": note}
    if method.lower().endswith((".yaml", ".yml")):
        if dataset or name or grounder:
            raise InputError("An experiment takes its datasets, names and grounders from its file. Put them there.")
        if display_name is not None:
            raise InputError("An experiment's runs take their display names from its file. Put `display_name` there.")
        options |= {"limit": limit, "settings": assigned("--set", settings), "quiet": False if verbose else None}
        with printing_on_failure(show := partial(_print_runs, study, dry_run, experiment=method)):
            show(study.run_experiment(method, model, **options))
        return
    if grounder:
        settings = [*(settings or ()), f"grounder={grounder}"]
    options |= {"name": name, "limit": limit, "display_name": display_name, "settings": assigned("--set", settings)}
    _print_runs(study, dry_run, [study.run(method, dataset or "", model or "", **options)])


def resume(
    run: Annotated[str, typer.Argument(help="The run's name, or a glob that matches one run.")],
    limit: Limit = None,
    settings: SetOption = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    recompute: Recompute = False,
    allow_upgrade: AllowUpgrade = False,
    dry_run: DryRun = False,
    db: DbOption = None,
) -> None:
    """Go on with a run, and retry its failed requests."""
    study = SeerDB(db)
    result = study.resume(
        run,
        limit=limit,
        workers=workers,
        scheduler=scheduler,
        recompute=recompute,
        allow_upgrade=allow_upgrade,
        dry_run=dry_run,
        settings=assigned("--set", settings),
    )
    _print_runs(study, dry_run, [result])


def _print_runs(study: SeerDB, dry_run: bool, results: list[Any], experiment: str | None = None) -> None:
    """From the runs' names, or a dry run's counts."""
    if not dry_run:
        print_text(study.summary(results, experiment))
        return
    for counts in results:
        print(f"Run '{counts['run']}' on {counts['samples']:,} samples (dry run)")
        print(f"  cached           {counts['cached']:,} requests")
        print(f"  to compute       {counts['to_compute']:,} requests")
        print(f"  image encodings  {counts['image_encodings']:,}")
        if undecided := counts["undecided_samples"]:
            print(f"  {undecided:,} samples may need more, depending on these results")


def checkpoints(
    method: Annotated[str, typer.Argument(help="seer, recap, qa, or your own module:Class.")],
    folder: Annotated[Path, typer.Argument(help="The training's folder, which holds checkpoint-N.")],
    dataset: Annotated[list[str], typer.Option(help="An imported dataset; may be repeated.")],
    settings: SetOption = None,
    limit: Limit = None,
    tags: NewTagOption = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    allow_upgrade: AllowUpgrade = False,
    dry_run: DryRun = False,
    out: Annotated[Path | None, typer.Option(help="A .pdf, .png or .svg file for the curve.")] = None,
    db: DbOption = None,
) -> None:
    """Evaluate every checkpoint of a training. The same command again takes up new ones."""
    with printing_on_failure(partial(_print_checkpoints, dry_run)):
        result = SeerDB(db).checkpoints(
            method,
            folder,
            dataset,
            limit=limit,
            tags=tags or (),
            workers=workers,
            scheduler=scheduler,
            allow_upgrade=allow_upgrade,
            dry_run=dry_run,
            out=out,
            format="table",
            settings=assigned("--set", settings),
        )
    _print_checkpoints(dry_run, result)


def _print_checkpoints(dry_run: bool, result: Any) -> None:
    if not dry_run:
        print_text(result or "")
        return
    for counts in result:
        line = f"Run '{counts['run']}' (dry run): {counts['cached']:,} requests cached, {counts['to_compute']:,} to compute"
        if undecided := counts["undecided_samples"]:
            line += f", and maybe more for {undecided:,} samples"
        print(line)


def regrade(
    runs: Annotated[Texts, typer.Argument(metavar="[RUN]...", help="Question-answering runs, or globs.")] = None,
    tags: TagOption = None,
    grader: Annotated[
        str | None,
        typer.Option(help="standard, exact or module:function. Default: the run's own, but standard for exact."),
    ] = None,
    db: DbOption = None,
) -> None:
    """Grade stored replies again, with no model."""
    study = SeerDB(db)
    print_text(study.summary(study.regrade(runs or (), grader, tags=tags or (), processes=min(8, usable_cores()))))


def status(
    runs: Annotated[Texts, typer.Argument(metavar="[RUN]...", help="Only these, with their errors.")] = None,
    tags: TagOption = None,
    db: DbOption = None,
) -> None:
    """Show how far each run is."""
    print_text(SeerDB(db).status(runs or (), tags=tags or (), format="table"))


def demo(model: Annotated[str, typer.Option(help="The model to try.")] = DEMO_MODEL, db: DbOption = None) -> None:
    """Run SEER on a few drawn shapes with a small real model."""
    study = SeerDB(db)
    run = study.demo(model)
    print_text(study.summary(run))
    where = f"--db {shlex.quote(str(study.path))}"
    print(f"\nDatabase: {study.path}\nTry:")
    print(f'  seerdb sql "{_DEMO_QUERY}" {where}')
    print(f"  seerdb show {shlex.quote(run)} shapes-0 {where}")
    print(f"  seerdb view {where}")
