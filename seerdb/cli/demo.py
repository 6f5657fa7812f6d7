"""`seerdb demo`."""

import shlex
from typing import Annotated

import typer

from seerdb.cli.common import DbOption, say
from seerdb.cli.runs import carry_out
from seerdb.store.database import Database
from seerdb.store.datasets import save_dataset

DEMO_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
_QUERY = "SELECT sample_id, source, prediction, correct FROM decisions WHERE policy = 'seer' ORDER BY ALL"


def demo(model: Annotated[str, typer.Option(help="The model to try.")] = DEMO_MODEL, db: DbOption = None) -> None:
    """Run SEER on a few drawn shapes with a small real model."""
    from seerdb.datasets.collector import Source
    from seerdb.datasets.demo import write_shapes
    from seerdb.datasets.importing import build_dataset
    from seerdb.runs.spec import RunSpec

    database = Database(db)
    table = write_shapes(database.beside("demo"))
    dataset = build_dataset("shapes", Source("table", table), database.beside("images"))
    save_dataset(database, dataset)
    say(f"Drew {len(dataset.samples)} questions about coloured shapes in {table.parent}")
    run = carry_out(database, RunSpec("seer", "shapes", model, "demo" if model == DEMO_MODEL else None))
    where = f"--db {shlex.quote(str(database.path))}"
    print(f"\nDatabase: {database.path}\nTry:")
    print(f'  seerdb sql "{_QUERY}" {where}')
    print(f"  seerdb show {shlex.quote(run)} shapes-0 {where}")
    print(f"  seerdb view {where}")
