"""From a model's name to its settings and its Model. A new kind of model is added here."""

from typing import Any

from seerdb.core.extensions import is_extension
from seerdb.core.models import Model
from seerdb.core.settings import Settings
from seerdb.runners.custom import CustomModel, CustomSettings
from seerdb.runners.hosted.model import HostedModel, HostedSettings, is_hosted
from seerdb.runners.local.checkpoint import Checkpoint, LocalSettings, files_of
from seerdb.runners.local.checkpoint_files import full_name, is_folder
from seerdb.runners.local.detector import Detector, is_detector
from seerdb.runners.local.in_memory import PREFIX as IN_MEMORY
from seerdb.runners.local.in_memory import InMemoryCheckpoint
from seerdb.runners.served.model import ServedModel, ServedSettings, is_served


def is_remote(name: str) -> bool:
    """Whether it is reached at a base_url, with the key of the service that its prefix names."""
    return is_hosted(name) or is_served(name)


def settings_class(name: str, instance: Any = None) -> type[Settings]:
    if name.startswith(IN_MEMORY):
        return LocalSettings
    if instance is None and is_hosted(name):
        return HostedSettings
    if instance is None and is_served(name):
        return ServedSettings
    if instance is not None or (not is_folder(name) and is_extension("model", name)):
        return CustomSettings
    return LocalSettings


def find_model(name: str, settings: Settings, stored: dict[str, Any] | None = None, instance: Any = None) -> Model:
    """Identify a model without loading it. `stored` is the identity that a run began with."""
    if isinstance(settings, CustomSettings):
        return CustomModel(name, settings, stored, instance)
    if isinstance(settings, HostedSettings):
        return HostedModel(name, settings)
    if isinstance(settings, ServedSettings):
        return ServedModel(name, settings, stored)
    assert isinstance(settings, LocalSettings)
    return find_local_model(name, settings, stored, instance=instance)


def find_local_model(
    name: str, settings: LocalSettings, stored: dict[str, Any] | None, runs_here: bool = True, instance: Any = None
) -> Model:
    if name.startswith(IN_MEMORY):
        return InMemoryCheckpoint(name, settings, stored, instance)
    files = files_of(full_name(name), settings, stored)
    if is_detector(files):
        return Detector(files, settings, runs_here)
    return Checkpoint(files.name, settings, stored, runs_here, files)
