"""Importing generated scene graphs of the real files' sizes, and of a tenth of them.

Each has about as many images and relations per image as the real one. The images are links to one small stand-in, so
reading and hashing real photographs comes on top. Then a TSV file of 2 GB with base64 images, and a million plain rows.
"""

import base64
import io
import json
import random

from PIL import Image

from tests.benchmarks.common import command_cost, scratch_project
from tests.support.tables import write_image

PREDICATES = ["on"] * 7 + "in in behind under has has has wearing of with near holding by".split()
NAMES = [f"thing{number}" for number in range(150)]


def thing(draw):
    return {"name": draw.choice(NAMES), **{key: draw.randint(2, 30) for key in "xywh"}}


def vg_graph(draw):
    things = [thing(draw) | {"object_id": 1_000_000 + n, "synsets": ["something.n.01"]} for n in range(18)]
    rows = [
        {"predicate": draw.choice(PREDICATES), "relationship_id": 3_000_000 + n, "synsets": ["along.r.01"]}
        | dict(zip(("subject", "object"), draw.sample(things, 2), strict=True))
        for n in range(21)
    ]
    return '{"image_id": NUMBER, "relationships": ' + json.dumps(rows) + "}"


def gqa_graph(draw):
    things = {str(1_000_000 + n): thing(draw) | {"attributes": ["small"], "relations": []} for n in range(16)}
    for _ in range(26):
        first, second = draw.sample(sorted(things), 2)
        names = ("to the left of", "to the right of") if draw.random() < 0.82 else draw.sample(PREDICATES, 2)
        things[first]["relations"].append({"name": names[first > second], "object": second})
        things[second]["relations"].append({"name": names[first < second], "object": first})
    return '"NUMBER": ' + json.dumps({"width": 64, "height": 48, "objects": things})


def bench(format, graph, brackets, megabytes):
    draw = random.Random(0)
    graphs = [graph(draw) for _ in range(500)]
    count = round(megabytes * 1e6 / (sum(map(len, graphs)) / len(graphs)))
    with scratch_project() as project:
        image = write_image(project.folder / "images/stand-in.jpg")
        with (file := project.folder / "graphs.json").open("w") as out:
            for number in range(count):
                out.write(
                    (",\n" if number else brackets[0]) + graphs[number % len(graphs)].replace("NUMBER", str(number))
                )
                image.with_name(f"{number}.jpg").symlink_to(image)
            out.write(brackets[1])
        seconds, memory = command_cost(project, "import", format, file, "--name", "d")
        kept = project.value("SELECT n FROM datasets")
    print(f"{format:4}{megabytes:4} MB, {count:7,} images, {kept:9,} samples kept   {seconds:6.1f} s  {memory:.2f} GB")
    return seconds


def quoted_line(*cells):
    return "\t".join(f'"{cell}"' for cell in cells) + "\n"


def bench_tsv(megabytes):
    """As VLMEvalKit writes it, with every cell quoted. Each image differs, and one row in 500 has 20 of them."""
    photograph = io.BytesIO()
    Image.frombytes("RGB", (1024, 768), random.Random(0).randbytes(1024 * 768 * 3)).save(photograph, "JPEG", quality=90)
    with scratch_project() as project:
        with (file := project.folder / "bench.tsv").open("w") as out:
            out.write(quoted_line("index", "question", "hint", "A", "B", "answer", "category", "image"))
            count = 0
            while out.tell() < megabytes * 1e6:
                tails = [f"{count}.{n}".encode() for n in range(1 if count % 500 else 20)]
                images = [base64.b64encode(photograph.getvalue() + tail).decode() for tail in tails]
                cell = images if images[1:] else images[0]
                out.write(quoted_line(count, "Where?", "", "left", "right", "AB"[count % 2], "x", cell))
                count += 1
        seconds, memory = command_cost(project, "import", "table", file, "--name", "d")
        assert project.value("SELECT n FROM datasets") == count
    print(
        f"tsv {megabytes:4} MB, {count:7,} rows with base64 images   {seconds:6.1f} s  {memory:.2f} GB (target: under 1 GB)"
    )


def bench_rows(count):
    with scratch_project() as project:
        write_image(project.folder / "a.png")
        with (file := project.folder / "rows.csv").open("w") as out:
            out.write("id,image,question,options,answer,category\n")
            out.writelines(
                f"{n},a.png,Where is thing {n}?,left|right,{('left', 'right')[n % 2]},x\n" for n in range(count)
            )
        seconds, memory = command_cost(project, "import", "table", file, "--name", "d")
    print(f"csv {count:,} plain rows   {seconds:6.1f} s  {memory:.2f} GB")


if __name__ == "__main__":
    bench_tsv(2000)
    bench_rows(1_000_000)
    for *kind, megabytes in (("vg", vg_graph, "[]", 700), ("gqa", gqa_graph, "{}", 300)):
        tenth, whole = bench(*kind, megabytes // 10), bench(*kind, megabytes)
        print(f"    ten times the file takes {whole / tenth:.1f} times as long (targets: under 120 s and 4 GB, linear)")
