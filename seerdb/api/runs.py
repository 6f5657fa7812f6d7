"""Running a method on a dataset, going on with a run, and seeing how far runs are."""

import logging
import os
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seerdb.api.arguments import Names, PathLike, Tags, listed
from seerdb.api.base import FrameOrText, Subject, frame_or_text, write_file
from seerdb.core.errors import InputError, SeerdbError
from seerdb.core.extensions import loadable_reference, reference_to
from seerdb.core.paths import file_name
from seerdb.core.tags import checked_tags, tag_filters
from seerdb.reports.render.table import Table, printable
from seerdb.store.database import Database
from seerdb.store.flush import caught_up
from seerdb.store.runs import choose_one, choose_runs, failures, get_run, progress

if TYPE_CHECKING:
    from seerdb.engine.models import ModelLoader
    from seerdb.methods.base import Method
    from seerdb.runs.spec import RunSpec

log = logging.getLogger("seerdb")

_NOT_GIVEN: Any = ...  # None could be a value of a user's setting


@dataclass(frozen=True)
class _Launch:
    """How one call carries a run out. None of it is stored with the run's settings."""

    workers: int | None
    scheduler: str | None
    quiet: bool
    recompute: bool
    dry_run: bool
    output: Path | None = None


class Runs(Subject):
    def run(
        self,
        method: str | type["Method"],
        dataset: str,
        model: PathLike | Any,
        *,
        name: str | None = None,
        limit: int | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        quiet: bool = False,
        recompute: bool = False,
        allow_upgrade: bool = False,
        dry_run: bool = _NOT_GIVEN,
        output: PathLike | None = _NOT_GIVEN,
        tags: Tags | None = _NOT_GIVEN,
        note: str | None = _NOT_GIVEN,
        display_name: str | None = _NOT_GIVEN,
        settings: Mapping[str, Any] | None = None,
        **more_settings: Any,
    ) -> Any:
        """Run a method on a dataset with a model, as `seerdb run` does. The same call again resumes.

        If your own method has a setting called `dry_run`, `output`, `tags`, `note` or `display_name`, the setting
        takes that argument, unless `settings` is given.

        Args:
            method: "seer", "recap", "qa", "module:Class", or a subclass of `Method`.
            dataset: An imported dataset.
            model: A Hugging Face id, a folder, "openrouter:SLUG", "openai:NAME", "module:Class", an object
                with `predict`, or a loaded transformers model, whose processor is then the setting `processor`.
            name: The run's name. Default: made from the arguments.
            limit: Use the dataset's first samples. It can be raised later.
            workers: Start this many local workers, one per GPU.
            scheduler: Use the workers of the Dask scheduler at this address.
            quiet: Show no progress.
            recompute: Ask the model afresh. Other runs keep their answers.
            allow_upgrade: Go on with the stored answers, though the libraries have changed.
            dry_run: Only count what is cached and what would be computed.
            output: A folder or .json file for the results of a qa run.
            tags: Tags to give the run.
            note: The run's note. Empty text removes it.
            display_name: What tables call the run. Empty text removes it.
            settings: Settings of the method or the model, for names such as "prompt.full" that are no keyword.
            **more_settings: Settings of the method or the model, such as `grounder` or `tau`.

        Returns:
            The run's name. For a dry run, a dict with `run`, `samples`, `cached`, `to_compute`, `image_encodings`
            and `undecided_samples`.

        Raises:
            SeerdbError: If requests fail, once the rest are stored. The same call retries them.

        Example:
            run = db.run("seer", "mine", "HuggingFaceTB/SmolVLM-256M-Instruct", tau=0.4)
        """
        from seerdb.runs.spec import RunSpec

        method = method if isinstance(method, str) else loadable_reference("method", method)
        given = {"dry_run": dry_run, "output": output, "tags": tags, "note": note, "display_name": display_name}
        options, settings = _options_and_settings(method, given, settings, more_settings)
        reference, instance = reference_and_instance(model, settings)
        if not dataset or not reference:
            raise InputError(f"`seerdb run {method}` needs --dataset and --model.")
        spec = RunSpec(method, dataset, reference, name, limit, settings, instance, allow_upgrade=allow_upgrade)
        spec.tags = checked_tags(options.get("tags"))
        spec.note, spec.display_name = options.get("note"), options.get("display_name")
        results = Path(options["output"]) if options.get("output") else None
        if results and not has_result_file(spec):
            raise InputError("--output writes the results of qa runs. For the others, use `seerdb report --out`.")
        return self._carry_out(
            spec, _Launch(workers, scheduler, quiet, recompute, bool(options.get("dry_run")), results)
        )

    def resume(
        self,
        run: str,
        *,
        limit: int | None = None,
        model: Any = None,
        workers: int | None = None,
        scheduler: str | None = None,
        quiet: bool = False,
        recompute: bool = False,
        allow_upgrade: bool = False,
        dry_run: bool = False,
        settings: Mapping[str, Any] | None = None,
        **more_settings: Any,
    ) -> Any:
        """Go on with a run and retry its failed requests, as `seerdb resume` does.

        Args:
            run: The run's name, or a glob that matches one run.
            limit: Raise the number of samples to this.
            model: The run's model object. Default: it is made again from its stored arguments. A transformers
                model must be given, with its `processor`.
            workers: Start this many local workers, one per GPU.
            scheduler: Use the workers of the Dask scheduler at this address.
            quiet: Show no progress.
            recompute: Ask the model afresh. Other runs keep their answers.
            allow_upgrade: Go on with the stored answers, though the libraries have changed.
            dry_run: Only count what is cached and what would be computed.
            settings: Settings to change, for names that are no keyword.
            **more_settings: Settings to change, such as further `controls`.

        Returns:
            The run's name. For a dry run, the counts, as `run` gives them.

        Example:
            db.resume("first", limit=200, controls="auto_crop")
        """
        from seerdb.runs.setup import resume_spec

        with self._database.open_to_read():  # opening the file costs more than these queries
            stored = get_run(self._database, choose_one(self._database, run))
        known = self._model_objects.get(stored.name)
        if model is None and known is not None and reference_to(known) == stored.model:
            model = known
        changes = merged_settings(settings, more_settings)
        model = _with_processor(model, changes)
        spec = resume_spec(stored, changes, limit, model)
        spec.allow_upgrade = allow_upgrade
        return self._carry_out(spec, _Launch(workers, scheduler, quiet, recompute, dry_run))

    def status(self, runs: Names = (), *, tags: Tags = (), format: str | None = None) -> FrameOrText:
        """How far each run is, as `seerdb status` shows it.

        Args:
            runs: Names or globs. Default: all runs.
            tags: Only runs with these tags.
            format: Return text in this format, and not a DataFrame. "table" lists the errors of the runs that are
                chosen by name or tag.

        Returns:
            A row for each run, with its state and its counts of requests. `errors` has, by message, how many failed.

        Example:
            db.status("seer-*")
        """
        database = caught_up(self._database)
        chosen = choose_runs(database, listed(runs), tag_filters(tags))
        table = Table.of("status", "Requests of each run", progress(database, chosen))
        if format != "table":
            names = [row["run"] for row in table.records()]
            errors = [{each.error: each.requests for each in failures(database, name)} for name in names]
            table.add_column("errors", errors)
            return frame_or_text([table], format)
        text = frame_or_text([table], format)
        if runs or tags:
            for run in chosen:
                whose = f" in {printable(run)}" if len(chosen) > 1 else ""
                for failure in failures(database, run):
                    text += f"{failure.requests:,} failed{whose}: {printable(failure.error)}\n"
        return text

    def _carry_out(self, spec: "RunSpec", launch: _Launch) -> Any:
        from seerdb.engine.loop import execute
        from seerdb.engine.models import model_loader
        from seerdb.runners.local.in_memory import LoadedModel
        from seerdb.runs.reuse import ask_afresh

        is_loaded = isinstance(spec.instance, LoadedModel)
        if is_loaded and (launch.workers or launch.scheduler):
            raise InputError("A model in memory runs in this process. For workers, save it and give its folder.")
        if launch.dry_run and launch.output:
            raise InputError("`output` has no effect with `dry_run`. Leave one of them out.")
        if launch.recompute:
            ask_afresh(self._database, [spec])
        borrowing = spec.instance.borrowed() if is_loaded else nullcontext()
        with borrowing, model_loader(launch.workers, launch.scheduler, [spec]) as loader:
            if launch.dry_run:
                return counted(self._database, spec, loader)
            outcome = execute(self._database, spec, loader, launch.quiet)
        tell_computed(outcome.run, outcome.computed)
        with suppress(TypeError):  # None, and an object with __slots__, take no weak reference
            self._model_objects[outcome.run] = spec.instance
        if launch.output and outcome.is_stored:
            write_result(self._database, spec, outcome.run, launch.output)
        if outcome.problems:
            raise SeerdbError("\n".join(outcome.problems))
        return outcome.run


def merged_settings(settings: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> dict[str, Any]:
    if twice := sorted(keywords.keys() & set(settings or ())):
        raise InputError(f"'{twice[0]}' is given both in `settings` and as a keyword. Keep one.")
    return {**(settings or {}), **keywords}


def _options_and_settings(
    method: str, options: dict[str, Any], settings: Mapping[str, Any] | None, keywords: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Unless the caller keeps the `settings` apart, an option with the name of one of the method's own is that one."""
    from seerdb.methods.registry import find_method

    given = {key: value for key, value in options.items() if value is not _NOT_GIVEN}
    own = find_method(method).settings.model_fields
    if settings is None:
        keywords = keywords | {key: given.pop(key) for key in given.keys() & own.keys()}
    return given, merged_settings(settings, keywords)


def reference_and_instance(model: Any, settings: dict[str, Any]) -> tuple[str, Any]:
    from seerdb.runners.local.in_memory import LoadedModel

    if isinstance(model, str | os.PathLike):
        return os.fspath(model), None
    if isinstance(model := _with_processor(model, settings), LoadedModel):
        return model.name, model
    return reference_to(model), model() if isinstance(model, type) else model


def _with_processor(model: Any, settings: dict[str, Any]) -> Any:
    """A transformers model takes its processor out of the settings. Any other stays as it is."""
    from seerdb.runners.local.in_memory import LoadedModel, is_transformers_model

    return LoadedModel(model, settings.pop("processor", None)) if is_transformers_model(model) else model


def counted(database: Database, spec: "RunSpec", loader: "ModelLoader") -> dict[str, Any]:
    """What a dry run returns."""
    from seerdb.engine.dry_run import forecast

    return asdict(forecast(database, spec, loader.workers_dtype))


def tell_computed(run: str, requests: int) -> None:
    log.info(f"Run '{run}': computed {requests:,} requests.")


def has_result_file(spec: "RunSpec") -> bool:
    from seerdb.reports.base import report_of, writes_result_files

    return writes_result_files(report_of(spec.method))


def write_result(
    database: Database, spec: "RunSpec", run: str, output: Path, one_of_several: bool = False, with_samples: bool = True
) -> None:
    from seerdb.reports.base import report_of

    name = file_name(run)
    if output.suffix != ".json":
        output = output / f"{name}.json"
    elif one_of_several:
        output = output.with_name(f"{output.stem}-{name}.json")
    write_file(output, report_of(spec.method).result_file(database, run, with_samples))
