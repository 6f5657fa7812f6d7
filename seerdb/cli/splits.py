"""`seerdb split`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from seerdb.cli.common import Commands, DbOption, say
from seerdb.cli.datasets import Name, Seed, print_summary
from seerdb.core.datasets import Dataset
from seerdb.core.errors import SeerdbError
from seerdb.core.paths import file_name
from seerdb.reports.render.formats import render
from seerdb.reports.render.table import Table
from seerdb.store.database import Database
from seerdb.store.datasets import check_fits, dataset_info, save_dataset

Source = Annotated[str, typer.Argument(help="The dataset to draw from.")]
Manifest = Annotated[Path | None, typer.Option(help="Also write the manifest to this file.")]
Exclude = Annotated[list[str] | None, typer.Option(help="A dataset whose images must not appear; may be repeated.")]
AllowShort = Annotated[bool, typer.Option("--allow-short", help="Keep a split that its source cannot fill.")]


def _protocol(protocol: str, description: str) -> Callable[..., None]:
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
        from seerdb.api.splits import make_split

        database = Database(db)
        split = make_split(database, protocol, dataset, name, seed, per_relation, exclude or [], allow_short)
        _store(database, split, manifest)

    command.__doc__ = description
    return command


def _conversion(protocol: str, description: str) -> Callable[..., None]:
    def command(dataset: Source, name: Name, manifest: Manifest = None, db: DbOption = None) -> None:
        from seerdb.api.splits import make_split

        database = Database(db)
        _store(database, make_split(database, protocol, dataset, name), manifest)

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
    """Divide a dataset into dev and test by image, keeping every sample."""
    from seerdb.api.splits import make_partition

    database = Database(db)
    halves = make_partition(database, dataset, name or dataset, dev_share, seed, allow_short).values()
    for half in halves:
        check_fits(database, half, may_extend=False)  # so that both are stored, or neither
    for half in halves:
        _store(database, half, manifests and manifests / f"{file_name(half.name)}.json")


def _store(database: Database, split: Dataset, manifest: Path | None = None) -> None:
    from seerdb.reports.folder import write_text

    print_summary(split, save_dataset(database, split, may_extend=False))
    if split.manifest and split.manifest["excluded"]:
        print(f"  overlap   {split.manifest['overlap_images_removed']:,} images removed")
    if split.manifest and "qualified" in split.manifest:
        print(f"  qualified {split.manifest['qualified']:,} of {split.manifest['rows']:,} rows")
    if manifest:
        write_text(manifest, json.dumps(dataset_info(database, split.name).manifest, indent=1) + "\n")
        say(f"Wrote {manifest}")


def rebuild(
    manifest: Annotated[Path, typer.Argument(help="A file that --manifest wrote.")],
    name: Name,
    source: Annotated[str | None, typer.Option(help="The source dataset, if it has another name here.")] = None,
    db: DbOption = None,
) -> None:
    """Rebuild a split exactly from its manifest and its source."""
    from seerdb.api.splits import rebuild_split

    database = Database(db)
    _store(database, rebuild_split(database, manifest, name, source))


def audit(
    dataset: Annotated[str, typer.Argument(help="The split to check.")], exclude: Exclude = None, db: DbOption = None
) -> None:
    """Check a split's invariants. Exits 1 if one that it promises is broken."""
    database = Database(db)
    for name in (dataset, *(exclude or [])):
        dataset_info(database, name)
    checks = database.query(
        """
        SELECT invariant, required, violations, passed FROM split_audit WHERE dataset = $1
        UNION ALL
        SELECT 'no image of ' || other_dataset, true, coalesce(shared_images, 0), shared_images IS NULL
        FROM (SELECT unnest($2::VARCHAR[]) AS other_dataset)
        LEFT JOIN (FROM dataset_overlap WHERE dataset = $1) USING (other_dataset)
        ORDER BY ALL
        """,
        [dataset, exclude or []],
    )
    print(render([Table.of("audit", f"Invariants of '{dataset}'", checks)], "table"), end="")
    if broken := [row["invariant"] for row in checks.to_pylist() if not row["passed"]]:
        raise SeerdbError(f"Dataset '{dataset}' breaks: {', '.join(broken)}.")


COMMANDS: Commands = {
    "complete": _protocol("complete", "Make every option a target, equally often within its family."),
    "balance": _protocol(
        "balance", "Keep --per-relation samples of each target; by default, as many as the rarest has."
    ),
    "freeze": _protocol("freeze", "Keep one sample per image, on no image of the excluded datasets."),
    "partition": partition,
    "relations": _conversion("relations", "Keep the questions that are a relation between two named things."),
    "statements": _conversion("statements", "Turn those questions into yes/no statements."),
    "rebuild": rebuild,
    "audit": audit,
}
