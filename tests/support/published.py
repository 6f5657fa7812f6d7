"""Made-up rows in the layouts that the catalogue's benchmarks are published in. Each writer returns its folder."""

import base64
import csv
import io
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.support.pointing import FORMAT, saved, scene
from tests.support.tables import write_jsonl

FOR_A_LETTER = "Please answer directly with only the letter of the correct option and nothing else."


def entry_of(layout):
    """The catalogue entry that reads what the writer of this name writes."""
    return layout.partition("_")[0].replace("threedsr", "3dsrbench")


def writer(layout):
    from tests.support import published_zipped

    return globals().get(layout) or getattr(published_zipped, layout)


def jpeg(seed):
    saved = io.BytesIO()
    Image.frombytes("RGB", (8, 6), random.Random(str(seed)).randbytes(8 * 6 * 3)).save(saved, "JPEG")
    return saved.getvalue()


def embedded(seed):
    return {"bytes": jpeg(seed), "path": None}


def in_base64(seed):
    return base64.b64encode(jpeg(seed)).decode()


def write_bytes(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)


def write_tsv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="\t")
        writer.writeheader()
        writer.writerows(rows)


def with_choices(question, choices):
    lines = "".join(f"\n({letter}) {choice}" for letter, choice in zip("ABCDEF", choices, strict=False))
    return f"{question} Select from the following choices.{lines}"


def cvbench_row(idx, source, task, question, choices, letter):
    is_3d = source == "Omni3D"
    return {
        "idx": idx,
        "type": "3D" if is_3d else "2D",
        "task": task,
        "image": embedded(f"{source}{idx}"),
        "question": question,
        "choices": choices,
        "answer": f"({letter})",
        "prompt": with_choices(question, choices),
        "filename": f"img/{task}/{idx}.png",
        "source": source,
        "source_dataset": f"{source} validation",
        "target_class": None if is_3d else "cup",
        "target_size": None if is_3d else 120,
        "bbox": [[1.5, 2.0, 4.0, 5.0], [0.0, 1.0, 3.0, 3.0]] if is_3d else None,
    }


def cvbench(folder, rows=None):
    rows = rows or [
        cvbench_row(0, "ADE20K", "Count", "How many cups are there?", ["3", "2", "1", "0", "4", "5"], "D"),
        cvbench_row(0, "Omni3D", "Depth", "Which is closer?", ["table", "lamp"], "B"),
    ]
    for kind in ("2D", "3D"):
        write_parquet(folder / f"test_{kind.lower()}.parquet", [row for row in rows if row["type"] == kind])
        write_jsonl(folder / f"test_{kind.lower()}.jsonl", [{"idx": 0}])
    return folder


def blink_row(idx, task, question, choices, answer, images=1):
    return {
        "idx": idx,
        "question": question,
        "sub_task": task,
        **{f"image_{number}": embedded(f"{idx}/{number}") if number <= images else None for number in (1, 2, 3, 4)},
        "choices": choices,
        "answer": answer,
        "prompt": with_choices(f"Look closely. {question}", choices),
        "explanation": "",
    }


def blink(folder, rows=None):
    rows = rows or [
        blink_row("val_Art_Style_1", "Art Style", "Which matches?", ["the second image", "the third image"], "(B)", 3),
        blink_row("val_Relative_Depth_1", "Relative Depth", "Which point?", ["A is closer", "B is closer"], "(A)"),
    ]
    for task in {row["sub_task"] for row in rows}:
        own, config = [row for row in rows if row["sub_task"] == task], folder / task.replace(" ", "_")
        write_parquet(config / "val-00000-of-00001.parquet", own)
        write_parquet(config / "test-00000-of-00001.parquet", [own[0] | {"answer": "hidden"}])
    return folder


def _3dsr_rows():
    side = {"question": "Is the dog left of the man?", "A": "yes", "B": "no", "C": "", "D": ""}
    facing = {"question": "Which side faces the camera?", "A": "front", "B": "left", "C": "back", "D": "right"}
    return [
        {"index": index, **asked, "answer": answer, "category": category, "image": in_base64(index)}
        | {"image_source": "MS-COCO", "image_url": f"http://images.example/{index[:8]}.jpg"}
        for index, asked, answer, category in (
            ("VIN6MS3J", side, "A", "orientation_on_the_left"),
            ("VIN6MS3J-flip", side, "B", "orientation_on_the_left"),
            ("K2B81QZ1", facing, "C", "multi_object_viewpoint_towards_object"),
        )
    ]


def threedsr(folder):
    write_tsv(folder / "3dsrbench_v1_vlmevalkit.tsv", _3dsr_rows())
    addresses = [{name: value for name, value in row.items() if name != "image"} for row in _3dsr_rows()]
    write_parquet(folder / "3dsrbench_v1-00000-of-00001.parquet", addresses)
    return folder


def threedsr_circular(folder):
    rows = []
    for row in _3dsr_rows():
        options = [row[letter] for letter in "ABCD" if row[letter]]
        for by in range(len(options)):
            turned = options[by:] + options[:by]
            own = {"index": len(rows), "qid": row["index"] + (f"-{by}" if by else "")}
            own |= {"C": "nan", "D": "nan", "answer": "ABCD"[turned.index(row[row["answer"]])]}
            rows.append(row | own | dict(zip("ABCD", turned, strict=False)))
    write_tsv(folder / "3dsrbench_v1_vlmevalkit_circular.tsv", rows)
    return folder


def embspatial(folder):
    rows = [
        {
            "data_source": source,
            "scene_id": "YVUC4",
            "question_id": f"{source}_0",
            "question": "Which object is nearest?",
            "relation": "close",
            "image": in_base64(source),
            "answer_options": ["door", "cabinet", "table", "cart"],
            "answer": answer,
            "objects": [{"name": "door", "bbox": [1, 0, 5, 4]}],
        }
        for source, answer in (("mp3d", 0), ("ai2thor", 2))
    ]
    write_bytes(folder / "embspatial_bench.json", json.dumps(rows).encode())
    write_bytes(folder / "embspatial_sft.json", b"[]")
    return folder


def mmsi(folder):
    row = {
        "id": 0,
        "images": [jpeg(1), jpeg(2)],
        "question_type": "Motion (Cam.)",
        "question": "Where did the camera go?\nOptions: A: Left, then up, B: Right, C: Towards shelf B, D: Nowhere",
        "answer": "C",
        "thought": "The shelf grows.",
        "mean_normed_duration_seconds": 41.5,
        "difficulty": "easy",
    }
    write_parquet(folder / "MMSI_Bench.parquet", [row])
    return folder


def _mindcube_rows():
    return [
        {
            "id": id,
            "category": ["perpendicular", "P-P", "meanwhile", "self"],
            "type": "0_frame",
            "question": "Which way did I move? A. Directly left B. Diagonally forward and left C. TV",
            "images": [f"other_all_image/{id}/{view}.jpg" for view in ("front", "left")],
            "gt_answer": answer,
        }
        for id, answer in (("among_group002_q0_1_1", "B"), ("aroundnew_9f_q1", "A"), ("translation_group1_q2", "C"))
    ]


def mindcube(folder):
    task = "[Answer Instruction]\nOf 'A. Above B. Under C. Front', you might write '<answer>A. Above</answer>'."
    for number, row in enumerate(_mindcube_rows()):
        row["input_prompt"] = f"<image>\n<image>\n{task}\n[Question]\n{row['question']}"
        row |= {"images": list(map(embedded, row["images"])), "grounded_output": "<answer>B</answer>"}
        write_parquet(folder / f"tiny/combined-0000{number}-of-00003.parquet", [row])
    write_parquet(folder / "full/combined-00000-of-00001.parquet", [row])
    return folder


def mindcube_zip(folder):
    """The authors' data.zip, unpacked."""
    write_jsonl(folder / "raw/MindCube_tinybench.jsonl", _mindcube_rows())
    for path in (path for row in _mindcube_rows() for path in row["images"]):
        write_bytes(folder / path, jpeg(path))
    return folder


def erqa(folder):
    rows = [
        {"question_id": f"ERQA_{number}", "question": f"{question} {FOR_A_LETTER}", "question_type": kind}
        | {"answer": answer, "visual_indices": places}
        | {"images": [embedded(n) for n in range(images)], "images_base64": [in_base64(n) for n in range(images)]}
        for number, kind, question, answer, places, images in (
            (1, "Action Reasoning", "What happens? Choices: A. It falls. B. It stays on top.. C. Both.", "B", [], 1),
            (2, "Multi-view Reasoning", "Before:  After:  Did it move? Choices: A. Yes. B. No.", "A", [8, 16], 2),
            (3, "Pointing", "Which marked point is the handle, A, B, C or D?", "D", [0], 1),
        )
    ]
    write_parquet(folder / "data/test-00000-of-00001.parquet", rows)
    return folder


def realworldqa(folder):
    for_a_word = "Please answer directly with a single word or number."
    rows = [
        {"image": embedded(number), "question": question, "answer": answer}
        for number, (question, answer) in enumerate(
            [
                (f"Which way does the road go?\n\nA. Left\nB. Straight\nC. Right\n{FOR_A_LETTER}", "C"),
                (f"How many cars are there?\n{for_a_word}", "1"),
                (f"Is the light green?\n{for_a_word}", "No"),
            ]
        )
    ]
    write_parquet(folder / "data/test-00000-of-00002.parquet", rows[:2])
    write_parquet(folder / "data/test-00001-of-00002.parquet", rows[2:])
    return folder


def spatialmqa(folder):
    question = "Where is the fork located relative to the pizza?"
    rows = [
        {"image": "000000000933.jpg", "question": question, "options": options, "answer": answer}
        for options, answer in (
            (["on/above", "below", "in front of", "behind", "left of", "right of"], "on/above"),
            (["left of", "right of"], "right of"),
        )
    ]
    write_jsonl(folder / "test.jsonl", rows)
    write_jsonl(folder / "train.jsonl", rows[:1])
    write_bytes(folder / "images/000000000933.jpg", jpeg(933))
    return folder


POPE = [("adversarial", 1, "cat", "yes"), ("popular", 1, "cat", "yes"), ("random", 1, "car", "no")]


def pope(folder, questions=POPE):
    rows = [
        {"id": str(place), "question_id": str(number), "question": f"Is there a {thing} in the image?"}
        | {"answer": answer, "image_source": "COCO_val2014_000000310196", "image": embedded(number // 6)}
        | {"category": category}
        for place, (category, number, thing, answer) in enumerate(questions)
    ]
    write_parquet(folder / "data/test-00000-of-00001.parquet", rows)
    write_parquet(folder / "Full/random-00000-of-00001.parquet", rows[-1:])
    return folder


def pope_authors(folder):
    """JSON Lines under the name .json, with the category only in the file's name."""
    image = "COCO_val2014_000000310196.jpg"
    for category, number, thing, answer in POPE:
        row = {"question_id": number, "image": image, "text": f"Is there a {thing} in the image?", "label": answer}
        write_jsonl(folder / f"coco_pope_{category}.json", [row])
    write_bytes(folder / "val2014" / image, jpeg(0))
    return folder


def pope_vlmevalkit(folder):
    """A question is there once for all of its categories, and an image once for all of its rows."""
    rows = [
        {"index": index, "image": image, "question": f"Is there a {thing} in the image?", "answer": answer}
        | {"category": category}
        for index, image, thing, answer, category in (
            (1, in_base64(0), "cat", "Yes", "adversarial,popular"),
            (2, 1, "car", "No", "random"),
        )
    ]
    write_tsv(folder / "POPE.tsv", rows)
    return folder


def where2place(folder, count=2):
    rows = []
    for number in range(count):
        for name, pixels in zip(("images", "masks"), scene(number), strict=True):
            (folder / name).mkdir(parents=True, exist_ok=True)
            (folder / name / f"{number:02}.jpg").write_bytes(saved(pixels, "JPEG", quality=30))
        text, category = f"Find room by cup {number}. {FORMAT}", "seen" if number % 3 else "unseen"
        rows.append({"question_id": number, "image": f"{number:02}.jpg", "text": text, "category": category})
    write_jsonl(folder / "point_questions.jsonl", rows)
    return folder


def refspatial(folder, count=1):
    """Ids restart in each split, and masks are RGB."""
    for place, split in enumerate(("location", "placement", "unseen")):
        rows = []
        for number in range(count):
            image, mask = scene(own := place * count + number)
            files = {"image": saved(image), "mask": saved(np.dstack([mask] * 3))}
            rows.append(
                {"id": number, **{name: {"bytes": data, "path": f"{number}.png"} for name, data in files.items()}}
                | {"object": f"cup {own}", "prompt": f"Point out cup {own}.", "suffix": FORMAT, "step": 1 + own % 3}
            )
        write_parquet(folder / f"data/{split}-00000-of-00001.parquet", rows)
    return folder
