"""Each publisher's format, on real samples where there are any, against counts made here."""

import csv
import hashlib
import json
from collections import Counter, defaultdict
from itertools import permutations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seerdb.core.errors import InputError
from seerdb.datasets.formats import FORMATS
from seerdb.datasets.formats.statements import parse_caption
from tests.datasets.building import build
from tests.support.published import write_bytes
from tests.support.tables import write_image

SCENE_WORDS = {
    "left_right": {"to the left of": "left_of", "to the right of": "right_of"},
    "vertical": {"on": "on", "on top of": "on", "above": "above", "over": "above"}
    | dict.fromkeys(["below", "under", "underneath", "beneath"], "below"),
    "topology": dict.fromkeys(["in", "inside", "inside of"], "inside")
    | dict.fromkeys(["contain", "contains"], "contains"),
    "depth": {"behind": "behind", "in front of": "in_front_of"},
}


def imported(format, path, **options):
    dataset = build(path, format=format, **options)
    return dataset.summary, dataset.samples


def stand_ins(folder, paths):
    """One image at every path."""
    data = write_image(folder / "stand-in.png", (16, 12)).read_bytes()
    for path in set(paths):
        write_bytes(folder / path, data)
    return folder


def settled(triples):
    """The distinct (image, subject, object, target) that names can settle."""
    targets = defaultdict(set)
    for image, subject, predicate, object in triples:
        for family, words in SCENE_WORDS.items():
            if predicate in words and subject != object:
                targets[image, subject, object, family].add(words[predicate])
    return {
        (f"vg:{image}", subject, object, *found)
        for (image, subject, object, _), found in targets.items()
        if len(found) == 1
    }


def tuples(samples):
    return sorted((s.image_id, s.subject, s.object, s.answer) for s in samples)


def test_gqa(data):
    graphs = json.loads((file := data / "gqa/val_sceneGraphs.json").read_text())
    objects = {image: graph["objects"] for image, graph in graphs.items()}
    triples = [
        (i, o["name"], r["name"], own[r["object"]]["name"])
        for i, own in objects.items()
        for o in own.values()
        for r in o["relations"]
    ]
    summary, samples = imported("gqa", file)
    assert summary["read"] == 3754 == len(samples) + sum(summary["left_out"].values())
    assert tuples(samples) == sorted(settled(triples))
    for s in samples:
        names = Counter(o["name"] for o in objects[s.image_id[3:]].values())
        assert s.hard == (max(names[s.subject], names[s.object]) > 1)
    assert 0.45 < np.mean([s.options[0] == s.answer for s in samples if s.family == "left_right"]) < 0.55

    (summary, one), (_, other) = (imported("gqa", file, max_per_relation=5, seed=seed) for seed in (1, 2))
    assert max(summary["relations"].values()) == 5 and tuples(one) != tuples(other)


def test_visual_genome(data, tmp_path):
    file = data / "visual_genome/relationships.json"

    def name(entity):
        return " ".join((entity.get("name") or entity["names"][0]).lower().split())

    rows = [(graph["image_id"], row) for graph in json.loads(file.read_text()) for row in graph["relationships"]]
    images = stand_ins(tmp_path, [f"VG_100K{'_2' * (number % 2)}/{number}.jpg" for number in range(1, 36)])
    summary, samples = imported("vg", file, images=images)
    assert summary["read"] == 1173 == len(samples) + sum(summary["left_out"].values())
    assert tuples(samples) == sorted(
        settled((image, name(r["subject"]), r["predicate"].lower(), name(r["object"])) for image, r in rows)
    )


def test_coco(data):
    file = data / "coco/annotations/instances_val2017.json"
    coco, expected = json.loads(file.read_text()), []
    names = {category["id"]: category["name"] for category in coco["categories"]}
    for image in coco["images"]:
        own = [a for a in coco["annotations"] if a["image_id"] == image["id"]]
        alone = [a for a in own if [b["category_id"] for b in own].count(a["category_id"]) == 1 and not a["iscrowd"]]
        large = [a for a in alone if a["bbox"][2] * a["bbox"][3] >= image["width"] * image["height"] / 100]
        for a, b in permutations(large, 2):
            for axis, side, answers in ((0, "width", ("left_of", "right_of")), (1, "height", ("above", "below"))):
                apart = (a["bbox"][axis] + a["bbox"][axis + 2] / 2) - (b["bbox"][axis] + b["bbox"][axis + 2] / 2)
                if abs(apart) >= image[side] / 5:
                    pair = names[a["category_id"]], names[b["category_id"]]
                    expected.append((f"coco:{image['id']}", *pair, answers[apart > 0]))
    summary, samples = imported("coco", file)
    assert summary["read"] == 472 and tuples(samples) == sorted(expected)


def test_every_row_of_vsrs_test_split_parses(data, tmp_path):
    file = data / "vsr/splits/random/test.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    images = stand_ins(tmp_path, [row["image"] for row in rows])
    summary, samples = imported("vsr", file, images=images)
    assert summary["read"] == len(samples) == 2195
    for row, s in zip(rows, samples, strict=True):
        verb = "" if row["relation"] in ("contains", "consists of", "has as a part") else "is "
        assert row["caption"] == f"The {s.subject} {verb}{row['relation']} the {s.object}."
        assert s.answer == ("no", "yes")[row["label"]]
    assert (summary["relations"]["below"], summary["relations"]["touching"]) == (64 + 114 + 53, 273)
    four = ("left_right", "vertical", "topology", "depth")
    assert imported("vsr", file, images=images, families=four)[0]["kept"] == 1249
    assert imported("vsr", file, skip_missing=True)[0]["kept"] == 46
    assert imported("vsr", data / "vsr/data_files/all_vsr_validated_data.jsonl")[0]["images"] == 38


@pytest.mark.parametrize(
    ("name", "count"), [("controlled_images_dataset.json", 332), ("controlled_clevr_dataset.json", 328)]
)
def test_whatsup(data, tmp_path, name, count):
    rows = json.loads((data / "whatsup" / name).read_text())
    summary, samples = imported(
        "whatsup", data / "whatsup" / name, images=stand_ins(tmp_path, [row["image_path"][5:] for row in rows])
    )
    assert (summary["read"], len(samples)) == (count, 4 * count)
    true = [s for s in samples if s.answer == "yes"]
    words = {"below": "under", "in_front_of": "in-front_of"}
    assert len(true) == count and all(f"_{words.get(s.relation, s.relation)}_" in s.image_path for s in true)
    assert all(s.metadata["caption"].startswith(f"A {s.subject} ") for s in samples)


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A photo of a dining table to the left of a person", ("dining table", "left_of", "person")),
        ("A photo of a tank top to the behind of a traffic light", ("tank top", "behind", "traffic light")),
        ("A photo of a tank top on a bed", ("tank top", "on", "bed")),
        ("A photo of a man in a hat to the front of a back door", ("man in a hat", "in_front_of", "back door")),
        ("A photo of a kite to the top of a tree", ("kite", "above", "tree")),
        ("A photo of an apple below an orange.", ("apple", "below", "orange")),
        ("A photo of a front wheel above skis", ("front wheel", "above", "skis")),
    ],
)
def test_captions(caption, expected):
    assert parse_caption(caption) == expected


def test_gsrbench(tmp_path):
    captions = ["A photo of a cup to the left of a dog", "A photo of a cup to the right of a dog"]
    for origin in ("coco", "vg"):
        (tmp_path / f"{origin}_qa_two_obj.json").write_text(json.dumps([[139, *captions]]))
    stand_ins(tmp_path, ["val2017/000000000139.jpg", "vg_images/139.jpg"])
    found = [(s.image_id, s.relation, s.answer) for s in imported("gsrbench", tmp_path)[1]]
    assert found == [
        (f"{origin}:139", *rest) for origin in ("coco", "vg") for rest in (("left_of", "yes"), ("right_of", "no"))
    ]


def test_spatialsense_boxes_are_reordered(tmp_path):
    entities = {"subject": {"name": "cup", "bbox": [1, 5, 2, 9]}, "object": {"name": "desk", "bbox": [4, 12, 0, 16]}}
    row, size = {"predicate": "under", "label": False, **entities}, {"width": 16, "height": 12}
    urls = {"test": "https://farm.example/1/a.jpg", "train": "/images/nyu/b.png"}
    images = [size | {"url": url, "split": split, "annotations": [row | {"_id": split}]} for split, url in urls.items()]
    (file := tmp_path / "annotations.json").write_text(json.dumps(images))
    stand_ins(tmp_path, ["images/flickr/a.jpg", "images/nyu/b.png"])
    assert len(imported("spatialsense", file)[1]) == 2
    [s] = imported("spatialsense", file, params={"split": "test"})[1]
    assert (s.relation, s.answer, s.subject_box, s.image_path) == ("below", "no", (2, 1, 9, 5), "flickr/a.jpg")


def test_aro(tmp_path):
    row = {"image_path": "7.jpg", "bbox_x": 2, "bbox_y": 1, "bbox_w": 8, "bbox_h": 6, "relation_name": "to the left of"}
    (tmp_path / "aro.json").write_text(json.dumps([row | {"true_caption": "a b", "false_caption": "b a"}]))
    stand_ins(tmp_path, ["images/7.jpg"])
    [s] = imported("aro", tmp_path / "aro.json")[1]
    assert (s.image_id, s.answer, sorted(s.options)) == ("vg:7", "a b", ["a b", "b a"])
    assert s.crop == (2, 1, 10, 7)


@pytest.mark.parametrize(("name", "present"), [("swap_obj", 5), ("replace_rel", 26)])
def test_sugarcrepe(data, name, present):
    rows = json.loads((file := data / f"sugarcrepe/{name}.json").read_text())
    summary, samples = imported("sugarcrepe", file, images=data / "coco/val2017", skip_missing=True)
    assert (summary["read"], len(samples)) == (80, present)
    assert all(s.answer.split() == rows[s.sample_id.rpartition("-")[2]]["caption"].split() for s in samples)
    assert {s.options.index(s.answer) for s in samples} == {0, 1}


def test_hallusionbench(data, tmp_path):
    rows = json.loads((file := data / "hallusionbench/HallusionBench.json").read_text())
    summary, samples = imported(
        "hallusionbench", file, images=stand_ins(tmp_path, [row["filename"] for row in rows if row["filename"]])
    )
    assert summary["read"] == len(samples) == 47
    assert [(s.answer == "yes", s.image_path is None) for s in samples] == [
        (r["gt_answer"] == "1", r["visual_input"] == "0") for r in rows
    ]


def test_pathfinder(tmp_path):
    (tmp_path / "metadata").mkdir()
    rows = [["imgs/0", f"sample_{n}.png", n, n % 2, 1.8, 14, 4, 5, 2, 1, 1] for n in range(3)]
    np.save(tmp_path / "metadata/0.npy", np.array(rows))
    stand_ins(tmp_path, [*(f"imgs/0/sample_{n}.png" for n in range(3)), "images/a.png"])
    samples = imported("pathfinder", tmp_path)[1]
    assert [s.answer for s in samples] == ["no", "yes", "no"] and samples[0].metadata["contour_length"] == "14"
    (tmp_path / "annotations.txt").write_bytes(b"007\ta.png\tConnected?\tYes\r\n\r\n")
    [s] = imported("pathfinder", tmp_path)[1]
    assert (s.sample_id, s.question, s.answer) == ("007", "Connected?", "yes")


def test_pathfinder_as_text_and_beside_its_combined_files(project, tmp_path):
    rows = [[f"imgs/{n // 2}", f"sample_{n % 2}.png", n % 2, n // 3, 1.0, 14, 4, 2, 0.5, 1, 1] for n in range(4)]
    level, expected = tmp_path / "curv_baseline", [(f"{r[0]}/{r[1][:-4]}", ("no", "yes")[r[3]]) for r in rows]
    stand_ins(level, [f"{row[0]}/{row[1]}" for row in rows])
    (metadata := level / "metadata").mkdir()
    for batch, ending in enumerate(("\n", "\r\n")):
        lines = [" ".join(map(str, row)) + ending for row in rows[2 * batch : 2 * batch + 2]]
        (metadata / f"{batch}.npy").write_bytes("".join(lines).encode())
    np.save(metadata / "combined.npy", np.array(rows, dtype="S"))  # as Python 2 saves strings
    np.save(metadata / "combined_2.npy", np.array(rows[::-2], dtype="S"))
    assert "Give one of its folders: curv_baseline" in project.refused("import", "pathfinder", tmp_path, "--name", "d")

    project.cli("import", "pathfinder", level, "--name", "d")
    summary, samples = imported("pathfinder", level)
    assert [(s.sample_id, s.answer) for s in samples] == expected and "combined.npy" in summary["notes"][0]
    (metadata / "1.npy").write_text("imgs/1 sample_0.png 0 1\nimgs/1 sample_1.png\n")
    assert "1.npy, line 2: it needs" in project.refused("import", "pathfinder", level, "--name", "d")
    for batch in range(2):
        (metadata / f"{batch}.npy").unlink()
    assert "nothing changed" in project.cli("import", "pathfinder", level, "--name", "d").stdout


def assert_depth(sample, image_id, label):
    odd = hashlib.sha1(image_id.encode()).digest()[-1] % 2
    assert sample.question.startswith("Is the red" if odd else "Is the green")
    assert sample.answer == ("no", "yes")[label ^ odd]


def test_vpt_sheets(data, tmp_path):
    for name, folder, kept in (("val_depth", "train", 60), ("val_perspective", "train", 60), ("human", "test", 120)):
        rows = list(csv.DictReader((file := data / f"3dpc/{name}_balanced.csv").read_text().splitlines()))
        summary, samples = imported(
            "vpt", file, images=stand_ins(tmp_path, [f"{folder}/{row['img_url']}" for row in rows])
        )
        assert (summary["read"], len(samples)) == (60, kept)
        for row, s in zip(rows, samples[kept // 60 - 1 :: kept // 60], strict=True):
            label = int(float(row.get("label") or row["depth_label"]))
            if name == "val_perspective":
                assert (s.sample_id, s.answer) == (row["img_url"], ("no", "yes")[label])
            else:
                assert_depth(s, row["img_url"], label)


@pytest.mark.parametrize("through_datasets", [False, True])
def test_vpt_release_with_images_as_bytes(tmp_path, through_datasets):
    images = [write_image(tmp_path / "x.png", seed=n).read_bytes() for n in range(6)]
    rows = [
        {"image": {"bytes": image, "path": None}, "label": n % 2, "img_id": f"id{n}", "category": "chair"}
        for n, image in enumerate(images)
    ]
    (release := tmp_path / "release").joinpath("depth").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), release / "depth/test-00000-of-00001.parquet")
    if through_datasets:
        (release / "README.md").write_text(
            "---\nconfigs:\n- config_name: depth\n  data_files:\n  - split: test\n    path: depth/test-*\n---\n"
        )
    params = {"config": "depth", "split": "test", "cache_dir": str(tmp_path / "cache")}
    samples = imported("vpt", release, params=params, limit=4)[1]
    assert len(samples) == 4
    for n, s in enumerate(samples):
        assert_depth(s, f"id{n}", n % 2)
        assert (tmp_path / "bytes" / s.image_path).read_bytes() == images[n]


@pytest.mark.parametrize("format", FORMATS)
def test_a_wrong_or_cut_off_file_is_named(tmp_path, format):
    for content in ('[{"a": 1}]', '{"a": {"b": 1}}', '{"a": [1, 2', "[" * 50_000, ""):
        (file := tmp_path / "coco_depth.json").write_text(content)
        with pytest.raises(InputError, match=file.name):
            imported(format, file)
