import json
import shutil
import tarfile

import pytest

from tests.compat import observe
from tests.compat.keep import PLACE, RELEASES


def as_shown_today(row):
    """Releases up to 4b53dd4 showed an unanswered sample as wrong, and an unknown count of tokens as 0."""
    if row.get("status") in ("failed", "pending") and "correct" in row:
        row["correct"] = None
    if row.get("input_tokens") == 0:
        row["input_tokens"] = row["output_tokens"] = None
    return row | {name: None for name in ("tokens", "tokens_per_sample") if row.get(name) == 0}


@pytest.fixture(scope="session", params=sorted(RELEASES.glob("*.tar.xz")), ids=lambda path: path.name.split(".")[0])
def release(request, tmp_path_factory):
    """A kept study, unpacked. Tests work in copies of it."""
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    pins = json.loads((folder / "pins.json").read_text(), object_hook=as_shown_today)
    # A local model's keys hold these versions. What is under test is seerdb, not this machine's libraries.
    for library, version in pins["libraries"].items():
        (about := folder / f"{library}-{version}.dist-info").mkdir()
        (about / "METADATA").write_text(f"Name: {library}\nVersion: {version}\n")
    return folder, pins


@pytest.fixture
def pins(release, tmp_path, monkeypatch):
    """What the release gave, with a copy of its study as the current folder."""
    import transformers  # noqa: F401  (before the versions above can reach it)

    monkeypatch.delenv("OPENROUTER_API_KEY", raising=False)  # so that nothing can be sent to the kept address
    with observe.inside(shutil.copytree(release[0], tmp_path / "study")) as folder:
        observe.move_study(PLACE, folder)
        yield release[1]
