"""Where the modules of earlier releases went, so that their old paths still import."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# By former module: those that have its contents now. One that is gone is another name for the first of them.
HOMES: dict[str, tuple[str, ...]] = {
    "core.plans": ("store.loaded_scores",),
    "core.relations": ("datasets.formats.scene_graphs",),
    "datasets.aro": ("datasets.formats.aro",),
    "datasets.captions": ("datasets.formats.captions",),
    "datasets.cells": ("datasets.files.cells",),
    "datasets.coco": ("datasets.formats.coco",),
    "datasets.custom": ("datasets.formats.custom",),
    "datasets.download": ("datasets.files.download",),
    "datasets.encodings": ("datasets.files.encodings",),
    "datasets.gqa": ("datasets.formats.gqa",),
    "datasets.gsrbench": ("datasets.formats.gsrbench",),
    "datasets.hallusionbench": ("datasets.formats.hallusionbench",),
    "datasets.images": ("datasets.image_checks",),
    "datasets.intake": ("datasets.collector",),
    "datasets.json_files": ("datasets.files.json_files",),
    "datasets.pathfinder": ("datasets.formats.pathfinder",),
    "datasets.probe_scores": ("workflows.probe_scores.reading",),
    "datasets.scene_graphs": ("datasets.formats.scene_graphs",),
    "datasets.sheets": ("datasets.files.sheets",),
    "datasets.spatialsense": ("datasets.formats.spatialsense",),
    "datasets.statements": ("datasets.formats.statements",),
    "datasets.sugarcrepe": ("datasets.formats.sugarcrepe",),
    "datasets.table": ("datasets.formats.table",),
    "datasets.vg": ("datasets.formats.vg",),
    "datasets.vpt": ("datasets.formats.vpt",),
    "datasets.vsr": ("datasets.formats.vsr",),
    "datasets.whatsup": ("datasets.formats.whatsup",),
    "engine.audit_sheets": ("workflows.audit_sheets",),
    "engine.bench_file": ("experiments.bench_file",),
    "engine.experiment": ("experiments.running",),
    "engine.experiment_file": ("experiments.grid_file", "experiments.experiment", "experiments.reading"),
    "engine.images": ("runs.image_files", "workflows.relocating"),
    "engine.loading": ("workflows.probe_scores.loading",),
    "engine.loop": ("engine.planning",),
    "engine.methods": ("methods.registry",),
    "engine.setup": ("runs.setup", "runs.naming"),
    "engine.spec": ("runs.spec",),
    "engine.splitting": ("workflows.splitting",),
    "methods.box_replies": ("methods.seer.box_replies",),
    "methods.controls": ("methods.seer.controls",),
    "methods.grounding": ("methods.seer.grounding",),
    "methods.qa": ("methods.qa.method", "methods.qa.settings"),
    "methods.seer": ("methods.seer.method",),
    "methods.seer_settings": ("methods.seer.settings",),
    "reports.audits.tables": ("reports.seer.audit_tables",),
    "reports.cells": ("reports.render.cells",),
    "reports.formats": ("reports.render.formats",),
    "reports.gains": ("reports.seer.tables",),
    "reports.latex": ("reports.render.latex",),
    "reports.plots": ("reports.render.figures",),
    "reports.probe_scores": ("workflows.probe_scores.writing",),
    "reports.qa_tables": ("reports.qa.tables", "reports.qa.result_files"),
    "reports.recap_resampling": ("reports.recap.resampling",),
    "reports.recap_tables": ("reports.recap.tables",),
    "reports.sample": ("reports.sample",),
    "reports.seer_tables": ("reports.seer.tables",),
    "reports.selective": ("reports.recap.selective",),
    "reports.table": ("reports.render.table",),
    "runners.chat": ("runners.local.chat",),
    "runners.checkpoint": ("runners.local.checkpoint",),
    "runners.families": ("runners.local.families",),
    "runners.generation": ("runners.local.generation",),
    "runners.hosted": ("runners.hosted.model",),
    "runners.hosted_runner": ("runners.hosted.runner",),
    "runners.local": ("runners.local.runner",),
    "runners.rows": ("runners.local.rows",),
    "runners.scoring": ("runners.local.scoring",),
    "runners.sizing": ("runners.local.sizing",),
    "runners.weights": ("runners.local.weights",),
    "store.datasets": ("store.datasets",),
    "store.rules": ("methods.seer.rules",),
    "store.runs": ("store.claims",),
}
RENAMED = {
    "SEER_FAMILIES": "CHOICE_FAMILIES",
    "Intake": "SampleCollector",
    "Makeup": "DatasetProfile",
    "makeup": "dataset_profile",
    "SampleStory": "SampleTrace",
    "sample_story": "trace_sample",
}


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("seerdb.") or (homes := HOMES.get(name.removeprefix("seerdb."))) is None:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(spec.loader, [f"seerdb.{home}" for home in homes])
        return spec


class _Loader(Loader):
    def __init__(self, own: Loader | None, homes: list[str]) -> None:
        self._own, self._homes = own, homes

    def exec_module(self, module: ModuleType) -> None:
        if self._own and module.__spec__:
            module.__loader__ = module.__spec__.loader = self._own
            self._own.exec_module(module)
        else:
            sys.modules[module.__name__] = import_module(self._homes[0])
        loaded = sys.modules[module.__name__]
        vars(loaded)["__getattr__"] = partial(self._find, getattr(loaded, "__path__", []))

    def _find(self, folders: list[str], name: str) -> Any:
        current = RENAMED.get(name, name)
        is_for_python = name.startswith("__") or PathFinder.find_spec(name, folders)  # which imports a submodule itself
        for home in () if is_for_python else self._homes:
            if current in (members := vars(import_module(home))):
                return members[current]
        raise AttributeError(name)


def keep_old_paths() -> None:
    sys.meta_path.insert(0, _Finder())
