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

from seerdb.datasets.formats.statements import parse_caption
from tests.support.tables import write_image

SCENE_WORDS = {
    "left_right": {"to the left of": "left_of", "to the right of": "right_of"},
    "vertical": {"on": "on", "on top of": "on", "above": "above", "over": "above"}
    | dict.fromkeys(["below", "under", "underneath", "beneath"], "below"),
    "topology": {
        "in": "inside",
        "inside": "inside",
        "inside of": "inside",
        "contain": "contains",
        "contains": "contains",
    },
    "depth": {"behind": "behind", "in front of": "in_front_of"},
}


def imported(project, format, path, *options, name="d"):
    project.cli("import", format, path, "--name", name, *options)
    summary = json.loads(project.value("SELECT summary FROM datasets WHERE dataset = ?", name))
    return summary, project.rows("FROM samples WHERE dataset = ? ORDER BY position", name)


def stand_ins(folder, paths):
    for path in set(paths):
        write_image(folder / path, (16, 12), path)
    return "--images", folder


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
    return sorted((s["image_id"], s["subject"], s["object"], s["answer"]) for s in samples)


def test_gqa(project, data):
    graphs = json.loads((data / "gqa/val_sceneGraphs.json").read_text())
    objects = {image: graph["objects"] for image, graph in graphs.items()}
    triples = [
        (i, o["name"], r["name"], own[r["object"]]["name"])
        for i, own in objects.items()
        for o in own.values()
        for r in o["relations"]
    ]
    summary, samples = imported(project, "gqa", data / "gqa/val_sceneGraphs.json")
    assert summary["read"] == 3754 == len(samples) + sum(summary["left_out"].values())
    assert tuples(samples) == sorted(settled(triples))
    for s in samples:
        names = Counter(o["name"] for o in objects[s["image_id"][3:]].values())
        assert s["hard"] == (max(names[s["subject"]], names[s["object"]]) > 1)
    assert 0.45 < np.mean([s["options"][0] == s["answer"] for s in samples if s["family"] == "left_right"]) < 0.55

    few = [
        imported(
            project, "gqa", data / "gqa/val_sceneGraphs.json", "--max-per-relation", 5, "--seed", seed, name=str(seed)
        )
        for seed in (1, 2)
    ]
    assert max(few[0][0]["relations"].values()) == 5 and tuples(few[0][1]) != tuples(few[1][1])


def test_visual_genome(project, data, tmp_path):
    file = data / "visual_genome/relationships.json"

    def name(entity):
        return " ".join((entity.get("name") or entity["names"][0]).lower().split())

    rows = [(graph["image_id"], row) for graph in json.loads(file.read_text()) for row in graph["relationships"]]
    images = stand_ins(tmp_path, [f"VG_100K{'_2' * (number % 2)}/{number}.jpg" for number in range(1, 36)])
    summary, samples = imported(project, "vg", file, *images)
    assert summary["read"] == 1173 == len(samples) + sum(summary["left_out"].values())
    assert tuples(samples) == sorted(
        settled((image, name(r["subject"]), r["predicate"].lower(), name(r["object"])) for image, r in rows)
    )


def test_coco(project, data):
    file = data / "coco/annotations/instances_val2017.json"
    coco, expected = json.loads(file.read_text()), []
    names = {category["id"]: category["name"] for category in coco["categories"]}
    for image in coco["images"]:
        own = [a for a in coco["annotations"] if a["image_id"] == image["id"]]
        alone = [a for a in own if [b["category_id"] for b in own].count(a["category_id"]) == 1 and not a["iscrowd"]]
        for a, b in permutations(
            [a for a in alone if a["bbox"][2] * a["bbox"][3] >= image["width"] * image["height"] / 100], 2
        ):
            for axis, side, answers in ((0, "width", ("left_of", "right_of")), (1, "height", ("above", "below"))):
                apart = (a["bbox"][axis] + a["bbox"][axis + 2] / 2) - (b["bbox"][axis] + b["bbox"][axis + 2] / 2)
                if abs(apart) >= image[side] / 5:
                    expected.append(
                        (f"coco:{image['id']}", names[a["category_id"]], names[b["category_id"]], answers[apart > 0])
                    )
    summary, samples = imported(project, "coco", file)
    assert summary["read"] == 472 and tuples(samples) == sorted(expected)


def test_every_row_of_vsrs_test_split_parses(project, data, tmp_path):
    file = data / "vsr/splits/random/test.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    images = stand_ins(tmp_path, [row["image"] for row in rows])
    summary, samples = imported(project, "vsr", file, *images)
    assert summary["read"] == len(samples) == 2195
    for row, s in zip(rows, samples, strict=True):
        verb = "" if row["relation"] in ("contains", "consists of", "has as a part") else "is "
        assert row["caption"] == f"The {s['subject']} {verb}{row['relation']} the {s['object']}."
        assert s["answer"] == ("no", "yes")[row["label"]]
    assert (summary["relations"]["below"], summary["relations"]["touching"]) == (64 + 114 + 53, 273)
    assert (
        imported(project, "vsr", file, *images, "--families", "left_right,vertical,topology,depth", name="four")[0][
            "kept"
        ]
        == 1249
    )
    assert imported(project, "vsr", file, "--skip-missing", name="present")[0]["kept"] == 46
    assert (
        imported(project, "vsr", data / "vsr/data_files/all_vsr_validated_data.jsonl", name="sample")[0]["images"] == 38
    )


@pytest.mark.parametrize(
    ("name", "count"), [("controlled_images_dataset.json", 332), ("controlled_clevr_dataset.json", 328)]
)
def test_whatsup(project, data, tmp_path, name, count):
    rows = json.loads((data / "whatsup" / name).read_text())
    summary, samples = imported(
        project, "whatsup", data / "whatsup" / name, *stand_ins(tmp_path, [row["image_path"][5:] for row in rows])
    )
    assert (summary["read"], len(samples)) == (count, 4 * count)
    true = [s for s in samples if s["answer"] == "yes"]
    words = {"below": "under", "in_front_of": "in-front_of"}
    assert len(true) == count and all(f"_{words.get(s['relation'], s['relation'])}_" in s["image_path"] for s in true)
    assert all(json.loads(s["metadata"])["caption"].startswith(f"A {s['subject']} ") for s in samples)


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


def test_gsrbench(project, tmp_path):
    captions = ["A photo of a cup to the left of a dog", "A photo of a cup to the right of a dog"]
    for origin in ("coco", "vg"):
        (tmp_path / f"{origin}_qa_two_obj.json").write_text(json.dumps([[139, *captions]]))
    stand_ins(tmp_path, ["val2017/000000000139.jpg", "vg_images/139.jpg"])
    found = [(s["image_id"], s["relation"], s["answer"]) for s in imported(project, "gsrbench", tmp_path)[1]]
    assert found == [
        (f"{origin}:139", *rest) for origin in ("coco", "vg") for rest in (("left_of", "yes"), ("right_of", "no"))
    ]


def test_spatialsense_boxes_are_reordered(project, tmp_path):
    entities = {"subject": {"name": "cup", "bbox": [1, 5, 2, 9]}, "object": {"name": "desk", "bbox": [4, 12, 0, 16]}}
    images = [
        {
            "url": url,
            "width": 16,
            "height": 12,
            "split": split,
            "annotations": [{"_id": split, "predicate": "under", "label": False, **entities}],
        }
        for url, split in (("https://farm.example/1/a.jpg", "test"), ("/images/nyu/b.png", "train"))
    ]
    (tmp_path / "annotations.json").write_text(json.dumps(images))
    stand_ins(tmp_path, ["images/flickr/a.jpg", "images/nyu/b.png"])
    assert len(imported(project, "spatialsense", tmp_path / "annotations.json", name="all")[1]) == 2
    [s] = imported(project, "spatialsense", tmp_path / "annotations.json", "--set", "split=test")[1]
    assert (s["relation"], s["answer"], s["subject_bbox"], s["image_path"]) == (
        "below",
        "no",
        [2, 1, 9, 5],
        "flickr/a.jpg",
    )


def test_aro(project, tmp_path):
    row = {"image_path": "7.jpg", "bbox_x": 2, "bbox_y": 1, "bbox_w": 8, "bbox_h": 6, "relation_name": "to the left of"}
    (tmp_path / "aro.json").write_text(json.dumps([row | {"true_caption": "a b", "false_caption": "b a"}]))
    stand_ins(tmp_path, ["images/7.jpg"])
    [s] = imported(project, "aro", tmp_path / "aro.json")[1]
    assert (s["image_id"], s["answer"], sorted(s["options"])) == ("vg:7", "a b", ["a b", "b a"])
    assert project.value("SELECT crop FROM _samples") == [2, 1, 10, 7]


@pytest.mark.parametrize(("name", "present"), [("swap_obj", 5), ("replace_rel", 26)])
def test_sugarcrepe(project, data, name, present):
    rows = json.loads((file := data / f"sugarcrepe/{name}.json").read_text())
    summary, samples = imported(project, "sugarcrepe", file, "--images", data / "coco/val2017", "--skip-missing")
    assert (summary["read"], len(samples)) == (80, present)
    assert all(s["answer"].split() == rows[s["sample_id"].rpartition("-")[2]]["caption"].split() for s in samples)
    assert {s["options"].index(s["answer"]) for s in samples} == {0, 1}


def test_hallusionbench(project, data, tmp_path):
    rows = json.loads((file := data / "hallusionbench/HallusionBench.json").read_text())
    summary, samples = imported(
        project, "hallusionbench", file, *stand_ins(tmp_path, [row["filename"] for row in rows if row["filename"]])
    )
    assert summary["read"] == len(samples) == 47
    assert [(s["answer"] == "yes", s["image_path"] is None) for s in samples] == [
        (r["gt_answer"] == "1", r["visual_input"] == "0") for r in rows
    ]


def test_pathfinder(project, tmp_path):
    (tmp_path / "metadata").mkdir()
    np.save(
        tmp_path / "metadata/0.npy",
        np.array([["imgs/0", f"sample_{n}.png", n, n % 2, 1.8, 14, 4, 5, 2, 1, 1] for n in range(3)]),
    )
    stand_ins(tmp_path, [*(f"imgs/0/sample_{n}.png" for n in range(3)), "images/a.png"])
    samples = imported(project, "pathfinder", tmp_path)[1]
    assert [s["answer"] for s in samples] == ["no", "yes", "no"] and json.loads(samples[0]["metadata"])[
        "contour_length"
    ] == "14"
    (tmp_path / "annotations.txt").write_bytes(b"007\ta.png\tConnected?\tYes\r\n\r\n")
    [s] = imported(project, "pathfinder", tmp_path, name="listed")[1]
    assert (s["sample_id"], s["question"], s["answer"]) == ("007", "Connected?", "yes")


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

    summary, samples = imported(project, "pathfinder", level)
    assert [(s["sample_id"], s["answer"]) for s in samples] == expected and "combined.npy" in summary["notes"][0]
    (metadata / "1.npy").write_text("imgs/1 sample_0.png 0 1\nimgs/1 sample_1.png\n")
    assert "1.npy, line 2: it needs" in project.refused("import", "pathfinder", level, "--name", "d")
    for batch in range(2):
        (metadata / f"{batch}.npy").unlink()
    assert "nothing changed" in project.cli("import", "pathfinder", level, "--name", "d").stdout


def assert_depth(sample, image_id, label):
    odd = hashlib.sha1(image_id.encode()).digest()[-1] % 2
    assert sample["question"].startswith("Is the red" if odd else "Is the green")
    assert sample["answer"] == ("no", "yes")[label ^ odd]


def test_vpt_sheets(project, data, tmp_path):
    for name, folder, kept in (("val_depth", "train", 60), ("val_perspective", "train", 60), ("human", "test", 120)):
        rows = list(csv.DictReader((file := data / f"3dpc/{name}_balanced.csv").read_text().splitlines()))
        summary, samples = imported(
            project, "vpt", file, *stand_ins(tmp_path, [f"{folder}/{row['img_url']}" for row in rows]), name=name
        )
        assert (summary["read"], len(samples)) == (60, kept)
        for row, s in zip(rows, samples[kept // 60 - 1 :: kept // 60], strict=True):
            label = int(float(row.get("label") or row["depth_label"]))
            if name == "val_perspective":
                assert (s["sample_id"], s["answer"]) == (row["img_url"], ("no", "yes")[label])
            else:
                assert_depth(s, row["img_url"], label)


@pytest.mark.parametrize("through_datasets", [False, True])
def test_vpt_release_with_images_as_bytes(project, tmp_path, through_datasets):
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
    settings = ("--set", "config=depth", "--set", "split=test", "--set", f"cache_dir={tmp_path / 'cache'}")
    samples = imported(project, "vpt", release, *settings, "--limit", 4)[1]
    assert len(samples) == 4
    for n, s in enumerate(samples):
        assert_depth(s, f"id{n}", n % 2)
        assert (project.db.beside("images") / s["image_path"]).read_bytes() == images[n]


@pytest.mark.parametrize(
    "format",
    [
        "gqa",
        "vg",
        "coco",
        "vsr",
        "whatsup",
        "gsrbench",
        "spatialsense",
        "aro",
        "sugarcrepe",
        "hallusionbench",
        "pathfinder",
        "vpt",
    ],
)
def test_a_wrong_or_cut_off_file_is_named(project, tmp_path, format):
    for content in ('[{"a": 1}]', '{"a": {"b": 1}}', '{"a": [1, 2', "[" * 50_000, ""):
        (file := tmp_path / "coco_depth.json").write_text(content)
        assert file.name in project.refused("import", format, file, "--name", "d")
