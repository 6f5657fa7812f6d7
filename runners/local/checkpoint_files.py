"""Where a checkpoint's files are, and a name for their exact contents: a Hub commit, or a digest.

A fine-tune's folder may hold only an adapter, or weights with no processor, so they may lie in several places.
"""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError, first_line
from seerdb.core.hashing import digest, file_sha256, file_stamp

ADAPTER_CONFIG = "adapter_config.json"
_WEIGHT_PATTERNS = ("*.safetensors", "pytorch_model*.bin")
_SHAPING_PATTERNS = ("*.json", "*.jinja", "*.model", "*.tiktoken", "*.py", "merges.txt", "vocab.txt")
_TRAINER_FILES = ("trainer_state.json", "all_results.json", "train_results.json", "eval_results.json")
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# By the processor's attribute: the files of which one shows that a folder has it.
_COMPONENTS = {
    "tokenizer": ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json", "vocab.txt"),
    "image_processor": ("preprocessor_config.json", "processor_config.json"),
}
_PROCESSOR_FILES = (
    *("*processor_config.json", "tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "chat_template.*"),
    *("vocab.json", "vocab.txt", "merges.txt", "*.model", "*.tiktoken", "*processing_*.py", "tokenization_*.py"),
)


@dataclass(frozen=True)
class Location:
    """A folder, or a commit of a Hub repository."""

    name: str
    commit: str | None = None

    def components(self) -> set[str]:
        """Those of a processor that it has. A whole model on the Hub is taken to have both."""
        return {name for name, files in _COMPONENTS.items() if self.commit or matching(Path(self.name), files)}

    def has_processor(self) -> bool:
        return len(self.components()) == len(_COMPONENTS)

    def processor_revision(self) -> str:
        return self.commit or files_revision(matching(Path(self.name), _PROCESSOR_FILES))


@dataclass(frozen=True)
class Adapter:
    name: str
    folder: Path
    trained_on: str  # the base that its config names, if any


@dataclass(frozen=True)
class CheckpointFiles:
    name: str
    model: Location  # of the whole weights: an adapter's base
    processor: Location
    identity: dict[str, Any]  # its part of the model's
    adapter: Adapter | None = None
    own_components: dict[str, Location] = field(default_factory=dict)  # that take the place of the processor's


def is_folder(name: str) -> bool:
    return bool(name) and Path(name).expanduser().is_dir()


def full_name(name: str) -> str:
    """The name that a run stores: a folder's is its absolute path, so that a resume works from anywhere."""
    return str(Path(name).expanduser().resolve()) if is_folder(name) else name


def find_files(
    name: str,
    revision: str | None = None,
    base_model: str | None = None,
    processor: str | None = None,
    stored: Mapping[str, Any] | None = None,
) -> CheckpointFiles:
    """`stored` is the identity that a run began with, whose Hub commits it stays on."""
    stored = stored or {}
    stored_own, _, stored_base = stored.get("weights", "").partition("+")
    own, adapter, weights = _find_own(name, revision, stored_own)
    if base_model and not adapter:
        raise InputError(
            f"Setting base_model is for adapters, and '{name}' is a whole model. To take another's processor, use processor=."
        )
    model = own
    if adapter:
        model = _find_base(adapter, base_model, stored_base)
        weights += f"+{model.commit or _folder_revision(Path(model.name))}"

    stored_processor = stored.get("processor_files", [""])[-1]
    if processor:
        chosen = _find_other(processor, stored_processor, f"The processor '{processor}'", "Correct the setting.")
        locations = [chosen] if own.has_processor() else [own, chosen]
    else:
        locations = [own, Location(str(Path(own.name).parent)), model]
    whole, components = _find_processor(locations)
    identity: dict[str, Any] = {"weights": weights}
    if borrowed := [location for location in (*components.values(), whole) if location != own]:
        identity["processor_files"] = [location.processor_revision() for location in borrowed]
    return CheckpointFiles(name, model, whole, identity, adapter, components)


def _find_own(name: str, revision: str | None, stored: str) -> tuple[Location, Adapter | None, str]:
    """The model's own files, the adapter that they are if so, and their revision."""
    folder = Path(name)
    if name and folder.is_dir():
        if revision:
            raise InputError(f"Setting revision is for Hub models, and {name} is a folder. Leave it out.")
        if not _is_adapter(folder):
            return Location(name), None, _folder_revision(folder)
        files = matching(folder, (ADAPTER_CONFIG, *_ADAPTER_WEIGHTS, *_PROCESSOR_FILES))
        return Location(name), _read_adapter(name, folder), files_revision(files)
    config = hub_config(name, stored or revision)
    commit = config.parent.name
    if config.name != ADAPTER_CONFIG:
        return Location(name, commit), None, commit
    folder = _download_adapter(name, commit)
    return Location(str(folder)), _read_adapter(name, folder), commit


def _is_adapter(folder: Path) -> bool:
    """Some trainers save the base's config.json beside an adapter."""
    return (folder / ADAPTER_CONFIG).is_file() and not weight_files(folder)


def _download_adapter(name: str, commit: str) -> Path:
    from huggingface_hub import constants, snapshot_download

    wanted = [ADAPTER_CONFIG, *_ADAPTER_WEIGHTS, *_PROCESSOR_FILES]
    options: dict[str, Any] = {
        "allow_patterns": wanted,
        "ignore_patterns": "*/*",
        "local_files_only": constants.HF_HUB_OFFLINE,
    }
    try:
        return Path(snapshot_download(name, revision=commit, **options))
    except OSError as error:
        raise InputError(f"Adapter '{name}' cannot be downloaded ({first_line(error)}). Try again.") from None


def _read_adapter(name: str, folder: Path) -> Adapter:
    if not matching(folder, _ADAPTER_WEIGHTS):
        raise InputError(f"Adapter '{name}' has no weights ({' or '.join(_ADAPTER_WEIGHTS)}). Copy or download them.")
    try:
        base = json.loads((folder / ADAPTER_CONFIG).read_bytes()).get("base_model_name_or_path")
    except (OSError, ValueError, AttributeError) as error:
        raise InputError(
            f"The {ADAPTER_CONFIG} of '{name}' cannot be read ({first_line(error)}). Copy or save it again."
        ) from None
    return Adapter(name, folder, str(base or ""))


def _find_base(adapter: Adapter, given: str | None, stored: str) -> Location:
    remedy = "Say where it is, with --set base_model=FOLDER or a Hub id."
    if not (name := given or adapter.trained_on):
        raise InputError(f"Adapter '{adapter.name}' does not name its base. {remedy}")
    about = f"The base '{name}' of adapter '{adapter.name}'"
    revision = None if given else json.loads((adapter.folder / ADAPTER_CONFIG).read_bytes()).get("revision")
    base = _find_other(name, stored, about, remedy, revision)
    if not base.commit and _is_adapter(Path(base.name)):
        raise InputError(f"{about} is an adapter too. Merge that one, and give the result as --set base_model=FOLDER.")
    return base


def _find_other(name: str, stored: str, about: str, remedy: str, revision: str | None = None) -> Location:
    if is_folder(name):
        return Location(full_name(name))
    if name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise InputError(f"{about} is no folder here. {remedy}")
    if stored and not stored.startswith("sha256:"):
        with suppress(InputError):  # another repository, which the run will then be refused for
            return Location(name, hub_config(name, stored).parent.name)
    try:
        return Location(name, hub_config(name, revision).parent.name)
    except InputError as error:
        raise InputError(f"{about} is not at hand. {error} {remedy}") from None


def _find_processor(locations: list[Location]) -> tuple[Location, dict[str, Location]]:
    """The first whole processor, and any component that comes before it: a tokenizer saved alone may have new tokens."""
    components: dict[str, Location] = {}
    for location in locations:
        if location.has_processor():
            return location, components
        components = dict.fromkeys(location.components(), location) | components
    return locations[-1], {}  # refused once the config is read, which may show a deeper fault


def matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [file for pattern in patterns for file in folder.glob(pattern)]


def weight_files(folder: Path) -> list[Path]:
    """Of a whole model, so not an adapter's."""
    return [file for file in matching(folder, _WEIGHT_PATTERNS) if not file.name.startswith("adapter_model")]


def _folder_revision(folder: Path) -> str:
    if not (folder / "config.json").is_file():
        raise InputError(
            f"{folder} has no config.json or adapter_config.json. Give the folder that save_pretrained wrote, or a Hub id."
        )
    weights = matching(folder, _WEIGHT_PATTERNS)
    if not weights:
        raise InputError(f"{folder} has no weights (*.safetensors or pytorch_model*.bin). Copy or download them.")
    shaping = [file for file in matching(folder, _SHAPING_PATTERNS) if file.name not in _TRAINER_FILES]
    return files_revision([*weights, *shaping])


def files_revision(files: Iterable[Path]) -> str:
    try:
        return f"sha256:{digest({file.name: _remembered_sha256(file) for file in files})}"
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}). Copy or download it again.") from None


def _remembered_sha256(file: Path) -> str:
    """Hashing gigabytes at every resume is slow."""
    if file.stat().st_size < 1 << 26:
        return file_sha256(file)
    stamp = file_stamp(file)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    note = cache / "seerdb" / f"{digest(str(file.resolve()))}.json"
    with suppress(OSError, ValueError):
        old_stamp, sha256 = json.loads(note.read_text())
        if old_stamp == stamp:
            return sha256
    sha256 = file_sha256(file)
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps([stamp, sha256]))
    return sha256


def hub_config(name: str, revision: str | None) -> Path:
    """A Hub model's config.json, or an adapter's adapter_config.json, in the cache's folder of its commit."""
    from huggingface_hub import errors, hf_hub_download

    try:
        try:
            return Path(hf_hub_download(name, "config.json", revision=revision))
        except errors.EntryNotFoundError as missing:
            try:
                return Path(hf_hub_download(name, ADAPTER_CONFIG, revision=revision))
            except errors.EntryNotFoundError:
                raise missing from missing.__cause__
    except errors.GatedRepoError:
        raise InputError(
            f"Model '{name}' is gated. Accept its terms at https://huggingface.co/{name}, then run `hf auth login`."
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"Model '{name}' has no revision '{revision}'. Give a branch, tag or commit of it.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"Unknown model '{name}': it is not a folder or a public Hugging Face model. "
            "Check the spelling; for a private model, run `hf auth login`."
        ) from None
    except (OSError, errors.EntryNotFoundError) as error:
        raise InputError(
            f"Unknown model '{name}': it is not a folder, and Hugging Face did not provide it "
            f"({first_line(error.__cause__ or error)}). Check the spelling, your access and the connection."
        ) from None
