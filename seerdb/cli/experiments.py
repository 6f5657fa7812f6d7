"""`seerdb run EXPERIMENT.yaml`."""

from pathlib import Path

from seerdb.api.experiments import prepare, run_all
from seerdb.cli.common import say
from seerdb.core.errors import InputError, SeerdbError
from seerdb.core.paths import file_name
from seerdb.engine.models import ModelLoader
from seerdb.experiments.experiment import Experiment
from seerdb.reports.base import report_of, writes_result_files
from seerdb.reports.folder import write_text
from seerdb.reports.render.formats import render
from seerdb.reports.tables import catalog
from seerdb.runs.spec import RunSpec
from seerdb.store.database import Database


def run_experiment(
    database: Database,
    experiment: Experiment,
    path: Path,
    loader: ModelLoader,
    output: Path | None,
    recompute: bool,
    allow_upgrade: bool,
) -> None:
    output = output or experiment.results_dir
    if output and not any(_has_result_file(spec) for spec in experiment.runs):
        raise InputError(f"--output writes the results of qa runs, and {path} has none. Use `seerdb report --out`.")
    specs = prepare(database, experiment, recompute, allow_upgrade, loader.workers_dtype)
    several = sum(_has_result_file(spec) for spec in specs) > 1
    problems, stored = [], []
    for spec, outcome in run_all(database, specs, loader, experiment.quiet):
        say(f"Run '{outcome.run}': computed {outcome.computed:,} requests.")
        problems += [f"{outcome.run}: {problem}" for problem in outcome.problems]
        stored += [outcome.run] * outcome.is_stored
        if output and _has_result_file(spec) and outcome.is_stored:
            write_result(database, spec, outcome.run, output, several, experiment.save_predictions)
    if len(stored) < len(specs):
        raise SeerdbError("\n".join(problems))
    with catalog.reporting(database, stored) as context:
        tables = catalog.main_tables(context)
        leaderboard = catalog.named_tables(context, "leaderboard") if experiment.save_leaderboard else None
    print(render(tables, "table"), end="")
    if output and leaderboard:
        folder = output.parent if output.suffix == ".json" else output
        say(f"Wrote {write_text(folder / 'leaderboard.html', render(leaderboard, 'html'))}")
    if problems:
        raise SeerdbError("\n".join(problems))


def _has_result_file(spec: RunSpec) -> bool:
    return writes_result_files(report_of(spec.method))


def write_result(
    database: Database, spec: RunSpec, run: str, output: Path, one_of_several: bool = False, with_samples: bool = True
) -> None:
    name = file_name(run)
    if output.suffix != ".json":
        output = output / f"{name}.json"
    elif one_of_several:
        output = output.with_name(f"{output.stem}-{name}.json")
    say(f"Wrote {write_text(output, report_of(spec.method).result_file(database, run, with_samples))}")
