"""`seerdb import` and `relocate`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from seerdb.cli.common import DbOption, EncodingOption, SetOption, say
from seerdb.core.datasets import Dataset
from seerdb.core.errors import InputError
from seerdb.core.relations import parse_families
from seerdb.core.tags import assigned
from seerdb.store.database import Database
from seerdb.store.datasets import Saved, save_dataset

Name = Annotated[str, typer.Option(help="The new dataset's name.")]
Seed = Annotated[int, typer.Option(help="Seeds option orders and every choice of samples.")]


def _list_catalogue(wanted: bool) -> None:
    if not wanted:
        return
    from seerdb.datasets.catalogue.entries import BUILT_IN, read_entry

    for name, file in BUILT_IN.items():
        entry = read_entry(file)
        print(f"{name:<12} {entry.title}: {entry.official.samples[0]:,} samples from {entry.source.hub}")
        print(f"{'':<12} Licence: {entry.licence}")
    print(f"Their entries, to copy for your own: {file.parent}")
    raise typer.Exit


def import_dataset(
    format: Annotated[
        str,
        typer.Argument(
            help="table, gqa, vg, coco, vsr, whatsup, gsrbench, spatialsense, aro, sugarcrepe, hallusionbench, pathfinder, vpt, "
            "a benchmark from --list, your own entry's .yaml file, or module:Class."
        ),
    ],
    name: Annotated[str | None, typer.Option(help="The new dataset's name. A benchmark has its own.")] = None,
    path: Annotated[
        Path | None, typer.Argument(help="The file or folder to import. Without it, a benchmark is downloaded.")
    ] = None,
    images: Annotated[Path | None, typer.Option(help="The folder that image paths are relative to.")] = None,
    families: Annotated[str | None, typer.Option(help="Keep only these, such as left_right,vertical.")] = None,
    max_per_relation: Annotated[
        int | None, typer.Option(min=1, help="Keep a seeded choice of this many per relation.")
    ] = None,
    seed: Seed = 0,
    limit: Annotated[int | None, typer.Option(min=1, help="Keep only the first samples.")] = None,
    skip_missing: Annotated[
        bool, typer.Option("--skip-missing", help="Leave out rows with a missing or bad image.")
    ] = False,
    shuffle_options: Annotated[bool, typer.Option("--shuffle-options", help="Shuffle a table's options.")] = False,
    download: Annotated[
        bool, typer.Option("--download", help="Fetch what is missing (vsr, whatsup, gsrbench).")
    ] = False,
    mirror: Annotated[
        str | None, typer.Option(help="Download from MIRROR/HOST/PATH instead. Default: $SEERDB_MIRROR.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="OURS=THEIRS", help="Read a table's column under our name; may be repeated."),
    ] = None,
    encoding: EncodingOption = None,
    assignments: SetOption = None,
    db: DbOption = None,
    list_catalogue: Annotated[
        bool, typer.Option("--list", is_eager=True, callback=_list_catalogue, help="List the benchmarks, and exit.")
    ] = False,
) -> None:
    """Check a dataset and its images, and store it."""
    from seerdb.api.datasets import read_dataset
    from seerdb.datasets.collector import Source
    from seerdb.datasets.formats.table_columns import parse_columns
    from seerdb.datasets.importing import default_name
    from seerdb.runs.spec import take_params

    if mirror and not download:
        raise InputError("--mirror is where --download fetches from. Give both, or neither.")
    database, mirror = Database(db), mirror or os.environ.get("SEERDB_MIRROR")
    chosen = None if families is None else parse_families(families)
    source = Source(
        format, path or Path(), images, chosen, seed, max_per_relation, limit, skip_missing, shuffle_options
    )
    settings = assigned("--set", assignments)
    source.params, source.download, source.mirror = take_params(settings) | settings, download, mirror
    source.encoding, source.columns, source.has_path = encoding, parse_columns(columns or []), path is not None
    dataset = read_dataset(database, default_name(source) if name is None else name, source)
    print_summary(dataset, save_dataset(database, dataset))


def print_summary(dataset: Dataset, saved: Saved) -> None:
    summary = dataset.summary
    state = {
        "new": "stored",
        "extended": "extended",
        "unchanged": "already stored; nothing changed",
        "moved": "already stored; its images are now read from their new place",
    }[saved]
    print(f"Dataset '{dataset.name}': {state}")
    print(f"  read      {summary['read']:,} {summary['unit']} of {summary['source']}")
    hard = f", {summary['hard']:,} of them hard" if summary["hard"] else ""
    print(f"  kept      {summary['kept']:,} samples on {summary['images']:,} images{hard}")
    for reason, count in summary["left_out"].items():
        print(f"  left out  {count:,}: {reason}")
    if summary["relations"]:
        print("  relations " + ", ".join(f"{relation} {count:,}" for relation, count in summary["relations"].items()))
    if summary["source_sha256"]:
        print(f"  source    sha256 {summary['source_sha256']}")
    print(f"  content   sha256 {summary['content_sha256']}")
    for about in ("licence", "citation"):
        if text := summary.get("benchmark", {}).get(about):
            print(f"  {about:<9} {text}")
    for note in summary["notes"]:
        say(f"Note: {note}")


def relocate(
    dataset: Annotated[str, typer.Argument(help="The dataset whose images moved.")],
    images: Annotated[Path, typer.Option(help="Their new folder.")],
    db: DbOption = None,
) -> None:
    """Point a dataset at the new place of its images. No score is computed again."""
    from seerdb.api.datasets import relocate as move

    print(f"Now in {images.resolve()}: {', '.join(move(Database(db), dataset, images))}")
