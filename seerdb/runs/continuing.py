"""Going on with a stored run: what it keeps, what it may grow by, and what would mix its results."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow.compute as pc

from seerdb.core.errors import InputError
from seerdb.core.models import Model, ModelInfo, request_keys
from seerdb.core.plans import Run, now
from seerdb.core.requests import Generate, Request, Score
from seerdb.core.settings import Settings
from seerdb.methods.registry import find_method
from seerdb.runs.spec import RunSpec, SortedSettings
from seerdb.store.database import Database, id_of
from seerdb.store.runs import cut_off_replies, unfinished_samples
from seerdb.store.spool import Spool

# Where two runs' settings, or their models' identities, differ.


class _Absent:
    def __repr__(self) -> str:
        return "not set"


_ABSENT = _Absent()


class Change(NamedTuple):
    name: str  # with dots, for a part of a mapping
    before: Any
    after: Any


def changes(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[Change]:
    for key in {**old, **new}:
        before, after = old.get(key, _ABSENT), new.get(key, _ABSENT)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            yield from changes(before, after, f"{prefix}{key}.")
        elif before != after:
            yield Change(f"{prefix}{key}", before, after)


# Going on with a run after its libraries have changed.
# The run keeps its answers under the keys of the libraries that computed them, and new answers get the new libraries'
# keys. So only this run is mixed, and its provenance says so.

# The processor's files are in another part of the identity. This part is what transformers makes of them.
OF_THE_LIBRARIES = ("libraries", "processor")


def latest_identity(run: Run, role: str) -> dict[str, Any]:
    upgrades = run.provenance.get("upgrades")
    return upgrades[-1]["identities"].get(role, {}) if upgrades else run.identity(role)


def _latest_versions(run: Run) -> dict[str, str]:
    upgrades = run.provenance.get("upgrades")
    return upgrades[-1]["to"] if upgrades else run.provenance.get("versions", {})


def is_only_upgraded(stored: Run, run: Run, roles: Collection[str]) -> bool:
    """Whether all that differs between their models came with other libraries."""
    is_patched = _latest_versions(stored).get("transformers") != _latest_versions(run).get("transformers")
    for role in roles:
        before, after = latest_identity(stored, role), run.identity(role)
        changed = {key for key in {*before, *after} if before.get(key) != after.get(key)}
        if changed - set(OF_THE_LIBRARIES) or (changed == {"processor"} and not is_patched):
            return False
    return True


def upgrade_record(stored: Run, run: Run, roles: Collection[str], changes: list[str]) -> dict[str, Any]:
    return {
        "at": f"{now():%Y-%m-%dT%H:%M:%SZ}",
        "from": _latest_versions(stored),
        "to": _latest_versions(run),
        "changes": changes,
        "identities": {role: run.identity(role) for role in roles},
    }


def marked_if_mixed(database: Database, run: Run) -> Run:
    """A finished run that only passes through new libraries, as in an experiment, has none of their answers."""
    upgrades = run.provenance.get("upgrades")
    if not upgrades or not unfinished_samples(database, run).num_rows:
        return run
    first, last = upgrades[0]["from"], upgrades[-1]["to"]
    shaping = {"transformers"} | {
        name for each in upgrades[-1]["identities"].values() for name in each.get("libraries", ())
    }
    moved = [
        f"{name} {first.get(name)} to {last[name]}"
        for name in sorted(shaping & last.keys())
        if first.get(name) != last[name]
    ]
    return replace(run, provenance=run.provenance | {"mixed_libraries": ", ".join(moved) or "changed and changed back"})


@dataclass(frozen=True)
class EarlierAnswers:
    """Those that a run got before its upgrades."""

    former_models: Mapping[tuple[type, str], list[str]]  # by a kind of request and a model's key, the keys that it had
    answered: frozenset[str]

    def claim(self, request: Request) -> None:
        """Give the request the key of the run's earlier answer to it, if there is one."""
        for model in self.former_models.get((type(request), request.model), ()):
            if (key := replace(request, model=model).key) in self.answered:
                request.key = key
                return


def earlier_answers_of(database: Database, run: Run, models: Mapping[str, Model]) -> EarlierAnswers | None:
    upgrades = run.provenance.get("upgrades")
    if not upgrades:
        return None
    former: dict[tuple[type, str], list[str]] = {}
    for role in upgrades[-1]["identities"]:
        identities = [run.identity(role), *(upgrade["identities"][role] for upgrade in upgrades[:-1])]
        info, label = models[role].info, run.provenance.get("answers", {}).get(role)
        keys = [request_keys(identity, label, run.rules) for identity in identities if identity != info.identity]
        former[Generate, info.key] = [of_replies for of_replies, _ in keys]
        former[Score, info.score_key] = [of_scores for _, of_scores in keys]
    return EarlierAnswers(former, answered_requests(database, run))


def answered_requests(database: Database, run: Run) -> frozenset[str]:
    """A killed run may have paid for answers whose steps were never stored, or that are still in the spool."""
    query = """
        SELECT replace(request::VARCHAR, '-', '') AS key FROM _results
        WHERE paid_by = $1 OR request IN (SELECT request FROM _steps WHERE run_id = $1)
    """
    spool = Spool(database)
    with database.open_to_read():
        stored, spooled = database.query(query, [id_of(run.name)]), spool.read(spool.files(), "results")
    own = spooled.filter(pc.field("error").is_null() & (pc.field("paid_by") == id_of(run.name)))
    return frozenset([*stored["key"].to_pylist(), *own["request"].to_pylist()])


# Going on with a stored run: what it keeps, what it may grow by, and what would mix its results.


class AnotherRun(InputError):
    """The command describes another run than the stored one of its name."""


def with_stored_values(given: SortedSettings, stored: Run, asked: Collection[type]) -> SortedSettings:
    """A run keeps all that its additive settings have been given, and the behaviour from before newer settings.

    But where a default has changed for a kind of request that it has `asked`, the new one stands, and is refused later.
    """
    values = _with_former_values(given.method, stored.settings, asked).model_dump()
    for key in given.method.additive & stored.settings.keys():
        values[key] = given.method.grown(key, stored.settings[key], values[key])
    values |= {key: stored.settings.get(key) for key in given.method.inferred if values[key] is None}
    return replace(
        given,
        method=type(given.method).model_validate(values),
        model=_with_former_values(given.model, stored.settings, asked),
        others={
            role: _with_former_values(own, settings_of(role, stored.settings), asked)
            for role, own in given.others.items()
        },
    )


def _with_former_values(settings: Settings, stored: Mapping[str, Any], asked: Collection[type]) -> Settings:
    former = {key: old for key, old in settings.former_values().items() if key not in stored}
    for key, (kind, old) in settings.redefaulted.items():
        former.pop(key, None)
        if kind not in asked and stored.get(key, old) == old:
            former[key] = old
    return settings.model_copy(update={key: old for key, old in former.items() if key not in settings.model_fields_set})


def settings_of(role: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a further model, among a run's."""
    return {key.removeprefix(f"{role}."): value for key, value in settings.items() if key.startswith(f"{role}.")}


def as_stored(settings: Settings, stored: Mapping[str, Any] | None) -> dict[str, Any]:
    """A new run stores every setting. An older one goes on without those that it lacks, while they change nothing."""
    values = settings.model_dump(mode="json")
    return values if stored is None else settings.without_additions(values, stored)


def keep_identity(stored: Run, role: str, model: ModelInfo) -> Run:
    """Let a run go on under the identity that the first release gave its model. From now on the whole one is watched."""
    identity, watched = stored.provenance.get(role), stored.provenance.get("watched", {})
    if stored.rules > 1 or identity != model.first_identity or identity == model.identity or role in watched:
        return stored
    return replace(stored, provenance=stored.provenance | {"watched": watched | {role: model.identity}})


def continued(
    database: Database, stored: Run, run: Run, given: SortedSettings, spec: RunSpec, afresh: bool, reworded: list[str]
) -> Run:
    """The stored run as this command leaves it. Any difference that would mix results is refused.

    `afresh` says that it keeps none of its answers, so its models may have changed. `reworded` are differences in its prompts.
    """
    raised = {key for key in given.method.limits if 0 < (stored.settings.get(key) or 0) < (run.settings.get(key) or 0)}
    writer = f"{role}." if (role := find_method(spec.method).kind.only_writer) in given.others else ""
    cap = stored.settings.get(f"{writer}max_output_tokens")
    for key in (key for key in raised if cap and getattr(given.method, key)):
        raise InputError(
            f"Run '{run.name}' has max_output_tokens={cap}, which overrides {key}. Raise that, in a run of a new --name: "
            "replies that ended by themselves are reused there."
        )
    asks_again = bool(raised and not cap and cut_off_replies(database, stored.name))
    # A higher default alone changes no stored answer.
    free = given.free() | {key for key in raised if getattr(given.method, key) or not asks_again}
    free |= {f"{writer}adapt_limit"} if raised else set()
    if afresh:
        chosen = stored.provenance.get("tuned", {}).get("settings", {})
        free |= {"version", *(f"{role}.version" for role in given.others), *chosen}
    before, after = (
        {key: value for key, value in given.as_it_ran(each.settings).items() if key not in free}
        for each in (stored, run)
    )
    if differences := list(_differences(_subject(stored), _subject(run))):
        raise _refusal(run, differences)
    roles = ["model", *given.others]
    if differences := [*_differences(before, after), *reworded]:
        # Other weights can be why a default differs.
        weights = [line for line in _model_differences(stored, run, ["model"]) if line.startswith("model's weights")]
        raise _refusal(run, differences + ([] if afresh else weights), may_resume=not (spec.resumes or weights))
    if not afresh and (differences := list(_model_differences(stored, run, roles))):
        if not is_only_upgraded(stored, run, roles):
            raise _refusal(run, differences)
        if not spec.allow_upgrade:
            raise _refusal(run, differences, is_upgrade=True)
        upgrades = [*stored.provenance.get("upgrades", []), upgrade_record(stored, run, roles, differences)]
        stored = replace(stored, provenance=stored.provenance | {"upgrades": upgrades})
    current = {key: run.provenance[key] for key in ("plugin", "code", "tuned") if key in run.provenance}
    grown = any(stored.settings.get(key) != run.settings.get(key) for key in given.method.additive)
    return replace(
        stored,
        n_samples=run.n_samples,
        settings=run.settings,
        provenance=run.provenance if afresh else stored.provenance | current,
        plan_version=stored.plan_version + (grown or asks_again or afresh or bool(changed_code(stored, run))),
    )


def _refusal(run: Run, differences: list[str], is_upgrade: bool = False, may_resume: bool = False) -> InputError:
    if is_upgrade:
        remedy = (
            "They came with other libraries. To keep the stored answers and compute only the rest, add --allow-upgrade, "
            "which the run records. To compute all afresh, give a new --name or add --recompute."
        )
    else:
        of_model = all(re.match(r"(\w+'s|(\w+\.)?version:) ", line) for line in differences)
        remedy = "Give a new --name; results that still hold are reused there."
        remedy += " Or add --recompute, to replace this run's answers." * of_model
        remedy += f" Or go on with the run as it is: seerdb resume {shlex.quote(run.name)}" if may_resume else ""
    listed = "".join(f"\n  {line}" for line in differences)
    return (InputError if is_upgrade else AnotherRun)(
        f"Run '{run.name}' exists, and would mix results if it went on with these differences:{listed}\n{remedy}"
    )


def changed_code(stored: Run, run: Run) -> list[str]:
    """The names of the user's code that the run's plans rest on, where it is not as it was."""
    before, after = (each.provenance.get("code", {}) for each in (stored, run))
    return [name for name in after if before.get(name, after[name]) != after[name]]


def _subject(run: Run) -> dict[str, str]:
    return {"method": run.method, "dataset": run.dataset, "model": run.model}


def _model_differences(stored: Run, run: Run, roles: list[str]) -> Iterator[str]:
    for role in roles:
        yield from _differences(latest_identity(stored, role), run.identity(role), f"{role}'s ")


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    return (f"{name}: was {before!r}, now {after!r}" for name, before, after in changes(old, new, prefix))
