"""Made-up rows of the benchmarks whose images and videos come in zip archives. Each writer returns its folder."""

import json
import zipfile

from tests.support.clips import write_clip
from tests.support.published import jpeg, write_bytes, write_parquet
from tests.support.tables import write_jsonl


def write_zip(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)


def clip_bytes(folder, tint):
    folder.mkdir(parents=True, exist_ok=True)
    data = (file := write_clip(folder / "clip.mp4", 2, (16, 16), tint=tint)).read_bytes()
    file.unlink()
    return data


def vsibench(folder):
    """A scene's name may be all figures, and only the Parquet files say which rows are pruned."""
    rows = [
        {"id": id, "dataset": source, "scene_name": scene, "question_type": kind, "question": question}
        | {"ground_truth": answer, "options": options}
        for id, source, scene, kind, question, answer, options in (
            (0, "arkitscenes", "41069025", "object_counting", "How many cup(s) are in this room?", "4", None),
            (7, "scannet", "scene0011_00", "object_rel_direction_easy", "Which side?", "B", ["A. right", "B. left"]),
            (9, "scannetpp", "09c1414f1b", "object_abs_distance", "How far is it (in meters)?", "2.0", None),
        )
    ]
    write_jsonl(folder / "test.jsonl", rows)
    write_parquet(folder / "test_debiased.parquet", [row | {"pruned": False} for row in rows[1:]])
    write_parquet(folder / "test_pruned.parquet", [rows[0] | {"pruned": True}])
    for number, row in enumerate(rows):
        video = {f"{row['dataset']}/{row['scene_name']}.mp4": clip_bytes(folder, 60 * number)}
        write_zip(folder / f"{row['dataset']}.zip", {f"{row['dataset']}/": b"", **video})
    return folder


def viewspatial_row(kind, paths, question, choices, place):
    lines = [f"{letter}. {choice}" for letter, choice in zip("ABCD", choices, strict=False)]
    images = [f"ViewSpatial-Bench/{path}" for path in paths]
    return {"question_type": kind, "image_path": images, "question": question, "answer": lines[place]} | {
        "choices": "\n".join(lines)
    }


def viewspatial(folder, rows=None):
    frames = [f"scannetv2_val/scene0011_00/original_images/{number}.jpg" for number in (0, 280)]
    rows = rows or [
        viewspatial_row("Facing", ["val2017/000000000139.jpg"], "Which way?", ["back", "left"], 1),
        viewspatial_row("Scene", frames, "Where is the sink?", ["right", "front-up", "back-left", "front"], 2),
    ]
    write_bytes(folder / "ViewSpatial-Bench.json", json.dumps(rows, indent=2).encode())
    paths = {path.partition("/")[2] for row in rows for path in row["image_path"]} | {"val2017/unused.jpg"}
    for part in ("val2017", "scannetv2_val"):
        write_zip(folder / f"{part}.zip", {path: jpeg(path) for path in paths if path.startswith(part)})
    return folder


def site_row(question, options, answer, visual, category="spatial relationship reasoning"):
    row = {"question": question, "options": options, "category": category, "answer": answer}
    return row | {"dataset": "IconQA", "visual": [f"data/IconQA/{name}" for name in visual]}


def site(folder, rows=None):
    """Rows have no ids, one list holds either images or a video, and a row's files may lie in different archives."""
    rows = rows or [
        site_row("Is it raised?", ["Inward ", "Outward"], "B", ["0.jpg"]),
        site_row("<image> Which is beside it?", ["<image>", "<image>", "None"], "B", ["0.jpg", "1.jpg", "2.jpg"]),
        site_row("Three signs. Which image?", ["<image>", "<image>"], "A", ["3.jpg", "4.jpg"]),
        site_row("How many cars?", ["7", "3"], "A", ["1.jpg", "4.jpg"], "counting & existence"),
        site_row("Where does it go?", ["up", "down", "away"], "C", ["5.mp4"], "movement prediction & navigation"),
    ]
    for name in ("image", "video"):
        own = [row for row in rows if row["visual"][0].endswith(".mp4") == (name == "video")]
        write_bytes(folder / f"{name}_test.json", json.dumps(own).encode())
    paths = sorted({path for row in rows for path in row["visual"]})
    files = [(path, clip_bytes(folder, 9 * n % 256) if ".mp4" in path else jpeg(path)) for n, path in enumerate(paths)]
    for chunk in (1, 2):
        write_zip(folder / f"data_chunked_0{chunk}.zip", dict(files[chunk - 1 :: 2]))
    return folder
