"""What to say of a run, if its numbers may not be what they seem."""

import logging

from seerdb.core.errors import one_per_line
from seerdb.core.extensions import blamed
from seerdb.runs.setup import Setup
from seerdb.store.database import Database

log = logging.getLogger("seerdb")


def warn_of_upgrade(setup: Setup) -> None:
    upgrades = setup.run.provenance.get("upgrades")
    if upgrades and setup.stored and upgrades != setup.stored.provenance.get("upgrades"):
        log.warning(
            f"Run '{setup.run.name}' keeps its stored answers, and goes on under other libraries:"
            + one_per_line(upgrades[-1]["changes"])
        )


def warn_as_the_method_does(database: Database, setup: Setup) -> None:
    with blamed(setup.label, "while reviewing the run"):
        for warning in setup.method.review(database, setup.run) or ():
            log.warning(warning)
