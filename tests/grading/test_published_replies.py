"""The standard grader beside two benchmarks' own readings of real models' replies."""

import json

from seerdb import Reply, read_reply
from seerdb.core.samples import LETTERS


def rows_of(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").split("\n") if line]


def test_mmmu_pro(data):
    rows = [row for row in rows_of(data / "replies/mmmu_pro.jsonl") if len(set(row["options"])) == len(row["options"])]
    said = [read_reply(Reply(row["reply"], tuple(row["options"]), lettered=True)).prediction for row in rows]
    read = [(row, option) for row, option in zip(rows, said, strict=True) if option]
    agreed = sum((option == row["options"][LETTERS.index(row["answer"])]) == row["right"] for row, option in read)
    print(f"{len(read)} of {len(rows)} read, {agreed} with MMMU-Pro's verdict")
    assert len(read) >= 0.93 * len(rows) and agreed >= 0.97 * len(read)


def test_blink(data):
    rows = [row for row in rows_of(data / "replies/blink.jsonl") if row["extracted"]]
    said = [read_reply(Reply(row["reply"], tuple("ABCD"), lettered=True)).prediction for row in rows]
    read = [(row, letter) for row, letter in zip(rows, said, strict=True) if letter]
    contradicted = sum(letter != row["extracted"] for row, letter in read)
    print(f"{len(read)} of {len(rows)} read, {contradicted} against BLINK's reading")
    assert len(read) >= 0.8 * len(rows) and contradicted <= 0.01 * len(read)
