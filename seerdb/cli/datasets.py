"""`seerdb import`, `relocate` and `split`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from seerdb.api import SeerDB
from seerdb.api.datasets import DatasetSummary
from seerdb.cli.common import (
    Commands,
    DbOption,
    EncodingOption,
    SetOption,
    Texts,
    print_text,
    printing_on_failure,
    say,
)
from seerdb.core.tags import assigned

Name = Annotated[str, typer.Option(help="The new dataset's name.")]
Seed = Annotated[int, typer.Option(help="Seeds option orders and every choice of samples.")]
Source = Annotated[str, typer.Argument(help="The dataset to draw from.")]
Manifest = Annotated[Path | None, typer.Option(help="Also write the manifest to this file.")]
Exclude = Annotated[Texts, typer.Option(help="A dataset whose images must not appear; may be repeated.")]
AllowShort = Annotated[bool, typer.Option("--allow-short", help="Keep a split that its source cannot fill.")]

_STATES = {
    "new": "stored",
    "extended": "extended",
    "unchanged": "already stored; nothing changed",
    "moved": "already stored; its images are now read from their new place",
}


def _list_benchmarks(wanted: bool) -> None:
    if not wanted:
        return
    benchmarks = SeerDB().benchmarks()
    for each in benchmarks.itertuples():
        print(f"{each.name:<12} {each.title}: {each.samples:,} samples from {each.source}")
        print(f"{'':<12} Licence: {each.licence}")
    print(f"Their entries, to copy for your own: {benchmarks.entry[0].parent}")
    raise typer.Exit


def import_dataset(
    format: Annotated[
        str,
        typer.Argument(
            help="table, gqa, vg, coco, vsr, whatsup, gsrbench, spatialsense, aro, sugarcrepe, hallusionbench, pathfinder, vpt, "
            "a benchmark from --list, lmms-eval:TASK, your own entry's .yaml file, or module:Class."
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
        Texts,
        typer.Option("--column", metavar="OURS=THEIRS", help="Read a table's column under our name; may be repeated."),
    ] = None,
    encoding: EncodingOption = None,
    settings: SetOption = None,
    db: DbOption = None,
    list_benchmarks: Annotated[
        bool, typer.Option("--list", is_eager=True, callback=_list_benchmarks, help="List the benchmarks, and exit.")
    ] = False,
) -> None:
    """Check a dataset and its images, and store it."""
    summary = SeerDB(db).import_dataset(
        format,
        path or "",
        name=name,
        images=images,
        families=families,
        seed=seed,
        max_per_relation=max_per_relation,
        limit=limit,
        skip_missing=skip_missing,
        shuffle_options=shuffle_options,
        download=download,
        mirror=mirror,
        encoding=encoding,
        columns=columns,
        settings=assigned("--set", settings),
    )
    _print_summary(summary)


def _print_summary(summary: DatasetSummary) -> None:
    print(f"Dataset '{summary.name}': {_STATES[summary.state]}")
    print(f"  read      {summary['read']:,} {summary['unit']} of {summary['source']}")
    hard = f", {summary['hard']:,} of them hard" if summary["hard"] else ""
    shown = " and ".join(f"{summary[kind]:,} {kind}" for kind in ("images", "videos") if summary.get(kind))
    print(f"  kept      {summary['kept']:,} samples on {shown or '0 images'}{hard}")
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
    manifest = summary.manifest or {}
    if manifest.get("excluded"):
        print(f"  overlap   {manifest['overlap_images_removed']:,} images removed")
    if "qualified" in manifest:
        print(f"  qualified {manifest['qualified']:,} of {manifest['rows']:,} rows")
    for note in summary["notes"]:
        say(f"Note: {note}")


def fields(dataset: Annotated[str, typer.Argument(help="The dataset's name.")], db: DbOption = None) -> None:
    """List a dataset's metadata fields. Those that give the answer away are withheld from methods."""
    from seerdb.reports.render.formats import render
    from seerdb.reports.render.table import Table

    listed = SeerDB(db).fields(dataset)
    table = Table("fields", "", list(listed.columns), listed.to_numpy().tolist())
    print_text(render([table], "table", fit_window=False) if table.rows else f"'{dataset}' has no metadata.\n")


def relocate(
    dataset: Annotated[str, typer.Argument(help="The dataset whose images moved.")],
    images: Annotated[Path, typer.Option(help="Their new folder.")],
    db: DbOption = None,
) -> None:
    """Point a dataset at the new place of its images. No score is computed again."""
    print(f"Now in {images.resolve()}: {', '.join(SeerDB(db).relocate(dataset, images))}")


def _drawing(protocol: str, description: str) -> Callable[..., None]:
    def command(
        dataset: Source,
        name: Name,
        seed: Seed = 0,
        per_relation: Annotated[int | None, typer.Option(min=1, help="This many samples of each target.")] = None,
        exclude: Exclude = None,
        allow_short: AllowShort = False,
        manifest: Manifest = None,
        db: DbOption = None,
    ) -> None:
        summary = SeerDB(db).split(
            protocol,
            dataset,
            name=name,
            seed=seed,
            per_relation=per_relation,
            exclude=exclude or (),
            allow_short=allow_short,
            manifest=manifest,
        )
        _print_summary(summary)

    command.__doc__ = description
    return command


def _converting(protocol: str, description: str) -> Callable[..., None]:
    def command(dataset: Source, name: Name, manifest: Manifest = None, db: DbOption = None) -> None:
        _print_summary(SeerDB(db).split(protocol, dataset, name=name, manifest=manifest))

    command.__doc__ = description
    return command


def partition(
    dataset: Annotated[str, typer.Argument(help="The dataset to divide.")],
    name: Annotated[
        str | None, typer.Option(help="The halves are NAME-dev and NAME-test. Default: the dataset's name.")
    ] = None,
    dev_share: Annotated[float, typer.Option(help="The share of the samples that dev gets, as near as may be.")] = 0.5,
    seed: Seed = 0,
    allow_short: AllowShort = False,
    manifests: Annotated[Path | None, typer.Option(help="Also write both manifests into this folder.")] = None,
    db: DbOption = None,
) -> None:
    """Divide a dataset into dev and test by image. Every sample is kept."""
    halves = SeerDB(db).split(
        "partition", dataset, name=name, dev_share=dev_share, seed=seed, allow_short=allow_short, manifests=manifests
    )
    for half in halves.values():
        _print_summary(half)


def rebuild(
    manifest: Annotated[Path, typer.Argument(help="A file that --manifest wrote.")],
    name: Name,
    source: Annotated[str | None, typer.Option(help="The source dataset, if it has another name here.")] = None,
    db: DbOption = None,
) -> None:
    """Rebuild a split exactly from its manifest and its source."""
    _print_summary(SeerDB(db).rebuild_split(manifest, name, source=source))


def audit(
    dataset: Annotated[str, typer.Argument(help="The split to check.")], exclude: Exclude = None, db: DbOption = None
) -> None:
    """Check a split's invariants. Exits 1 if one that it promises is broken."""
    with printing_on_failure():
        print_text(SeerDB(db).audit_split(dataset, exclude=exclude or (), format="table"))


SPLIT_COMMANDS: Commands = {
    "complete": _drawing("complete", "Make every option a target, equally often. That holds within each family."),
    "balance": _drawing("balance", "Keep as many samples of each target. By default, as many as the rarest has."),
    "freeze": _drawing("freeze", "Keep one sample per image. None is on an image of the excluded datasets."),
    "partition": partition,
    "relations": _converting(
        "relations", "Keep the questions that SEER can ask. Each is a relation between two named things."
    ),
    "statements": _converting("statements", "Turn those questions into yes/no statements."),
    "rebuild": rebuild,
    "audit": audit,
}
