"""`seerdb export`, `load-bundle`, `load-logs` and `load-scores`."""

from pathlib import Path
from typing import Annotated

import typer

from seerdb.api import SeerDB
from seerdb.cli.common import (
    BesideOption,
    Commands,
    DbOption,
    EncodingOption,
    RunsArgument,
    TagOption,
    Texts,
)
from seerdb.core.errors import SeerdbError
from seerdb.core.tags import assigned

_STATES = {
    "loaded": "loaded",
    "unchanged": "already here; nothing changed",
    "labelled": "already here; its new tags and notes were added",
}


def export_bundle(
    out: Annotated[Path, typer.Option(help="A folder.")],
    runs: RunsArgument = None,
    tags: TagOption = None,
    db: DbOption = None,
    images: Annotated[
        bool, typer.Option("--images", help="Carry the images of the runs' datasets, for a co-author.")
    ] = False,
) -> None:
    """Write runs as Parquet with a manifest, from which their report can be rebuilt with no images or model."""
    SeerDB(db).export_bundle(runs or (), out, tags=tags or (), images=images)


def load_bundle(
    path: Annotated[Path, typer.Argument(help="A bundle's folder.")],
    prefix: Annotated[
        str, typer.Option(help="Put this before each new run's name, and before any other name that is taken here.")
    ] = "",
    db: DbOption = None,
) -> None:
    """Merge a bundle's runs into the database. Datasets are matched by content, and nothing is stored twice."""
    for run, state in SeerDB(db).load_bundle(path, prefix=prefix).items():
        print(f"Run '{run}': {_STATES[state]}")


def load_logs(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files, or folders to search.")],
    name: Annotated[
        str | None, typer.Option(help="The run's name, for one log. Default: TOOL-MODEL-BENCHMARK.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model's name, in place of the log's; only a label.")] = None,
    dataset: Annotated[
        str | None, typer.Option(help="The stored dataset to match samples to. Default: the one that has most of them.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="Which of the tool's metrics or scorers is `logged`. Default: its overall one.")
    ] = None,
    db: DbOption = None,
) -> None:
    """Make runs of the logs of VLMEvalKit, lmms-eval and Inspect. No model and no images are needed."""
    logs = SeerDB(db).load_logs(paths, name=name, model=model, dataset=dataset, metric=metric)
    if failed := sum(each["state"] == "failed" for each in logs):
        raise SeerdbError(f"{failed:,} of {len(logs):,} logs did not load, for the reasons above. The others did.")


def export_scores(
    out: Annotated[Path, typer.Option(help="A file; for several runs, a folder with one file each.")],
    runs: RunsArgument = None,
    tags: TagOption = None,
    db: DbOption = None,
) -> None:
    """Write RECAP runs as probe_scores.jsonl."""
    SeerDB(db).export_scores(runs or (), out, tags=tags or ())


def load_scores(
    path: Annotated[Path, typer.Argument(help="A probe_scores.jsonl.")],
    name: Annotated[str, typer.Option(help="The new run's name.")],
    model: Annotated[str, typer.Option(help="The model that gave the scores; only a label.")],
    encoding: EncodingOption = None,
    db: DbOption = None,
) -> None:
    """Load RECAP scores that were computed elsewhere. No model and no images are needed."""
    loaded = SeerDB(db).load_scores(path, name, model, encoding=encoding)
    state = "loaded" if loaded["is_new"] else "already loaded; nothing changed"
    print(f"Run '{loaded['run']}': {loaded['probes']:,} probes of {loaded['samples']:,} samples {state}.")


def export_figure(
    run: Annotated[str, typer.Argument(help="The run's name.")],
    samples: Annotated[list[str], typer.Argument(metavar="SAMPLE...", help="Their ids, in the figure's order.")],
    out: Annotated[Path, typer.Option(help="A .pdf, .png or .svg.")],
    beside: BesideOption = None,
    policies: Annotated[
        Texts, typer.Option("--policy", help="A policy to show; may be repeated. Default: baseline and final.")
    ] = None,
    at: Annotated[Texts, typer.Option(metavar="NAME=VALUE", help="Decide RUN again, as with tau=0.4.")] = None,
    width: Annotated[str | None, typer.Option(help="column or page, of a two-column paper.")] = None,
    across: Annotated[int | None, typer.Option(help="How many samples stand in a row.")] = None,
    names: Annotated[Texts, typer.Option("--name-as", metavar="OLD=NEW", help="A name to print.")] = None,
    db: DbOption = None,
) -> None:
    """Draw chosen samples as one figure for a paper, with their boxes, questions and answers."""
    pairs = {"at": assigned("--at", at, "NAME=VALUE"), "names": assigned("--name-as", names, "OLD=NEW")}
    SeerDB(db).export_figure(run, samples, out, beside=beside, policies=policies, width=width, across=across, **pairs)


EXPORT_COMMANDS: Commands = {"bundle": export_bundle, "figure": export_figure, "scores": export_scores}
