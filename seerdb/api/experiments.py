"""Work of several steps: an experiment file, the checkpoints of a training, and the demo."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seerdb.api.arguments import Names, PathLike, Tags, listed
from seerdb.api.base import FIGURE_SUFFIXES, FailedWithResult, checked_format, frame_or_text, write_file, write_tables
from seerdb.api.datasets import Datasets, DatasetSummary, import_source
from seerdb.api.runs import (
    Runs,
    counted,
    has_result_file,
    merged_settings,
    reference_and_instance,
    tell_computed,
    write_result,
)
from seerdb.api.splits import Splits
from seerdb.core.datasets import content_sha256
from seerdb.core.errors import InputError, SeerdbError, first_few
from seerdb.core.tags import checked_tags
from seerdb.datasets.collector import Source
from seerdb.datasets.splits import SPLIT_OPTIONS
from seerdb.experiments.experiment import DatasetEntry, Experiment, Given
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info, is_stored, save_dataset

if TYPE_CHECKING:
    from seerdb.engine.loop import Outcome
    from seerdb.engine.models import ModelLoader
    from seerdb.runs.spec import RunSpec

log = logging.getLogger("seerdb")

DEMO_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


class Experiments(Datasets, Splits, Runs):
    def run_experiment(
        self,
        file: PathLike,
        model: PathLike | Any = None,
        *,
        limit: int | None = None,
        settings: Mapping[str, Any] | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        quiet: bool | None = None,
        recompute: bool = False,
        allow_upgrade: bool = False,
        dry_run: bool = False,
        output: PathLike | None = None,
        tags: Tags = (),
        note: str | None = None,
    ) -> list[Any]:
        """Import an experiment's datasets and run its grid, as `seerdb run FILE.yaml` does. The same call again resumes.

        Args:
            file: A YAML file of datasets, models and runs, or one of Visual Reasoning Bench's. "easi.yaml" comes with seerdb.
            model: For a file that names none: any model that `run` takes.
            limit: Use each dataset's first samples.
            settings: Settings for every run, which go before the file's.
            workers: Start this many local workers, one per GPU.
            scheduler: Use the workers of the Dask scheduler at this address.
            quiet: Show no progress. Default: as the file says.
            recompute: Ask the models afresh. Other runs keep their answers.
            allow_upgrade: Go on with the stored answers, though the libraries have changed.
            dry_run: Store the datasets, and only count what is cached and what would be computed.
            output: A folder or .json file for the results of qa runs.
            tags: Tags to give every run.
            note: A note to give every run.

        Returns:
            The runs' names. For a dry run, the counts of each, as `run` gives them.

        Raises:
            SeerdbError: If requests fail, once every run has had its turn.

        Example:
            runs = db.run_experiment("study.yaml", tags={"phase": "pilot"})
        """
        from seerdb.engine.models import model_loader
        from seerdb.experiments.experiment_file import read_experiment

        if dry_run and output:
            raise InputError("`output` has no effect with `dry_run`. Leave one of them out.")
        given_tags = checked_tags(tags)
        settings = dict(settings or {})
        reference, instance = (None, None) if model is None else reference_and_instance(model, settings)
        experiment = read_experiment(Path(file), Given(reference, limit, settings))
        if quiet is not None:
            experiment.quiet = quiet
        if output:
            experiment.results_dir = Path(output)
        if experiment.results_dir and not any(map(has_result_file, experiment.runs)):
            raise InputError(f"--output writes the results of qa runs, and {file} has none. Use `seerdb report --out`.")
        for spec in experiment.runs:
            spec.tags, spec.note, spec.allow_upgrade, spec.instance = given_tags, note, allow_upgrade, instance
        with model_loader(workers, scheduler, experiment.runs) as loader:
            stored_as = self._store_datasets(experiment)
            specs = [replace(spec, dataset=stored_as[spec.dataset]) for spec in experiment.runs]
            specs = _named_and_checked(self._database, specs, loader, recompute)
            if dry_run:
                return [counted(self._database, spec, loader) for spec in specs]
            with _resumed_whole():
                return _run_grid(self._database, experiment, specs, loader)

    def checkpoints(
        self,
        method: str,
        folder: PathLike,
        dataset: Names,
        *,
        limit: int | None = None,
        tags: Tags = (),
        workers: int | None = None,
        scheduler: str | None = None,
        quiet: bool = False,
        allow_upgrade: bool = False,
        dry_run: bool = False,
        out: PathLike | None = None,
        format: str | None = None,
        settings: Mapping[str, Any] | None = None,
        **more_settings: Any,
    ) -> Any:
        """Evaluate every checkpoint of a training, as `seerdb checkpoints` does. The same call again takes up new ones.

        Args:
            method: "seer", "recap", "qa" or "module:Class".
            folder: The training's folder, which holds checkpoint-N.
            dataset: An imported dataset, or several.
            limit: Use each dataset's first samples.
            tags: Tags to give every run, beside `training` and `step`.
            workers: Start this many local workers, one per GPU.
            scheduler: Use the workers of the Dask scheduler at this address.
            quiet: Show no progress.
            allow_upgrade: Go on with the stored answers, though the libraries have changed.
            dry_run: Only count what is cached and what would be computed.
            out: A .pdf, .png or .svg file for the curve.
            format: Return text in this format, such as "table", and not a DataFrame.
            settings: Settings of the method or the model, for names that are no keyword.
            **more_settings: Settings of the method or the model.

        Returns:
            The table `curve`, with each step's accuracy, or None if no checkpoint is ready. For a dry run, the counts
            of each run, as `run` gives them.

        Raises:
            SeerdbError: If a checkpoint fails, once the others have had their turn. The error's `result` has theirs.

        Example:
            db.checkpoints("qa", "outputs/my-training", "cvbench", out="curve.pdf")
        """
        from seerdb.engine.models import model_loader
        from seerdb.experiments.checkpoints import checkpoint_runs
        from seerdb.runs.spec import RunSpec

        figure = Path(out) if out else None
        if figure and (figure.suffix.lower() not in FIGURE_SUFFIXES or figure.is_dir()):
            raise InputError(f"--out {figure} is no figure's file. Give a name that ends in .pdf, .png or .svg.")
        if dry_run and figure:
            raise InputError("`out` has no effect with `dry_run`. Leave one of them out.")
        checked_format(format)
        training = Path(folder).expanduser().resolve()
        each = RunSpec(method, "", "", limit=limit, settings=merged_settings(settings, more_settings))
        each.tags, each.allow_upgrade = checked_tags(tags), allow_upgrade
        specs = checkpoint_runs(self._database, training, each, listed(dataset))
        with model_loader(workers, scheduler) as loader, _resumed_whole():
            done, problems = _run_checkpoints(self._database, specs, loader, quiet, dry_run)
        result = done if dry_run else _curve(self._database, training, done, figure, format)
        if problems:
            raise FailedWithResult("\n".join(problems), result)
        return result

    def demo(self, model: PathLike | Any = DEMO_MODEL, *, quiet: bool = False) -> str:
        """Draw a few coloured shapes, import them as "shapes" and run SEER on them, as `seerdb demo` does.

        Args:
            model: The model to try. The default is a small real one, which is downloaded once.
            quiet: Show no progress.

        Returns:
            The run's name, which is "demo" for the default model.

        Example:
            print(db.show(db.demo(), "shapes-0"))
        """
        from seerdb.datasets.demo import write_shapes

        table = write_shapes(self._database.beside("demo"))
        summary = self.import_dataset("table", table, name="shapes")
        log.info(f"Drew {summary['kept']} questions about coloured shapes in {table.parent}")
        return self.run("seer", "shapes", model, name="demo" if model == DEMO_MODEL else None, quiet=quiet)

    def _store_datasets(self, experiment: Experiment) -> dict[str, str]:
        """By the file's name for each dataset, the name under which it is stored."""
        from seerdb.datasets.catalogue.entries import BUILT_IN

        names = {}
        for entry, source in experiment.datasets:
            if source and experiment.names_by_content:
                summary = _import_by_content(self._database, entry.name, source)
            elif source:
                summary = import_source(self._database, entry.name, source)
            elif entry.split:
                summary = self._split_of(entry, entry.split)
            elif entry.name in BUILT_IN and not is_stored(self._database, entry.name):
                summary = self.import_dataset(entry.name)
            else:
                names[entry.name] = dataset_info(self._database, entry.name).name
                continue
            names[entry.name] = summary.name
            log.info(f"Dataset '{summary.name}': {summary['kept']:,} samples ({summary.state})")
        return names

    def _split_of(self, entry: DatasetEntry, protocol: str) -> DatasetSummary:
        if protocol == "rebuild":
            return self.rebuild_split(str(entry.manifest), entry.name, source=entry.source)
        options = entry.model_dump(include=SPLIT_OPTIONS[protocol])
        return self.split(protocol, str(entry.source), name=entry.name, **options)


@contextmanager
def _resumed_whole() -> Iterator[None]:
    """A stopped run names `seerdb resume`, which would leave out the runs after it."""
    try:
        yield
    except KeyboardInterrupt as stop:
        stop.args = ("Stopped; finished work is saved. To go on, run the same command again.",)
        raise


def _import_by_content(database: Database, name: str, source: Source) -> DatasetSummary:
    """Under a name with a digest of its samples, which no other samples hold."""
    from seerdb.datasets.importing import build_dataset

    dataset = build_dataset(name, source, database.beside("images"))
    dataset.name = f"{name}-{content_sha256(dataset.samples)[:6]}"
    return DatasetSummary(dataset, save_dataset(database, dataset))


def _named_and_checked(
    database: Database, specs: list["RunSpec"], loader: "ModelLoader", recompute: bool
) -> list["RunSpec"]:
    """Before any is run, each is checked against its dataset, its model and any stored run of its name."""
    from seerdb.engine.sweeps import check_runs
    from seerdb.runs.naming import run_name
    from seerdb.runs.reuse import ask_afresh
    from seerdb.runs.spec import development_of

    by_name: dict[str, RunSpec] = {}
    for spec in specs:
        spec.named_by_default = spec.name is None
        spec.name = run_name(database, spec, taken={name: other.model for name, other in by_name.items()})
        if by_name.setdefault(spec.name, spec) != spec:
            raise InputError(
                f"Two entries of the experiment would both be run '{spec.name}'. Merge them into one, or give each a `name`."
            )
    if recompute:
        ask_afresh(database, by_name.values())
    planned = {*by_name, *(spec.dataset for spec in by_name.values() if not development_of(spec))}
    specs = list(by_name.values())
    for spec in specs:
        spec.awaits_development = development_of(spec) in planned
    check_runs(database, specs, loader)
    return specs


def _run_grid(database: Database, experiment: Experiment, specs: list["RunSpec"], loader: "ModelLoader") -> list[str]:
    output, has_several_results = experiment.results_dir, sum(map(has_result_file, specs)) > 1
    untuned = [spec for spec in specs if not spec.awaits_development]
    tuned = [replace(spec, awaits_development=False) for spec in specs if spec.awaits_development]
    problems, stored = [], []
    for group in (untuned, tuned):  # the settings of the second are chosen on runs of the first
        for spec, outcome in _run_by_model(database, group, loader, experiment.quiet):
            tell_computed(outcome.run, outcome.computed)
            problems += [f"{outcome.run}: {problem}" for problem in outcome.problems]
            if outcome.is_stored:
                stored.append(outcome.run)
                if output and has_result_file(spec):
                    write_result(database, spec, outcome.run, output, has_several_results, experiment.save_predictions)
    if len(stored) < len(specs):
        raise SeerdbError("\n".join(problems))
    if output and experiment.save_leaderboard:
        _write_leaderboard(database, stored, output.parent if output.suffix == ".json" else output)
    if problems:
        raise FailedWithResult("\n".join(problems), stored)
    return stored


def _run_by_model(
    database: Database, specs: list["RunSpec"], loader: "ModelLoader", quiet: bool
) -> Iterator[tuple["RunSpec", "Outcome"]]:
    """Each model loads once. One that others' runs begin with, as a borrowed grounder, does that before its own runs."""
    from seerdb.engine.loop import Outcome, execute
    from seerdb.engine.sweeps import store_copies
    from seerdb.runs.spec import other_models

    copied: list[str] = []
    first_models = [next(iter(other_models(spec).values()), None) for spec in specs]
    for model in dict.fromkeys([*filter(None, first_models), *(spec.model for spec in specs)]):
        for spec, first_model in zip(specs, first_models, strict=True):
            if first_model == model and not spec.copy_of:
                execute(database, spec, loader, quiet, first_pass_only=True)
        for spec in specs:
            if spec.model == model and spec.name in copied:
                yield spec, Outcome(spec.name, 0, [])
            elif spec.model == model:
                outcome = execute(database, spec, loader, quiet)
                copied += [] if outcome.problems else store_copies(database, outcome.run, specs)
                yield spec, outcome


def _write_leaderboard(database: Database, runs: Sequence[str], folder: Path) -> None:
    from seerdb.reports.tables import catalog

    with catalog.reporting(database, runs) as context:
        tables = catalog.named_tables(context, "leaderboard")
    write_tables(tables, "html", folder / "leaderboard.html")


def _run_checkpoints(
    database: Database, specs: Sequence["RunSpec"], loader: "ModelLoader", quiet: bool, dry_run: bool
) -> tuple[list[Any], list[str]]:
    """The stored runs, or a dry run's counts; and the problems. One checkpoint's fault does not stop the others."""
    from seerdb.engine.loop import execute

    done: list[Any] = []
    having: dict[str, list[str]] = defaultdict(list)  # by problem, its checkpoints
    for spec in specs:
        checkpoint = Path(spec.model)
        if not checkpoint.is_dir():
            log.warning(f"{checkpoint.name} was deleted before its turn.")
            continue
        try:
            if dry_run:
                done.append(counted(database, spec, loader))
                continue
            outcome = execute(database, spec, loader, quiet)
        except SeerdbError as error:
            having[str(error)].append(checkpoint.name)
            log.warning(f"{checkpoint.name} is left out on '{spec.dataset}'; the cause follows at the end.")
            continue
        tell_computed(outcome.run, outcome.computed)
        if outcome.is_stored:
            done.append(outcome.run)
        for problem in outcome.problems:
            having[problem].append(checkpoint.name)
    return done, [f"{first_few(dict.fromkeys(names), 8)}: {problem}" for problem, names in having.items()]


def _curve(database: Database, training: Path, runs: Sequence[str], figure: Path | None, format: str | None) -> Any:
    from seerdb.experiments.checkpoints import runs_of_curve
    from seerdb.reports.tables import catalog, curve

    if not runs:
        return None
    with catalog.reporting(database, runs_of_curve(database, training, runs)) as context:
        table = context.build(curve.TABLE)
        if figure:
            from seerdb.reports.plots.catalog import figure_file

            write_file(figure, figure_file(context, curve.TABLE.name, figure.suffix.lower()[1:]))
    return frame_or_text([table], format)
