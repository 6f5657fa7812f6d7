"""Which stored answers a run takes: none from before `--recompute`, and replies that ended under another limit."""

import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product

from seerdb.core.models import UNSTORED_LIMITS, request_keys
from seerdb.core.plans import Run, now
from seerdb.core.requests import Generate, Result
from seerdb.runs.naming import run_name
from seerdb.runs.setup import Setup
from seerdb.runs.spec import RunSpec
from seerdb.store.database import Database, id_of
from seerdb.store.flush import flush_if_free
from seerdb.store.results import ResultCache
from seerdb.store.runs import all_runs, answered_requests, is_interrupted

log = logging.getLogger("seerdb")

_CAP = "max_output_tokens"  # a hosted model's own limit, which is in its identity and overrides the request's


def ask_afresh(database: Database, specs: Collection[RunSpec]) -> None:
    """Give the runs of one command the same label, so that they share its fresh answers.

    Those go under keys of their own, so every other run keeps the ones that it has.
    """
    label = _label(database, [run_name(database, spec) for spec in specs])
    for spec in specs:
        spec.recompute = label


def _label(database: Database, names: Collection[str]) -> str:
    """The time, unless one of the runs was stopped while recomputing."""
    flush_if_free(database)
    for run in all_runs(database).values():
        if run.name in names and "recomputed" in run.provenance and is_interrupted(database, run):
            label = run.provenance["recomputed"]
            log.info(
                f"Run '{run.name}' was stopped while recomputing, and goes on with the answers since {label[:19]} UTC."
            )
            return label
    return new_label()


def new_label() -> str:
    return f"{now():%Y-%m-%d %H:%M:%S.%f}"


class OtherLimits:
    """A reply that ended by itself is the same under any limit that it fits, so a request takes one stored under another.

    Making it reads the file, so that is left until there are samples to plan, and done before their work begins.
    """

    def __init__(self, database: Database, setup: Setup) -> None:
        self._database, self._run = database, setup.run
        self._limits = _limits_in_use(database, setup.stored_runs)
        self._hosted: set[str] = set()  # these hold models' keys
        self._unrepeatable: set[str] = set()  # whose sampled replies do not go on as they began under another limit
        self._caps: dict[str, dict[str, int | None]] = {}  # each one's key under each cap, and that cap
        caps, labels = {None, *_settings_called(_CAP, setup.stored_runs)}, setup.run.provenance.get("answers", {})
        for role, model in setup.models.items():
            if role not in setup.run.provenance:
                continue  # the evaluated model, standing in
            key, identity = model.info.key, model.info.identity
            self._caps[key] = {}
            if _CAP in identity:
                self._hosted.add(key)
                self._caps[key] = {request_keys(identity | {_CAP: cap}, labels.get(role))[0]: cap for cap in caps}
                if identity["temperature"] or identity.get("decoding") == "model":
                    self._unrepeatable.add(key)
            self._caps[key][key] = identity.get(_CAP)

    def answers(self, requests: Iterable[Generate], cache: ResultCache) -> Iterator[tuple[str, Result]]:
        """Each request's key with the stored reply that serves it, where there is one."""
        candidates = [(request, dict(self._keys_and_limits(request))) for request in requests]
        found = cache.find({key for request, others in candidates for key in (request.key, *others)})
        for request, others in candidates:
            limit = self._caps[request.model][request.model] or request.max_tokens
            serving = [key for key, other in others.items() if key in found and _fits(found[key], other, limit)]
            if request.model in self._unrepeatable:
                # To draw again only the replies that were cut off would favour short ones.
                serving = [key for key in serving if key in self._own and not self._has_met_limit]
            if request.key in found:
                serving.insert(0, request.key)
            if len(serving) > 1:
                serving = [key for key in serving if key in self._own] or serving
            if serving:
                yield request.key, found[serving[0]]

    def _keys_and_limits(self, request: Generate) -> Iterator[tuple[str, int]]:
        for model, cap in self._caps[request.model].items():
            adapted = (False, True) if request.model in self._hosted and not cap else (False,)
            for limit, is_default in product(sorted({*self._limits, request.max_tokens}), adapted):
                key = replace(request, model=model, max_tokens=limit, has_default_limit=is_default).key
                if key != request.key:
                    yield key, cap or limit

    @cached_property
    def _own(self) -> frozenset[str]:
        """A model that samples may have given several, and a run keeps the one that it has."""
        return answered_requests(self._database, self._run)

    @cached_property
    def _has_met_limit(self) -> bool:
        query = "FROM _results WHERE cut_off AND (paid_by = $1 OR request IN (SELECT request FROM _steps WHERE run_id = $1)) LIMIT 1"
        return bool(self._database.rows(query, [id_of(self._run.name)]))


def _limits_in_use(database: Database, runs: Iterable[Run]) -> set[int]:
    stored = {
        row["n"] for row in database.rows("SELECT DISTINCT max_tokens AS n FROM _results WHERE reply IS NOT NULL")
    }
    if None in stored:
        stored.remove(None)
        stored.update(UNSTORED_LIMITS.values())
    return stored | _settings_called("max_tokens", runs)


def _settings_called(ending: str, runs: Iterable[Run]) -> set[int]:
    return {
        value for run in runs for name, value in run.settings.items() if name.endswith(ending) and type(value) is int
    }


def _fits(result: Result, its_limit: int, limit: int) -> bool:
    """Of a reply whose tokens were not counted, only its limit tells. Not every service says that it cut one off."""
    if result.cut_off or result.output_tokens == its_limit:
        return False
    return result.output_tokens < limit if result.output_tokens else its_limit <= limit
