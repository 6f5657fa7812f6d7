"""Warning of the join that silently repeats rows: a sample's id is unique only within its dataset."""

import logging
import re

from seerdb.store.sql import Connection

log = logging.getLogger("seerdb")

_SHARED_ID = "SELECT sample_id FROM _samples GROUP BY sample_id HAVING count(*) > 1 LIMIT 1"


def warn_of_loose_join(connection: Connection, sql: str) -> None:
    def has(pattern: str) -> bool:
        return bool(re.search(pattern, sql, re.IGNORECASE))

    reads_both = has(r"(from|join|,)\s+samples\b") and has(
        r"\b(decisions|boxes|risks|steps|step_answers|option_scores|probes)\b"
    )
    names_dataset = has(r"using\s*\([^)]*\bdataset\b|\bdataset\s*(=|in\b)|=\s*(\w+\.)?dataset\b|\bnatural\b.*\bruns\b")
    if reads_both and not names_dataset and connection.execute(_SHARED_ID).fetchall():
        log.warning(
            "Several datasets here have the same sample ids, so joining `samples` without `dataset` repeats rows. "
            "`run_samples` has one row per run and sample, and needs no join."
        )
