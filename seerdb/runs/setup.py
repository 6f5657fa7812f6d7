"""From a RunSpec to a run that is ready to go: identified, and checked against the stored run of its name."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from seerdb.core.datasets import DatasetProfile
from seerdb.core.errors import InputError, first_few
from seerdb.core.extensions import fingerprint, in_users_code, reference_to
from seerdb.core.hashing import digest
from seerdb.core.models import Model
from seerdb.core.plans import Run
from seerdb.core.settings import Settings
from seerdb.datasets.catalogue.entries import protocol_of
from seerdb.evidence.recipes import look_again
from seerdb.grading.graders import EXACT
from seerdb.methods.asking import INSTRUCTION, check_rotations, required_control
from seerdb.methods.base import Method, instruction_in
from seerdb.methods.examples import Examples, TakesExamples
from seerdb.methods.prompts import UsesPrompts
from seerdb.methods.registry import MethodEntry, find_method
from seerdb.runners.custom import make_again
from seerdb.runners.local.in_memory import LoadedModel
from seerdb.runs.continuing import (
    continued,
    refuse_fewer_samples,
    refuse_if_faulty,
    refuse_if_loaded,
    rewordings,
    settings_to_store,
    with_stored_values,
)
from seerdb.runs.examples import examples_record, load_examples
from seerdb.runs.identities import (
    EarlierAnswers,
    earlier_answers_of,
    find_models,
    key_as_the_run_does,
    marked_if_mixed,
    provenance_of,
    with_watched_identities,
)
from seerdb.runs.metadata import DatasetMetadata
from seerdb.runs.samples import dataset_of_run, every_item, remove_unless_run, store_qualifying, tell_how_many
from seerdb.runs.spec import (
    RunSpec,
    SortedSettings,
    WorkersDtype,
    development_of,
    inherited_settings,
    other_models,
    sort_settings,
)
from seerdb.runs.tuning import tuning_record
from seerdb.store.database import Database
from seerdb.store.datasets import DatasetInfo, dataset_info, dataset_profile
from seerdb.store.plugins import Plugin, check
from seerdb.store.runs import all_runs, kinds_asked, unfinished_samples
from seerdb.store.sql import literal


@dataclass
class Setup:
    run: Run
    stored: Run | None  # as it was before this command
    stored_runs: Collection[Run]  # all of them, likewise
    dataset: DatasetInfo
    label: str  # of its method, for messages
    method: Method
    new_method: Callable[[], Method]  # another like it, with none of the state that planning leaves
    models: dict[str, Model]  # under `model` and each of the method's `other_models`, where one may stand twice
    afresh: bool  # whether a stored run gives up its answers
    earlier_answers: EarlierAnswers | None  # from before its libraries changed
    metadata: DatasetMetadata
    examples: Examples | None


def set_up(database: Database, spec: RunSpec, name: str, workers_dtype: WorkersDtype | None = None) -> Setup:
    """Nothing is stored but the rows that qualify for the method, and those only if the run is not refused."""
    look_again()
    given = sort_settings(spec)
    with database.open_to_read():  # opening the file costs more than these queries
        dataset, runs = dataset_info(database, spec.dataset), all_runs(database)
        own = dataset_of_run(database, spec, name)
    with ExitStack() as on_refusal:
        if own != spec.dataset:
            if store_qualifying(database, spec.dataset, own):
                on_refusal.callback(remove_unless_run, database, own)
            dataset = dataset_info(database, own)
        setup = _SettingUp(database, spec, name, given, dataset, runs).complete(workers_dtype)
        on_refusal.pop_all()
    tell_how_many(dataset)
    return setup


class _SettingUp:
    def __init__(
        self,
        database: Database,
        spec: RunSpec,
        name: str,
        given: SortedSettings,
        dataset: DatasetInfo,
        runs: Mapping[str, Run],
    ) -> None:
        self.database, self.spec, self.name, self.given, self.dataset = database, spec, name, given, dataset
        self.entry, self.runs, self.stored = find_method(spec.method), runs.values(), runs.get(name)
        self.n_samples = min(spec.limit or dataset.n, dataset.n)
        stored = self.stored
        self.afresh = bool(stored and spec.recompute not in (None, stored.provenance.get("recomputed")))
        self.ongoing = None if self.afresh else stored  # the stored run, if it keeps its answers
        self.stored_settings = stored.settings if stored and stored.method == self.entry.kind.name else None

    def complete(self, workers_dtype: WorkersDtype | None) -> Setup:
        self._refuse_if_it_cannot_go_on()
        data = self._checked_data()
        self._take_stored_values()
        models = find_models(self.spec, self.given, self.stored, self.afresh, workers_dtype)
        provenance = self._identify(models)

        every_role = dict.fromkeys(self.entry.kind.other_models, models["model"]) | models
        new_method = partial(self._new_method, data, every_role)
        run, method = self._new_run(new_method, data, models, provenance)
        if self._tune(run, method):
            method = new_method()
            run.settings = settings_to_store(method.settings, models, self.stored_settings)
        run = self._checked_against_stored(run, method, data)
        if data.with_video:
            run.provenance = {"video_as": "video" if models["model"].info.takes_video else "images"} | run.provenance

        earlier = earlier_answers_of(self.database, run, every_role)
        label, metadata = self.entry.label, DatasetMetadata(self.database, self.dataset.name, method.reads_annotations)
        return Setup(
            run,
            self.stored,
            self.runs,
            self.dataset,
            label,
            method,
            new_method,
            every_role,
            self.afresh,
            earlier,
            metadata,
            self._examples,
        )

    def _refuse_if_it_cannot_go_on(self) -> None:
        if self.stored:
            refuse_if_loaded(self.stored)
            refuse_fewer_samples(self.stored, self.dataset.name, self.n_samples)
        if self.ongoing:
            refuse_if_faulty(self.database, self.ongoing, other_models(self.spec))

    def _checked_data(self) -> DatasetProfile:
        """A stored run keeps its protocol, whatever has been imported since."""
        entry, data = self.entry, dataset_profile(self.database, self.dataset.name, self.n_samples)
        keeper = self.stored if self.spec.resumes else self.ongoing
        data = replace(data, protocol=keeper.protocol if keeper else protocol_of(data.benchmark))
        if not self.spec.resumes:
            self.given.method = _with_required_control(entry, self.given.method, data)
        if data.with_video and not entry.kind.takes_video:
            remedy = (
                " Let it show `views.video(item.picture)`, and give it `takes_video = True`." if entry.is_plugin else ""
            )
            raise InputError(
                f"{entry.label} needs still images, and {data.with_video:,} samples of '{data.dataset}' have a video.{remedy}"
            )
        with in_users_code(entry.label, "while checking the dataset"):
            entry.kind(self.given.method).check(data)
        if data.with_several_images and not entry.kind.takes_several_images:
            raise InputError(
                f"{entry.label} shows one image, and {data.with_several_images:,} samples of '{data.dataset}' have several. "
                "Let it show `item.pictures`, and give it `takes_several_images = True`."
            )
        return data

    def _take_stored_values(self) -> None:
        if self.stored and self.stored_settings:
            asked = () if self.spec.resumes else kinds_asked(self.database, self.name)
            self.given = with_stored_values(self.given, self.stored, asked)

    def _identify(self, models: Mapping[str, Model]) -> dict[str, Any]:
        """Give the further models their full names and every model its keys. Returns a new run's provenance."""
        names = {role: models[role].info.name for role in self.given.others}
        self.given.method = self.given.method.model_copy(update=names)
        provenance = provenance_of(self.spec, models, self.runs)
        if self.ongoing:
            self.ongoing = with_watched_identities(self.ongoing, models)
        key_as_the_run_does(models, self.ongoing.provenance if self.ongoing else provenance)
        return provenance

    @cached_property
    def _examples_record(self) -> dict[str, Any] | None:
        kind = self.entry.kind
        source = kind(self.given.method).examples_source() if issubclass(kind, TakesExamples) else None
        return examples_record(self.database, source, self.ongoing) if source else None

    @cached_property
    def _examples(self) -> Examples | None:
        record = self._examples_record
        return load_examples(self.database, record, self.dataset.name, self.n_samples) if record else None

    def _new_method(self, data: DatasetProfile, models: Mapping[str, Model]) -> Method:
        with in_users_code(self.entry.label, "while preparing"):
            method = self.entry.kind(self.given.method.model_copy(deep=True))
            method.data = data
            method.models = {role: model.info for role, model in models.items()}
            method.prepare()
            if isinstance(method, TakesExamples) and self._examples:
                method.take_examples(self._examples)
            if self.ongoing and self.stored_settings is not None:
                method.recall(self.database, self.ongoing)
            return method

    def _new_run(
        self,
        new_method: Callable[[], Method],
        data: DatasetProfile,
        models: Mapping[str, Model],
        provenance: dict[str, Any],
    ) -> tuple[Run, Method]:
        """The run that the command describes, and its method."""
        entry, code = self.entry, {}
        if entry.is_plugin:
            code[entry.kind.name] = fingerprint(entry.kind)  # before `prepare` changes what it holds
        method = new_method()
        with in_users_code(entry.label, "while preparing"):
            code |= method.code()
            settings = settings_to_store(method.settings, models, self.stored_settings)
        if code:
            provenance["code"] = code
        if data.protocol:
            provenance["protocol"] = data.protocol.model_dump()
        if self._examples_record:
            provenance["examples"] = self._examples_record
        if entry.is_plugin:
            provenance["plugin"] = _plugin_record(self.database, entry, method)
        model = models["model"].info.name
        return Run(self.name, entry.kind.name, self.dataset.name, model, self.n_samples, settings, provenance), method

    def _tune(self, run: Run, method: Method) -> bool:
        """Take the settings that are chosen on a development run. Returns whether there are any yet."""
        is_tuned = self.ongoing and "tuned" in self.ongoing.provenance
        if not development_of(self.spec) or (self.spec.awaits_development and not is_tuned):
            return False
        with in_users_code(self.entry.label, "while tuning"):
            run.provenance["tuned"] = tuning_record(self.database, method, self.given, run, self.stored, self.afresh)
        self.given.method = self.given.method.model_copy(update=run.provenance["tuned"]["settings"])
        return True

    def _checked_against_stored(self, run: Run, method: Method, data: DatasetProfile) -> Run:
        database, spec = self.database, self.spec
        if stored := self.ongoing or self.stored:
            may_be_reworded = self.entry.kind._answer_role and not (self.afresh or spec.resumes)
            reworded = rewordings(stored, data) if may_be_reworded else []
            run = marked_if_mixed(database, continued(database, stored, run, self.given, spec, self.afresh, reworded))
        else:
            _refuse_idle_settings(self.given.method, method)
        if not spec.resumes:
            _refuse_unused_wording(database, run, method)
        return run


def _with_required_control(entry: MethodEntry, settings: Settings, data: DatasetProfile) -> Settings:
    """A benchmark whose official score needs the circular control gets it by default."""
    control = required_control(data)
    grader = None if entry.is_plugin else getattr(settings, "grader", None) or data.benchmark.get("grader")
    if control and entry.has_circular and grader != EXACT and "controls" not in settings.model_fields_set:
        return settings.model_copy(update={"controls": [control]})
    return settings


def _refuse_idle_settings(given: Settings, method: Method) -> None:
    for name, need in method.settings.idle().items():
        if getattr(given, name) != type(given).model_fields[name].default:
            raise InputError(f"Setting {name} would change nothing without {need}. Leave it out.")


def _refuse_unused_wording(database: Database, run: Run, method: Method) -> None:
    """The run would be the baseline under an ablation's name."""
    if not isinstance(method, UsesPrompts):
        return
    settings = method.settings
    unused = {name for name, text in settings.prompts.items() if text != settings.templates[name].text}
    if instruction_in(settings) is not None:
        unused.add(INSTRUCTION)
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


def _plugin_record(database: Database, entry: MethodEntry, method: Method) -> dict[str, Any]:
    """What a run keeps of a user's method, so that it is decided and reported where the method is not installed."""
    policy, baseline = method.policy, method.baseline or method.policy
    roles = f"{literal(policy)}, {literal(baseline)}"
    by_role = (
        f"SELECT run, sample_id, role AS policy, role AS source, prediction FROM step_answers WHERE role IN ({roles})"
    )
    sql = entry.queries() or [by_role]
    circular = {}
    if entry.is_rotated_for and method.settings.controls:
        check_rotations(method.data)
        circular["rotations"] = max(method.data.most_options - 1, 0)
    content = [entry.kind.name, policy, baseline, sql, *circular.values()]
    plugin = Plugin("method", entry.reference, digest(content), sql)
    with database.open_to_read() as connection:
        check(connection, plugin)
    return {
        "reference": entry.reference if ":" in entry.reference else reference_to(entry.kind),  # an entry point may go
        "digest": plugin.digest,
        "sql": sql,
        "policy": policy,
        "baseline": baseline,
        "oracle": bool(method.reads_annotations),
        **circular,
    }


def resume_spec(run: Run, overrides: Mapping[str, Any], limit: int | None = None, instance: Any = None) -> RunSpec:
    """The command that goes on with a run. A model object that is not given is made again from its arguments."""
    refuse_if_loaded(run)
    spec = RunSpec(
        run.method_reference, run.dataset, run.model, run.name, limit or run.n_samples, dict(run.settings), instance
    )
    spec.resumes, identity = True, run.identity("model")
    had_arguments = identity.get("arguments", {}) != run.settings.get("params", {})
    if isinstance(instance, LoadedModel):
        spec.model = instance.name
    elif instance is not None:
        spec.model = reference_to(instance)
    elif "object" in run.provenance or had_arguments:
        spec.instance = make_again(run.name, identity, run.provenance.get("object", {}).get("arguments", {}))
    for role, other in other_models(spec).items():
        # An override reaches the other model too, as it would on a first run, so that one's stored value must give way.
        inherited = inherited_settings(run.model, other, role == find_method(spec.method).kind.only_writer)
        for key in inherited & overrides.keys():
            spec.settings.pop(f"{role}.{key}", None)
    spec.settings |= overrides
    return spec
