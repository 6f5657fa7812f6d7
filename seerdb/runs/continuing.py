"""Going on with a stored run: what it keeps, what it may grow by, and what would mix its results."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.models import ModelInfo
from seerdb.core.plans import Run
from seerdb.core.settings import Settings
from seerdb.methods.registry import find_method
from seerdb.runs.changes import changes
from seerdb.runs.spec import RunSpec, SortedSettings
from seerdb.runs.upgrades import is_only_upgraded, latest_identity, upgrade_record
from seerdb.store.database import Database
from seerdb.store.runs import cut_off_replies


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
