"""Which stored answers a run takes: those of its model's label, and replies that ended under another limit."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import product
from uuid import uuid4

from seerdb.core.models import Model, ModelInfo, reply_identity, request_keys
from seerdb.core.plans import Run, now
from seerdb.core.requests import Generate, Result
from seerdb.runs.continuing import answered_requests
from seerdb.runs.naming import run_name
from seerdb.runs.spec import RunSpec
from seerdb.store.database import Database, id_of
from seerdb.store.flush import flush_if_free
from seerdb.store.runs import all_runs, is_interrupted

# Asking a model afresh. The answers go under keys of their own, so every other run keeps the ones that it has.

log = logging.getLogger("seerdb")

OWN = "own"  # begins the label of answers that no other run may take


def ask_afresh(database: Database, specs: Collection[RunSpec]) -> None:
    """Give the runs of one command the same label, so that they share its fresh answers."""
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


def answer_labels(runs: Collection[Run], models: Mapping[str, Model], recompute: str | None) -> dict[str, str]:
    """By role, what keeps a run's answers apart from others of the same model, where anything does."""
    own = f"{OWN} {uuid4().hex}"  # not of its name, which a later run may take
    labels = {
        role: (recompute or _newest_label(runs, model.info)) if model.info.shares_answers else own
        for role, model in models.items()
    }
    return {role: label for role, label in labels.items() if label}


def _newest_label(runs: Iterable[Run], model: ModelInfo) -> str | None:
    """A new run takes a model's most recently recomputed answers, not those that they replaced."""
    labels = [
        label
        for run in runs
        for role, label in run.provenance.get("answers", {}).items()
        if not label.startswith(OWN) and reply_identity(run.provenance.get(role, {})) == reply_identity(model.identity)
    ]
    return max(labels, default=None)


# A reply that ended by itself is the same under any limit that it fits, so a request takes one that was stored under
# another.

_CAP = "max_output_tokens"  # a hosted model's own limit, which is in its identity and overrides the request's
# The defaults of runs that stored no limit with their replies: by whether the model is hosted, and whether it thinks.
_UNSTORED = {(False, False): 256, (False, True): 4096, (True, False): 1024, (True, True): 16_384}


def unstored_limit(model: ModelInfo) -> int:
    return _UNSTORED[_CAP in model.identity, model.thinks]


class OtherLimits:
    def __init__(self, database: Database, run: Run, models: Mapping[str, Model], runs: Collection[Run]) -> None:
        """`runs` are those that are stored."""
        self._database, self._run = database, run
        stored = {
            row["n"] for row in database.rows("SELECT DISTINCT max_tokens AS n FROM _results WHERE reply IS NOT NULL")
        }
        self._limits = {*stored, *_settings_called("max_tokens", runs), *(_UNSTORED.values() if None in stored else ())}
        self._limits.discard(None)
        caps = {None, *_settings_called(_CAP, runs)}
        self._hosted = {model.info.key for model in models.values() if _CAP in model.info.identity}
        self._unrepeatable = {  # whose sampled replies do not go on as they began when the limit is another
            info.key
            for info in (model.info for model in models.values())
            if info.key in self._hosted and (info.identity["temperature"] or info.identity.get("decoding") == "model")
        }
        self._caps: dict[str, dict[str, int | None]] = {}  # by a model's key: its key under each cap, and that cap
        for role, info in ((role, model.info) for role, model in models.items() if role in run.provenance):
            label, capped = run.provenance.get("answers", {}).get(role), caps if _CAP in info.identity else ()
            others = {request_keys(info.identity | {_CAP: cap}, label)[0]: cap for cap in capped}
            self._caps[info.key] = others | {info.key: info.identity.get(_CAP)}

    def answers(
        self, requests: Iterable[Generate], find: Callable[[Collection[str]], Mapping[str, Result]]
    ) -> Iterator[tuple[str, Result]]:
        """Each request's key with the stored reply that serves it, where there is one. `find` looks keys up."""
        candidates = [(request, dict(self._keys_and_limits(request))) for request in requests]
        found = find({key for request, others in candidates for key in (request.key, *others)})
        for request, others in candidates:
            limit = self._caps[request.model][request.model] or request.max_tokens
            serving = [key for key, other in others.items() if key in found and _fits(found[key], other, limit)]
            if (
                request.model in self._unrepeatable
            ):  # to draw again only those that were cut off would favour short ones
                serving = [key for key in serving if key in self._own and not self._has_met_limit]
            if serving := [request.key, *serving] if request.key in found else serving:
                own = [key for key in serving if key in self._own] if len(serving) > 1 else []
                yield request.key, found[(own or serving)[0]]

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


def _settings_called(ending: str, runs: Iterable[Run]) -> set[int]:
    return {
        value for run in runs for name, value in run.settings.items() if name.endswith(ending) and type(value) is int
    }


def _fits(result: Result, its_limit: int, limit: int) -> bool:
    """Of a reply whose tokens were not counted, only its limit tells. Not every service says that it cut one off."""
    if result.cut_off or result.output_tokens == its_limit:
        return False
    return result.output_tokens < limit if result.output_tokens else its_limit <= limit
