"""Going on with a stored run: what it keeps, what it may grow by, and what would mix its results."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from seerdb.core.datasets import DatasetProfile, Protocol
from seerdb.core.errors import InputError, one_per_line
from seerdb.core.models import Model
from seerdb.core.plans import Run
from seerdb.core.settings import Settings
from seerdb.datasets.catalogue.entries import protocol_of
from seerdb.methods.registry import find_method
from seerdb.runs.identities import is_only_upgraded, latest_identity, upgrade_record
from seerdb.runs.samples import mark_dark_images
from seerdb.runs.spec import RunSpec, SortedSettings, inherited_settings, prefix_of
from seerdb.store.database import Database
from seerdb.store.runs import cut_off_replies


class AnotherRun(InputError):
    """The command describes another run than the stored one of its name."""


def refuse_if_loaded(run: Run) -> None:
    if loaded := run.provenance.get("loaded"):
        raise InputError(
            f"Run '{run.name}' was loaded from {loaded['file']}, so it cannot be run further. Start a new one."
        )


def refuse_fewer_samples(stored: Run, dataset: str, n_samples: int) -> None:
    if stored.dataset == dataset and stored.n_samples > n_samples:
        raise AnotherRun(
            f"Run '{stored.name}' has {stored.n_samples:,} samples, and keeps them. Leave out the limit, or for the first "
            f"{n_samples:,} give a new --name."
        )


def refuse_if_faulty(database: Database, run: Run, others: Mapping[str, str]) -> None:
    """To go on with a run of the first release could mix what it misread with what is right, or send a key astray."""
    if run.rules > 1:
        return
    mark_dark_images(database, run)
    query = "SELECT mark FROM run_marks WHERE run = ? AND mark IN ('earlier boxes', 'dark images')"
    faults = [f"is marked '{row['mark']}'" for row in database.rows(query, [run.name])]
    for role, other in others.items():
        address = run.settings.get(f"{role}.base_url")
        is_shared = address and address == run.settings.get("base_url")
        if is_shared and "base_url" not in inherited_settings(run.model, other):
            faults.append(f"gave its {role} the base_url of another service")
    if faults:
        raise AnotherRun(
            f"Run '{run.name}' {' and '.join(faults)}, so it cannot go on. It still reports as it is. "
            "Run its command with a new --name, which reuses every answer that still holds."
        )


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
            role: _with_former_values(own, _settings_of(role, stored.settings), asked)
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


def _settings_of(role: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of one of a run's models."""
    prefix = prefix_of(role)
    return {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}


def settings_to_store(
    method: Settings, models: Mapping[str, Model], stored: Mapping[str, Any] | None
) -> dict[str, Any]:
    """A new run stores every setting. An older one goes on without those that it lacks, while they change nothing."""
    values: dict[str, Any] = {}
    for role, settings in [("model", method), *((role, model.settings) for role, model in models.items())]:
        own = settings.model_dump(mode="json")
        if stored is not None:
            own = settings.without_additions(own, _settings_of(role, stored))
        values |= {f"{prefix_of(role)}{key}": value for key, value in own.items()}
    return values


def rewordings(stored: Run, data: DatasetProfile) -> list[str]:
    """Where a new run would ask the benchmark's questions in other words than the stored one does."""
    before, after = ((protocol or Protocol()).form() for protocol in (stored.protocol, protocol_of(data.benchmark)))
    return list(_differences(before, after, "protocol's "))


def continued(
    database: Database, stored: Run, run: Run, given: SortedSettings, spec: RunSpec, afresh: bool, reworded: list[str]
) -> Run:
    """The stored run as this command leaves it. Any difference that would mix results is refused.

    `afresh` says that it keeps none of its answers, so its models may have changed. `reworded` are differences in its prompts.
    """
    higher_limits, asks_again = _higher_limits(database, stored, run, given, spec)
    free = given.free() | higher_limits
    if afresh:
        tuned = stored.provenance.get("tuned", {}).get("settings", {})
        free |= {"version", *(f"{role}.version" for role in given.others), *tuned}

    if differences := list(_differences(_subject(stored), _subject(run))):
        raise _another_run(run, differences)
    if differences := [*_setting_differences(stored, run, given, free), *reworded]:
        # Other weights can be why a default differs.
        weights = [line for line in _model_differences(stored, run, ["model"]) if line.startswith("model's weights")]
        raise _another_run(run, differences + ([] if afresh else weights), may_resume=not (spec.resumes or weights))
    provenance = run.provenance if afresh else _continued_provenance(stored, run, given, spec.allow_upgrade)

    has_grown = any(stored.settings.get(key) != run.settings.get(key) for key in given.method.additive)
    plans_again = has_grown or asks_again or afresh or changed_code(stored, run)
    version = stored.plan_version + 1 if plans_again else stored.plan_version
    return replace(stored, n_samples=run.n_samples, settings=run.settings, provenance=provenance, plan_version=version)


def _higher_limits(
    database: Database, stored: Run, run: Run, given: SortedSettings, spec: RunSpec
) -> tuple[set[str], bool]:
    """The settings that may differ because a limit of replies was raised, and whether any reply is then asked again."""
    raised = {key for key in given.method.limits if 0 < (stored.settings.get(key) or 0) < (run.settings.get(key) or 0)}
    if not raised:
        return set(), False
    by_the_user = {key for key in raised if getattr(given.method, key)}  # the others have a higher default
    writer = find_method(spec.method).kind.only_writer
    prefix = f"{writer}." if writer in given.others else ""
    cap = stored.settings.get(f"{prefix}max_output_tokens")
    if cap and by_the_user:
        raise InputError(
            f"Run '{run.name}' has max_output_tokens={cap}, which overrides {min(by_the_user)}. Raise that, in a run of a "
            "new --name: replies that ended by themselves are reused there."
        )
    asks_again = not cap and cut_off_replies(database, stored.name) > 0
    # A higher default alone may change no stored answer.
    return (by_the_user if asks_again else raised) | {f"{prefix}adapt_limit"}, asks_again


def _continued_provenance(stored: Run, run: Run, given: SortedSettings, allow_upgrade: bool) -> dict[str, Any]:
    """The stored one, with the user's code as it is now. Its models may differ only by an upgrade that is allowed."""
    provenance, roles = dict(stored.provenance), ["model", *given.others]
    if differences := list(_model_differences(stored, run, roles)):
        if not is_only_upgraded(stored, run, roles):
            raise _another_run(run, differences)
        if not allow_upgrade:
            raise InputError(
                f"{_would_mix(run, differences)}They came with other libraries. To keep the stored answers and compute only "
                "the rest, add --allow-upgrade, which the run records. To compute all afresh, give a new --name or add --recompute."
            )
        provenance["upgrades"] = [*provenance.get("upgrades", []), upgrade_record(stored, run, roles, differences)]
    return provenance | {key: run.provenance[key] for key in ("plugin", "code", "tuned") if key in run.provenance}


def _another_run(run: Run, differences: list[str], may_resume: bool = False) -> AnotherRun:
    remedy = "Give a new --name; results that still hold are reused there."
    if all(re.match(r"(\w+'s|(\w+\.)?version:) ", line) for line in differences):  # only its models differ
        remedy += " Or add --recompute, to replace this run's answers."
    if may_resume:
        remedy += f" Or go on with the run as it is: seerdb resume {shlex.quote(run.name)}"
    return AnotherRun(_would_mix(run, differences) + remedy)


def _would_mix(run: Run, differences: list[str]) -> str:
    listed = one_per_line(differences, most=len(differences))
    return f"Run '{run.name}' exists, and would mix results if it went on with these differences:{listed}\n"


def changed_code(stored: Run, run: Run) -> list[str]:
    """The names of the user's code that the run's plans rest on, where it is not as it was."""
    before, after = (each.provenance.get("code", {}) for each in (stored, run))
    return [name for name in after if before.get(name, after[name]) != after[name]]


def _subject(run: Run) -> dict[str, str]:
    return {"method": run.method, "dataset": run.dataset, "model": run.model}


def _setting_differences(stored: Run, run: Run, given: SortedSettings, free: Collection[str]) -> Iterator[str]:
    before, after = (
        {key: value for key, value in given.as_it_ran(each.settings).items() if key not in free}
        for each in (stored, run)
    )
    return _differences(before, after)


def _model_differences(stored: Run, run: Run, roles: list[str]) -> Iterator[str]:
    for role in roles:
        yield from _differences(latest_identity(stored, role), run.identity(role), f"{role}'s ")


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    return (f"{name}: was {before!r}, now {after!r}" for name, before, after in changes(old, new, prefix))


class _Absent:
    def __repr__(self) -> str:
        return "not set"


_ABSENT = _Absent()


class Change(NamedTuple):
    name: str  # with dots, for a part of a mapping
    before: Any
    after: Any


def changes(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[Change]:
    """Where two runs' settings, or their models' identities, differ."""
    for key in {**old, **new}:
        before, after = old.get(key, _ABSENT), new.get(key, _ABSENT)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            yield from changes(before, after, f"{prefix}{key}.")
        elif before != after:
            yield Change(f"{prefix}{key}", before, after)
