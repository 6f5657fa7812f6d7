"""What to say when a run ends, if its numbers may not be what they seem."""

import logging
from datetime import datetime

from seerdb.core.models import ModelInfo
from seerdb.core.plans import Run
from seerdb.runs.setup import Setup
from seerdb.store.database import Database, id_of
from seerdb.store.runs import earlier_answers

log = logging.getLogger("seerdb")


def warn_of_unseen_models(database: Database, setup: Setup, had_work: bool, command_began: datetime) -> None:
    """A hosted model or a user's class can change behind its name."""
    models = {"": setup.model.info} | ({} if setup.grounder is setup.model else {"grounder.": setup.grounder.info})
    unseen = {prefix: model for prefix, model in models.items() if not model.weights_are_seen}
    earlier = earlier_answers(database, setup.run.name, command_began) if unseen else []
    for prefix, model in unseen.items():
        if rows := [row for row in earlier if len(models) == 1 or row["grounds"] == bool(prefix)]:
            count, oldest = sum(row["requests"] for row in rows), min(row["oldest"] for row in rows)
            is_foreign = had_work and not all(row["own"] for row in rows)
            said = f"takes {count:,} stored answers" if is_foreign else f"keeps {count:,} answers"
            # Going on with a run is routine, so it is a warning only where a note would not be shown, as in a notebook.
            level = logging.INFO if not is_foreign and log.isEnabledFor(logging.INFO) else logging.WARNING
            log.log(
                level,
                f"Run '{setup.run.name}' {said}, the oldest from {oldest:%Y-%m-%d %H:%M} UTC. {_remedy(model, prefix)}",
            )


def _remedy(model: ModelInfo, prefix: str) -> str:
    return (
        f"seerdb cannot see the weights of '{model.name}'. If they have changed, "
        f"give the run a new --set {prefix}version=TEXT, or add --recompute."
    )


def warn_if_no_valid_pair(database: Database, run: Run) -> None:
    if "grounding" not in run.settings:
        return
    query = "SELECT problem, count(*) AS n FROM _plans WHERE run_id = ? AND valid IS NOT NULL GROUP BY ALL ORDER BY n DESC, problem"
    reasons = database.rows(query, [id_of(run.name)])
    if reasons and all(row["problem"] for row in reasons):
        log.warning(
            f"Run '{run.name}' has no valid pair of boxes, so SEER is Full on every sample. The most common reason, in "
            f"{reasons[0]['n']:,}: {reasons[0]['problem']}. Look at a sample with `seerdb show`."
        )
