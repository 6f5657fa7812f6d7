"""Fetching data: publishers' servers, folders of shards, and the Hugging Face Hub."""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seerdb.core.errors import InputError
from tests.datasets.building import build, image, shown
from tests.support.servers import serving
from tests.support.tables import write_image


class Publisher:
    """Serves files by a part of their address, with ranges, and cuts the first reply for each short."""

    def __init__(self, files):
        self.files, self.requests = files, []

    def __call__(self, request):
        name = next((name for name in self.files if name in request.path), None)
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        self.requests.append((name, start))
        if name is None:
            return request.reply(404, b"")
        data = self.files[name]
        status, part = (206, data[start:]) if start else (200, data[:20])
        request.reply(status, part, {"Content-Length": len(data) - start, "ETag": '"1"'})


def archive(files, *others):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for member in others:
            tar.addfile(member)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


@pytest.fixture(autouse=True)
def no_wait_between_attempts(monkeypatch):
    monkeypatch.setattr("seerdb.datasets.files.sources.time", SimpleNamespace(sleep=lambda seconds: None))


def download(project, mirror, *source, code=0):
    return project.cli("import", *source, "--name", "d", "--download", "--mirror", mirror, code=code)


def test_vsr_resumes_and_reuses_images_on_disk(project, tmp_path):
    row = {"image_link": "x/train2017/x", "caption": "The cat is on the mat.", "label": 1, "relation": "on"}
    rows = [row | {"image": f"00000000000{n}.jpg"} for n in (1, 2)]
    photo = write_image(tmp_path / "coco/train2017/000000000001.jpg").read_bytes()
    publisher = Publisher(
        {"splits/random/test.jsonl": "\n".join(map(json.dumps, rows)).encode(), "train2017/000000000002.jpg": photo}
    )
    with serving(publisher) as mirror:
        for _ in range(2):
            download(project, mirror, "vsr", tmp_path / "vsr/test.jsonl", "--images", tmp_path / "coco")
    assert publisher.requests == [(name, start) for name in publisher.files for start in (0, 20)]
    assert project.value("SELECT n FROM datasets") == 2


def test_whatsup_unpacks_only_its_own_images(project, tmp_path):
    captions = ["A cup on a desk", "A cup under a desk"]
    listing = [{"image_path": "data/controlled_images/a_on_b.jpeg", "caption_options": captions}]
    link = tarfile.TarInfo("controlled_images")
    link.type, link.linkname = tarfile.SYMTYPE, ".."
    photo = write_image(tmp_path / "source.jpg").read_bytes()
    packed = archive({"../escaped.txt": b"x", "./controlled_images/a_on_b.jpeg": photo}, link)
    with serving(Publisher({"1ap8mmmp": json.dumps(listing).encode(), "19KGYVQj": packed})) as mirror:
        download(project, mirror, "whatsup", tmp_path / "w/controlled_images_dataset.json")
    found = sorted(str(file.relative_to(tmp_path)) for file in tmp_path.rglob("*") if file.is_file())
    assert found == ["source.jpg", "w/controlled_images/a_on_b.jpeg", "w/controlled_images_dataset.json"]


def test_gsrbench_and_a_quota_page(project, tmp_path):
    listing = json.dumps([[9, "A photo of a cup above a desk", "A photo of a cup below a desk"]]).encode()
    photo = write_image(tmp_path / "source.jpg").read_bytes()
    with serving(lambda request: request.reply(200, b"<html>", {"Content-Type": "text/html"})) as mirror:
        assert "gave a web page" in download(project, mirror, "gsrbench", tmp_path / "gsr", code=1).stderr
    files = {
        "1TCEoM0m": listing,
        "1sjVG5O3": listing,
        "val2017/000000000009.jpg": photo,
        "1idW7Buo": archive({"vg_images/9.jpg": photo}),
    }
    with serving(Publisher(files)) as mirror:
        download(project, mirror, "gsrbench", tmp_path / "gsr")
    assert project.value("SELECT n FROM datasets") == 4


@pytest.fixture(scope="module")
def release(folder):
    """Shards as the `datasets` library writes them."""
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(
        question=datasets.Value("string"),
        images=[datasets.Image()],
        depth_map=datasets.Image(),
        choices=[datasets.Value("string")],
        answer=datasets.ClassLabel(names=["A", "B"]),
    )
    for name, numbers in (("test-00000-of-00002", [0, 1]), ("test-00001-of-00002", [2]), ("val-00000-of-00001", [3])):
        pictures = [{"bytes": image(folder, number), "path": "x.png"} for number in numbers]
        row = {"question": name, "images": pictures, "depth_map": pictures[0], "choices": ["up", "down"], "answer": 1}
        (folder / "release/count").mkdir(parents=True, exist_ok=True)
        datasets.Dataset.from_list([row], features).to_parquet(folder / f"release/count/{name}.parquet")
    return folder / "release"


def test_shards_and_the_datasets_library_give_the_same(folder, release, tmp_path):
    params = {"config": "count", "split": "test", "cache_dir": str(tmp_path)}
    with pytest.raises(InputError, match="row 1: 'depth_map' has a file"):
        build(release, params=params)
    shards = build(release, unread := ["metadata=depth_map"], params=params)
    assert shown(folder, shards) == [[0, 1], [2]]
    assert [(s.sample_id, s.answer, s.metadata) for s in shards.samples] == [("1", "down", None), ("2", "down", None)]
    assert build(release / "count/test-*.parquet", unread).samples == shards.samples
    with pytest.raises(InputError, match=r"count/test, count/val\. Choose one"):
        build(release)

    files = [{"split": split, "path": f"count/{split}-*"} for split in ("test", "val")]
    (release / "README.md").write_text(
        f"---\nconfigs: {json.dumps([{'config_name': 'count', 'data_files': files}])}\n---\n"
    )
    assert build(release, unread, params=params).samples == shards.samples
    for name, value, message in (
        ("split", None, "splits test, val"),
        ("split", "tst", "'test'"),
        ("config", "x", "count"),
    ):
        with pytest.raises(InputError, match=message):
            build(release, params=params | {name: value})


def test_a_hub_id_is_streamed(project, folder, release):
    files, commit = {file.name: file.read_bytes() for file in release.glob("count/*.parquet")}, "c" * 40

    def hub(request):
        path = unquote(urlsplit(request.path).path)
        tree = [{"type": "file", "path": name, "size": len(data), "oid": commit} for name, data in files.items()]
        if path.endswith(f"/tree/{commit}") or "/paths-info/" in path:
            asked = [file for file in tree if not request.body or file["path"].encode() in request.body]
            return request.reply(200, json.dumps(asked).encode())
        if path.startswith("/api/") and "/tree/" not in path:
            return request.reply(200, json.dumps({"id": "lab/bench", "sha": commit}).encode())
        if (data := files.get(path.rpartition("/")[2])) is None:
            return request.reply(404, b"{}", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        start, end = re.findall(r"\d+", request.headers.get("Range", f"0-{len(data)}"))
        return request.reply(200, data[int(start) : int(end) + 1])

    # The library's download counter and dataset viewer are on hosts of their own, so both are off.
    main = "import datasets, runpy; datasets.config.USE_PARQUET_EXPORT = False; runpy.run_module('seerdb', None, '__main__')"
    command = ["import", "table", "lab/bench", "--set", "split=test", "--name", "d", "--db", project.db.path]
    command += ["--column", "metadata=depth_map"]
    with serving(hub) as address:
        env = {"HF_ENDPOINT": address, "HF_HOME": str(project.folder / "home"), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        env |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        env |= {"no_proxy": "*", "USE_TORCH": "0"}  # torch would take seconds to import
        subprocess.run([sys.executable, "-c", main, *command], env=os.environ | env, check=True)
    first, second = (hashlib.sha256(image(folder, number)).hexdigest() for number in (0, 2))
    stored = project.tuples("SELECT sample_id, image_sha256, answer FROM samples ORDER BY ALL")
    assert stored == [("1", first, "down"), ("2", second, "down")]


def test_an_image_folder_in_an_archive(folder, tmp_path):
    pytest.importorskip("datasets")
    (folder / "zipped").mkdir()
    with zipfile.ZipFile(folder / "zipped/test.zip", "w") as archive:
        archive.write(folder / "3.png", "3.png")
        archive.writestr("metadata.jsonl", json.dumps({"file_name": "3.png", "question": "What?", "answer": "x"}))
    assert shown(folder, build(folder / "zipped", params={"cache_dir": str(tmp_path)})) == [[3]]


def test_a_fault_names_its_shard(folder, tmp_path):
    for number, question in enumerate(["<image 2>?", "Fine?"]):
        rows = [{"image": image(folder, 0), "question": question, "answer": "x"}]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"test-{number}.parquet")
    with pytest.raises(InputError, match=r"test-0\.parquet, row 1: <image 2> has no image"):
        build(tmp_path)
