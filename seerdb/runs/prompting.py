"""What a run asks by default on a benchmark, and refusing any setting or wording of the user's that it would not use."""

from dataclasses import replace

from seerdb.core.datasets import DatasetProfile, Protocol
from seerdb.core.errors import InputError, first_few
from seerdb.core.plans import Run
from seerdb.core.settings import Settings
from seerdb.datasets.catalogue.entries import protocol_of
from seerdb.grading.graders import EXACT
from seerdb.methods.asking import INSTRUCTION
from seerdb.methods.base import Method, instruction_in
from seerdb.methods.prompts import UsesPrompts
from seerdb.methods.registry import MethodEntry
from seerdb.runs.samples import every_item
from seerdb.store.database import Database
from seerdb.store.runs import unfinished_samples


def with_protocol(data: DatasetProfile, kept: Run | None) -> DatasetProfile:
    """A stored run keeps its own, whatever has been imported since."""
    return replace(data, protocol=kept.protocol if kept else protocol_of(data.benchmark))


def other_form(stored: Run, data: DatasetProfile) -> list[str]:
    """For a refusal, if a new run would ask the benchmark's questions in other words than the stored one does."""
    before, after = ((protocol or Protocol()).form() for protocol in (stored.protocol, protocol_of(data.benchmark)))
    return [f"protocol's {key}: was {before[key]!r}, now {after[key]!r}" for key in after if before[key] != after[key]]


def with_required_control(entry: MethodEntry, settings: Settings, data: DatasetProfile) -> Settings:
    control = (data.benchmark.get("official") or {}).get("policy")
    grader = None if entry.is_plugin else getattr(settings, "grader", None) or data.benchmark.get("grader")
    if control and entry.has_circular and grader != EXACT and "controls" not in settings.model_fields_set:
        return settings.model_copy(update={"controls": [control]})
    return settings


def refuse_idle_settings(given: Settings, method: Method) -> None:
    for name, need in method.settings.idle().items():
        if getattr(given, name) != type(given).model_fields[name].default:
            raise InputError(f"Setting {name} would change nothing without {need}. Leave it out.")


def refuse_unused_wording(database: Database, run: Run, method: Method) -> None:
    """The run would be the baseline under an ablation's name."""
    if not isinstance(method, UsesPrompts):
        return
    settings = method.settings
    unused = {name for name, text in settings.prompts.items() if text != settings.templates[name].text}
    unused |= {INSTRUCTION} if instruction_in(settings) is not None else set()
    if not unused:
        return
    used = set()
    for name in method.prompts_used(every_item(unfinished_samples(database, run, everything=True))):
        used.add(name)
        if unused <= used:
            return
    given, *others = (name if name == INSTRUCTION else f"prompt.{name}" for name in (min(unused - used), *sorted(used)))
    raise InputError(
        f"Setting {given} would change nothing: no request of this run uses it. "
        f"Leave it out, or set one that is used: {first_few(others, 8)}."
    )
