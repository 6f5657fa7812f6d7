"""Reading a run's stored replies again. It needs neither the model nor the images."""

import logging
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from copy import copy
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from seerdb.api.arguments import Names, Tags
from seerdb.api.base import Subject, chosen_runs
from seerdb.core.errors import InputError, SeerdbError
from seerdb.core.extensions import loadable_reference
from seerdb.core.plans import Run
from seerdb.store.database import Database
from seerdb.store.flush import flush
from seerdb.store.results import reading_table, replace_readings, stored_replies
from seerdb.store.runs import claimed, get_run, unfinished_samples

if TYPE_CHECKING:
    from seerdb.methods.base import Regrades

log = logging.getLogger("seerdb")

_WORTH_A_PROCESS = 20_000  # replies


class Regrading(Subject):
    def regrade(self, run: Names = (), grader: Any = None, *, tags: Tags = (), processes: int = 1) -> list[str]:
        """Grade stored replies again with no model, as `seerdb regrade` does.

        Args:
            run: Question-answering runs, by name or glob.
            grader: "standard", "exact", "module:function", or a function that can be imported. Default: the run's
                own, but "standard" for "exact".
            tags: Only runs with these tags.
            processes: The most processes for a large run. With more than one, a script needs
                `if __name__ == "__main__":` around its work.

        Returns:
            The names of the runs.

        Example:
            db.regrade("first", "standard")
        """
        names = chosen_runs(self._database, run, tags)
        for name in names:
            _refuse_if_ungraded(get_run(self._database, name))  # before any other is changed
        reference = loadable_reference("grader", grader) if callable(grader) else grader
        problems = []
        for name in names:
            problems += _regrade(self._database, name, reference, processes)
        if problems:
            raise SeerdbError("\n".join(problems))
        return names


def _regrade(database: Database, name: str, grader: str | None, processes: int) -> list[str]:
    from seerdb.engine.loop import resume_command
    from seerdb.engine.task_scores import grade_by_task
    from seerdb.grading.graders import STANDARD
    from seerdb.logs.grading import logged_replies, readings
    from seerdb.runs.regrading import with_grader

    with claimed(database, name):
        flush(database)
        with database.open_to_read():
            method, run = with_grader(database, get_run(database, name), grader)
            samples, stored = unfinished_samples(database, run, everything=True), stored_replies(database, run)
        is_ours = run.settings["grader"] == STANDARD  # a user's grader may hold a model, or state
        shares = max(1, min(processes, stored.num_rows // _WORTH_A_PROCESS)) if is_ours else 1
        if "loaded" in run.provenance:  # its tool asked in its own way
            rows = reading_table(list(readings(run.settings["grader"], logged_replies(database, run))))
        else:
            rows = _read_in_shares(method, samples, stored, shares)
        open_samples = replace_readings(database, run, rows)
        problems = grade_by_task(database, run, again=True)
    log.info(f"Run '{name}': graded {stored.num_rows:,} replies with '{run.settings['grader']}'.")
    if open_samples:
        command = resume_command(database, name)
        log.info(f"{open_samples:,} samples wait for a model or for its cached replies. To go on: {command}")
    return problems


def _read_in_shares(method: "Regrades", samples: pa.Table, stored: pa.Table, shares: int) -> pa.Table:
    from seerdb.runs.regrading import read_again

    if shares == 1:
        return read_again(method, samples, stored)

    def share(table: pa.Table, number: int) -> pa.Table:
        return table.filter(table["position"].to_numpy() % shares == number)

    with ProcessPoolExecutor(shares - 1, multiprocessing.get_context("spawn"), _end_with_parent) as pool:
        others = [pool.submit(read_again, method, share(samples, n), share(stored, n)) for n in range(1, shares)]
        own = read_again(copy(method), share(samples, 0), share(stored, 0))  # the original is being pickled meanwhile
        return pa.concat_tables([own, *(other.result() for other in others)])


def _end_with_parent() -> None:
    def watch(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()


def _refuse_if_ungraded(run: Run) -> None:
    from seerdb.methods.base import Regrades
    from seerdb.methods.registry import METHODS

    entry = METHODS.get(run.method_reference)
    if not entry or not issubclass(entry.kind, Regrades):
        raise InputError(f"Run '{run.name}' is of method '{run.method}', which has no grader to change.")
