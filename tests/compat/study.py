"""A small study as a user makes one: its files, and the commands that fill its database."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.tables import relation_rows, write_image, write_jsonl

# Each kept study has its own copy, since a class's source is part of its stored answers' keys.
MODELS = """\
import io
import json
import random
from pathlib import Path

from PIL import Image

import seerdb


def chance(image_bytes, *parts):
    pixels = image_bytes and Image.open(io.BytesIO(image_bytes)).convert("RGB").tobytes()
    return random.Random(repr([pixels, *parts]))


class Scanner:
    def __init__(self, seed=0):
        self.seed = seed

    def score(self, image_path, question, image_bytes, options):
        if Path("failing").exists() and "cat" in question:
            raise RuntimeError("made to fail")
        draw = chance(image_bytes, self.seed, question)
        return [[-3 * draw.random() for _ in range(draw.randint(1, 2))] for _ in options]


class Writer(Scanner):
    version = "1"

    def predict(self, image_path, question, image_bytes):
        draw = chance(image_bytes, self.seed, question)
        names = [part.split('"')[0] for part in question.split('"label": "')[1:]]
        if not names:
            return draw.choice(["Yes.", "no", "Paris", "B", "left", "It is hard to say."])
        return json.dumps([self.entry(name, draw) for name in names[: draw.choice([1, 2, 2, 2, 2])]])

    def entry(self, name, draw):
        x, y = 125 * draw.randint(0, 5), 125 * draw.randint(0, 5)
        return {"label": name, "bbox_2d": [x, y, x + 250, y + 375]}


class YFirst(Writer):
    def entry(self, name, draw):
        return {"label": name, "box_2d": super().entry(name, draw)["bbox_2d"]}


class LateVersion(Writer):
    def __init__(self):
        self.seed, self.version = 0, Path("weights.txt").read_text()


class Tok:
    def __init__(self, answer_token):
        self.answer_token = answer_token

    def predict(self, image_path, question, image_bytes):
        return self.answer_token


class Blind(seerdb.Method):
    policy, baseline = "blind", "seeing"

    def plan(self, item, results):
        seeing = self.generate("seeing", seerdb.views.full(item.picture), item.question)
        return [seeing, self.generate("blind", None, item.question)]
"""

GRID = """\
datasets:
  - {name: from-yaml, format: table, path: pairs.jsonl, limit: 4}
  - {name: yaml-split, split: balance, source: from-yaml, seed: 1}
models:
  - {model: "kept_models:Writer", settings: {params: {seed: 2}}}
runs:
  - {method: seer, datasets: [from-yaml], settings: {padding: 0.3}}
  - {method: qa, datasets: [yaml-split]}
"""
BENCH = """\
dataset: {name: pathfinder, data_dir: paths}
model: {name: "kept_models:Writer", params: {force_binary: true, seed: 3}}
"""

IMPORTS = [
    "import table pairs.jsonl --name pairs",
    "import table pairs.jsonl --name shuffled --shuffle-options --seed 3 --max-per-relation 1",
    "import table claims.jsonl --name claims",
    "import table questions.csv --name questions",
    "import table windows.csv --encoding cp1252 --name windows",
    "import table unmarked.csv --encoding utf-16-le --name unmarked",
    "import table letters.tsv --name letters",
    "import table choices.jsonl --name choices",
    "import table formats.csv --name formats",
    "import table deep.csv --name deep",
    "import table counts.jsonl --name counts",
    "import cvbench cvbench",
    "import pope pope",
    "import spatialmqa spatialmqa",
    "import gqa graphs.json --images . --name gqa",
    "import vsr vsr.jsonl --images . --name vsr",
    "split complete pairs --name complete --seed 1 --allow-short",
    "split freeze pairs --name frozen --exclude yaml-split --allow-short",
]
RUNS = [
    "run seer --dataset pairs --model kept_models:Writer --set controls=all --set reciprocal=all --name audited",
    "run seer --dataset pairs --model kept_models:Scanner --limit 2 --tag phase=pilot --note 'A first try'",
    "run seer --dataset claims --model kept_models:Writer --set tau=0.9 --set reciprocal=true",
    "run seer --dataset frozen --model kept_models:Scanner --grounder annotated --set 'prompt.full={subject}, {object}?'",
    "run seer --dataset shuffled --model kept_models:Scanner --grounder kept_models:Writer --set grounder.params.seed=1",
    "run seer --dataset pairs --model kept_models:YFirst --name y-first",
    "run seer --dataset gqa --model ./smolvlm --set device=cpu --name scanned",
    "run seer --dataset gqa --model kept_models:Scanner --grounder ./smolvlm --set grounder.answer_tokens=authors",
    "run seer --dataset gqa --model ./thinker --set grounding_max_tokens=3 --set device=cpu --name boxed",
    "run recap --dataset claims --model kept_models:Scanner --set probes=all --limit 3",
    "run recap --dataset vsr --model kept_models:Scanner --set params.seed=1 --set 'prompt.canonical={statement}?'",
    "run recap --dataset vsr --model ./smolvlm --set answer_tokens=authors --set dtype=bfloat16 --set device=cpu",
    "run qa --dataset questions --model kept_models:Writer --set force_binary=true",
    "run qa --dataset questions --model kept_models:LateVersion --name late-version",
    "run qa --dataset formats --model kept_models:Writer --set 'prompt.question=Say: {question}'",
    "run qa --dataset letters --model kept_models:Writer --set controls=all --set judge=self",
    "run qa --dataset choices --model kept_models:Writer",
    "run qa --dataset counts --model kept_models:Writer",
    "run qa --dataset deep --model kept_models:Writer",
    "run qa --dataset cvbench --model kept_models:Writer --set 'instruction=One letter.'",
    "run qa --dataset pope --model kept_models:Writer",
    "run qa --dataset spatialmqa --model kept_models:Writer",
    "run qa --dataset gqa --model kept_models:Scanner --set answer=likelihood",
    "run qa --dataset gqa --model ./smolvlm --set answer=likelihood --set device=cpu",
    "run qa --dataset gqa --model ./smolvlm --set max_tokens=4 --set temperature=0.7 --set repeats=2 --name sampled",
    "run qa --dataset gqa --model ./thinker --set max_tokens=4 --name greedy-thinker",
    "run qa --dataset questions --model openrouter:lab/model --set base_url={address} --set temperature=0.5",
    "run recap --dataset vsr --model openrouter:lab/model --set base_url={address}",
    "run kept_models:Blind --dataset pope --model kept_models:Writer",
    "run grid.yaml",
    "run bench.yaml",
]
FAILING = "run recap --dataset claims --model kept_models:Scanner --set params.seed=5 --name half-done"
SPOOLED = "run seer --dataset complete --model kept_models:Writer --set params.seed=7 --name spooled"


def write_files(folder: Path):
    from safetensors.torch import load_file, save_file

    from tests.support import published, recap_reference
    from tests.support.tiny_models import save_tiny

    texts = {
        "kept_models.py": MODELS,
        "weights.txt": "first",
        "grid.yaml": GRID,
        "bench.yaml": BENCH,
        "paths/annotations.txt": "1\t0.png\tAre the dots joined?\tyes\n2\t1.png\tAre the dots joined?\tno\n",
        "questions.csv": "id,image,question,options,answer,topic\n007,0.png,Which city?,,Paris,maps\n"
        "008,1.png,Is it day?,,yes,light\n009,2.png,Which side?,left|right,left,maps\n",
        "letters.tsv": "id\timage\tquestion\tA\tB\tanswer\n1\t0.png\tWhere is the cup?\tleft\tright\tB\n",
        "choices.jsonl": '{"id": 0, "image": "0.png", "question": "Where?", "choices": ["left", "right"], "answer": "(B)"}\n',
        "counts.jsonl": '{"id": 0, "image": "0.png", "question": "Cups?", "answer": 1}\n'
        '{"id": 1, "image": "1.png", "question": "Cups?", "answer": 0}\n',
        "deep.csv": "id,image,question,answer\ntwelve,twelve.png,What?,x\nplain,0.png,What?,x\n",
    }
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    for name, encoding in (("windows.csv", "cp1252"), ("unmarked.csv", "utf-16-le")):
        (folder / name).write_text("id;image;question;answer\n1;0.png;Où est le café?;à gauche\n", encoding=encoding)
    write_jsonl(folder / "pairs.jsonl", relation_rows(folder, images=4, per_image=2, sizes=((64, 48), (300, 60))))
    write_jsonl(folder / "claims.jsonl", relation_rows(folder, 4, 2, statements=1, sizes=((64, 48), (300, 60))))
    write_jsonl(folder / "scores.jsonl", recap_reference.as_lines(recap_reference.seeded_samples(6)))
    for number in range(2):
        write_image(folder / f"paths/images/{number}.png", seed=number)
    _write_publishers_files(folder)
    _write_pixel_formats(folder)
    for benchmark in (published.cvbench, published.pope, published.spatialmqa):
        benchmark(folder / benchmark.__name__)
    for name, family in (("smolvlm", "smolvlm"), ("thinker", "qwen3-vl-thinking")):
        weights = save_tiny(family, folder / name) / "model.safetensors"
        coarse = {name: values.sign() / 16 for name, values in load_file(weights).items()}  # so that they compress
        save_file(coarse, weights, {"format": "pt"})


def _write_publishers_files(folder):
    cup = {"name": "cup", "x": 2, "y": 4, "w": 20, "h": 20, "relations": [{"name": "to the left of", "object": "2"}]}
    lamp = {"name": "lamp", "x": 30, "y": 9, "w": 25, "h": 30, "relations": [{"name": "behind", "object": "1"}]}
    write_image(folder / "17.jpg")
    graphs = {"17": {"width": 64, "height": 48, "objects": {"1": cup, "2": lamp}}}
    (folder / "graphs.json").write_text(json.dumps(graphs))
    shutil.copy(folder / "0.png", folder / "000000000139.jpg")
    write_jsonl(
        folder / "vsr.jsonl",
        [
            {
                "image": "000000000139.jpg",
                "caption": f"The cat is {relation} the sofa.",
                "label": label,
                "relation": relation,
            }
            for relation, label in (("beneath", 1), ("on", 0), ("touching", 1))
        ],
    )


def _write_pixel_formats(folder):
    photo, values = (
        Image.open(folder / "0.png"),
        np.array(random.Random(0).choices(range(65536), k=256)).reshape(16, 16),
    )
    turned = Image.Exif()
    turned[0x0112] = 6
    photo.save(folder / "turned.png", exif=turned)
    Image.merge("RGBA", [*photo.split(), photo.getchannel("R")]).save(folder / "alpha.png")
    photo.quantize(16).save(folder / "palette.gif")
    photo.convert("CMYK").save(folder / "cmyk.tiff")
    Image.fromarray(values.astype(np.uint16)).save(folder / "sixteen.png")
    Image.fromarray((values / 65535).astype(np.float32)).save(folder / "float.tiff")
    Image.fromarray((values // 16).astype(np.uint16)).save(folder / "twelve.png")
    names = ("turned.png", "alpha.png", "palette.gif", "cmyk.tiff", "sixteen.png", "float.tiff")
    (folder / "formats.csv").write_text("id,image,question,answer\n" + "".join(f"{n},{n},What?,x\n" for n in names))
