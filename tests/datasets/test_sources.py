import io
import json
import tarfile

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
        request.reply(
            206 if start else 200,
            data[start:] if start else data[:20],
            {"Content-Length": len(data) - start, "ETag": '"1"'},
        )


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


def test_vsr_resumes_and_reuses_images_on_disk(project, tmp_path):
    rows = [
        {
            "image": f"00000000000{n}.jpg",
            "image_link": "x/train2017/x",
            "caption": "The cat is on the mat.",
            "label": 1,
            "relation": "on",
        }
        for n in (1, 2)
    ]
    image = write_image(tmp_path / "coco/train2017/000000000001.jpg").read_bytes()
    publisher = Publisher(
        {"splits/random/test.jsonl": "\n".join(map(json.dumps, rows)).encode(), "train2017/000000000002.jpg": image}
    )
    with serving(publisher) as mirror:
        for _ in range(2):
            project.cli(
                "import",
                "vsr",
                tmp_path / "vsr/test.jsonl",
                "--images",
                tmp_path / "coco",
                "--name",
                "d",
                "--download",
                "--mirror",
                mirror,
            )
    assert publisher.requests == [(name, start) for name in publisher.files for start in (0, 20)]
    assert project.value("SELECT n FROM datasets") == 2


def test_whatsup_unpacks_only_its_own_images(project, tmp_path):
    listing = [
        {
            "image_path": "data/controlled_images/a_on_b.jpeg",
            "caption_options": ["A cup on a desk", "A cup under a desk"],
        }
    ]
    link = tarfile.TarInfo("controlled_images")
    link.type, link.linkname = tarfile.SYMTYPE, ".."
    image = write_image(tmp_path / "source.jpg").read_bytes()
    packed = archive({"../escaped.txt": b"x", "./controlled_images/a_on_b.jpeg": image}, link)
    with serving(Publisher({"1ap8mmmp": json.dumps(listing).encode(), "19KGYVQj": packed})) as mirror:
        project.cli(
            "import",
            "whatsup",
            tmp_path / "w/controlled_images_dataset.json",
            "--name",
            "d",
            "--download",
            "--mirror",
            mirror,
        )
    found = sorted(str(file.relative_to(tmp_path)) for file in tmp_path.rglob("*") if file.is_file())
    assert found == ["source.jpg", "w/controlled_images/a_on_b.jpeg", "w/controlled_images_dataset.json"]


def test_gsrbench_and_a_quota_page(project, tmp_path):
    listing = json.dumps([[9, "A photo of a cup above a desk", "A photo of a cup below a desk"]]).encode()
    image = write_image(tmp_path / "source.jpg").read_bytes()
    command = ("import", "gsrbench", tmp_path / "gsr", "--name", "d", "--download", "--mirror")
    with serving(lambda request: request.reply(200, b"<html>", {"Content-Type": "text/html"})) as mirror:
        assert "gave a web page" in project.cli(*command, mirror, code=1).stderr
    files = {
        "1TCEoM0m": listing,
        "1sjVG5O3": listing,
        "val2017/000000000009.jpg": image,
        "1idW7Buo": archive({"vg_images/9.jpg": image}),
    }
    with serving(Publisher(files)) as mirror:
        project.cli(*command, mirror)
    assert project.value("SELECT n FROM datasets") == 4
