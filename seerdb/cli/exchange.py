"""`seerdb export`, `load-scores` and `load-bundle`."""

from pathlib import Path
from typing import Annotated

import typer

from seerdb.cli.common import (
    BesideOption,
    Commands,
    DbOption,
    EncodingOption,
    TagOption,
    caught_up,
    chosen_runs,
    say,
    write_file,
)
from seerdb.core.errors import InputError, SeerdbError, first_few
from seerdb.core.paths import file_name
from seerdb.core.tags import assigned
from seerdb.store.database import Database
from seerdb.store.runs import known_runs

Runs = Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Names or globs.", show_default=False)]


def load_scores(
    path: Annotated[Path, typer.Argument(help="A probe_scores.jsonl.")],
    name: Annotated[str, typer.Option(help="The new run's name.")],
    model: Annotated[str, typer.Option(help="The model that gave the scores; only a label.")],
    encoding: EncodingOption = None,
    db: DbOption = None,
) -> None:
    """Load RECAP scores that were computed elsewhere. No model and no images are needed."""
    from seerdb.api.probe_scores import load_scores as load
    from seerdb.datasets.files.encodings import reading_as

    database = Database(db)
    with reading_as(encoding):
        run, is_new = load(database, path, name, model)
    state = "loaded" if is_new else "already loaded; nothing changed"
    print(f"Run '{run.name}': {run.provenance['loaded']['probes']:,} probes of {run.n_samples:,} samples {state}.")
    if left_out := database.rows("SELECT no_probes FROM recap_direct WHERE run = ?", [run.name])[0]["no_probes"]:
        say(f"Note: RECAP has no probes for the relation of {left_out:,} samples; `seerdb report` lists them.")


def export_scores(
    out: Annotated[Path, typer.Option(help="A file; for several runs, a folder with one file each.")],
    names: Runs = None,
    tag: TagOption = None,
    db: DbOption = None,
) -> None:
    """Write RECAP runs as probe_scores.jsonl."""
    from seerdb.api.probe_scores import probe_score_lines
    from seerdb.reports.folder import write_text

    database = caught_up(db)
    runs = chosen_runs(database, names, tag)
    texts = {run: "".join(probe_score_lines(database, run)) for run in runs}
    if unfinished := database.rows("SELECT run FROM _completion WHERE NOT complete AND list_contains(?, run)", [runs]):
        raise SeerdbError(
            f"Nothing was written: a scores file cannot hold the unanswered samples of {first_few(row['run'] for row in unfinished)}. "
            "Resume first, or use `seerdb export bundle`."
        )
    to_folder = out.is_dir() or not out.suffix
    folders = {run: file_name(run) for run in texts}
    if len(texts) > 1 and (not to_folder or len(set(folders.values())) < len(texts)):
        raise InputError("A scores file holds one run. Give --out a folder, or export the runs one at a time.")
    for run, text in texts.items():
        say(f"Wrote {write_text(out / folders[run] / 'probe_scores.jsonl' if to_folder else out, text)}")


def export_bundle(
    out: Annotated[Path, typer.Option(help="A folder.")],
    names: Runs = None,
    tag: TagOption = None,
    db: DbOption = None,
    images: Annotated[
        bool, typer.Option("--images", help="Carry the images of the runs' datasets, for a co-author.")
    ] = False,
) -> None:
    """Write runs as Parquet with a manifest, from which their report can be rebuilt with no images or model."""
    from seerdb.reports.tables import catalog
    from seerdb.store.bundles import find_images, write_bundle
    from seerdb.store.runs import get_run

    database = caught_up(db)
    runs = chosen_runs(database, names, tag)
    found, lost = find_images(database, sorted({get_run(database, run).dataset for run in runs if images}))
    with catalog.reporting(database, sorted(runs)) as context:
        write_bundle(context.connection, runs, out, catalog.describe_tables(context), found)
        incomplete = [run for run in runs if "incomplete" in dict(context.marks.get(run, []))]
    say(f"Wrote {out}" + (f"; incomplete: {first_few(incomplete)}" if incomplete else ""))
    if found:
        megabytes = sum(file.stat().st_size for file in found.values()) / 1e6
        say(f"It carries {len(found):,} images ({megabytes:,.1f} MB), so it is for a co-author, and not for a release.")
    if lost:
        raise SeerdbError(
            f"The bundle lacks {len(lost):,} images, which are missing or have changed since their import: "
            f"{first_few(map(str, lost))}. Put them back or run `seerdb relocate`, and export again."
        )


def export_figure(
    run: Annotated[str, typer.Argument(help="The run's name.")],
    samples: Annotated[list[str], typer.Argument(metavar="SAMPLE...", help="Their ids, in the figure's order.")],
    out: Annotated[Path, typer.Option(help="A .pdf, .png or .svg.")],
    beside: BesideOption = None,
    policy: Annotated[
        list[str] | None, typer.Option(help="A policy to show; may be repeated. Default: baseline and final.")
    ] = None,
    at: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Decide RUN again, as with tau=0.4.")
    ] = None,
    width: Annotated[str | None, typer.Option(help="column or page, of a two-column paper.")] = None,
    across: Annotated[int | None, typer.Option(help="How many samples stand in a row.")] = None,
    name_as: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="A name to print.")] = None,
    db: DbOption = None,
) -> None:
    """Draw chosen samples as one figure for a paper, with their boxes, questions and answers."""
    from seerdb.reports.plots.samples import sample_figure_file
    from seerdb.reports.tables.request import samples_request

    given = {"run": run, "samples": samples, "beside": beside, "policies": policy, "width": width, "across": across}
    pairs = {"at": assigned("--at", at, "NAME=VALUE"), "names": assigned("--name-as", name_as, "OLD=NEW")}
    write_file(out, sample_figure_file(caught_up(db), samples_request(given | pairs), out.suffix.lower()[1:]))


def load_bundle(path: Annotated[Path, typer.Argument(help="A bundle's folder.")], db: DbOption = None) -> None:
    """Merge a bundle's runs into the database."""
    from seerdb.store import bundles

    database = caught_up(db)
    before = known_runs(database) if database.exists() else {}
    loaded, after = bundles.load_bundle(database, path), known_runs(database)
    for run, is_new in loaded.items():
        change = "nothing changed" if before.get(run) == after[run] else "its new tags and notes were added"
        print(f"Run '{run}': {'loaded' if is_new else f'already here; {change}'}")


EXPORT_COMMANDS: Commands = {"bundle": export_bundle, "figure": export_figure, "scores": export_scores}
