"""Naming a checkpoint's exact contents: a Hub commit, or a digest of a folder's files."""

import json
import os
from contextlib import suppress
from pathlib import Path

from seerdb.core.errors import InputError, first_line
from seerdb.core.hashing import digest, file_sha256, file_stamp

_WEIGHT_PATTERNS = ("*.safetensors", "pytorch_model*.bin")
_SHAPING_PATTERNS = ("*.json", "*.jinja", "*.model", "*.tiktoken", "*.py", "merges.txt", "vocab.txt")
_TRAINER_FILES = ("trainer_state.json", "all_results.json", "train_results.json", "eval_results.json")


def folder_revision(folder: Path) -> str:
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json. Give the folder that save_pretrained wrote, or a Hub id.")
    weights = [file for pattern in _WEIGHT_PATTERNS for file in folder.glob(pattern)]
    if not weights:
        raise InputError(f"{folder} has no weights (*.safetensors or pytorch_model*.bin). Copy or download them.")
    shaping = [
        file for pattern in _SHAPING_PATTERNS for file in folder.glob(pattern) if file.name not in _TRAINER_FILES
    ]
    try:
        sums = {file.name: _remembered_sha256(file) for file in weights} | {f.name: file_sha256(f) for f in shaping}
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}). Copy or download it again.") from None
    return f"sha256:{digest(sums)}"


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


def hub_revision(name: str, revision: str | None) -> str:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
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
