"""Small generated datasets."""

import json
import random

from PIL import Image

OPTION_SETS = [
    ["left_of", "right_of"],
    ["above", "below"],
    ["above", "below", "on"],
    ["inside", "contains"],
    ["in_front_of", "behind"],
]
NAMES = ["cat", "dog", "cup", "lamp", "chair", "book", "kite", "vase"]


def write_image(path, size=(64, 48), seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = Image.frombytes("RGB", (8, 6), random.Random(str(seed)).randbytes(8 * 6 * 3))
    noise.resize(size).save(path)
    return path


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def relation_rows(folder, images=3, per_image=3, seed=0, statements=0.0, sizes=((64, 48),)):
    """Choices, and a share of statements, with annotated boxes. Their images are written too."""
    draw, rows = random.Random(seed), []
    for image in range(images):
        write_image(folder / f"{image}.png", sizes[image % len(sizes)], (seed, image))
        for _ in range(per_image):
            subject, object = draw.sample(NAMES, 2)
            options = draw.choice(OPTION_SETS)
            options = draw.sample(options, len(options))
            row = {"id": f"s{len(rows)}", "image": f"{image}.png", "subject": subject, "object": object}
            if draw.random() < statements:
                row |= {"relation": options[0], "answer": draw.choice(["yes", "no"])}
            else:
                row |= {"options": options, "answer": draw.choice(options)}
            for entity in ("subject", "object"):
                x, y = draw.randint(0, 30), draw.randint(0, 20)
                row[f"{entity}_bbox"] = [x, y, x + draw.randint(4, 30), y + draw.randint(4, 25)]
            rows.append(row)
    return rows


def question_rows(folder, count):
    for number in range(count):
        write_image(folder / f"{number}.png", seed=number)
    return [
        {"id": f"q{n}", "image": f"{n}.png", "question": f"Is it number {n}?", "answer": ["yes", "no"][n % 2]}
        for n in range(count)
    ]
