"""`seerdb view`."""

from typing import Annotated

import typer

from seerdb.cli.common import DbOption, caught_up, say
from seerdb.store.connections import let_go


def view(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8642, db: DbOption = None
) -> None:
    """Explore runs, tables and samples in a browser, on this machine only."""
    from seerdb.reports.explorer.app import create_server

    database = caught_up(db)
    database.query("SELECT 1")
    let_go()
    server = create_server(database, port)
    print(f"http://127.0.0.1:{server.port}/", flush=True)
    say("Ctrl-C stops the explorer.")
    server.serve_forever()
    raise KeyboardInterrupt  # the server returns only for Ctrl-C, which it swallows
