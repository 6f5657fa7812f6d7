"""Making an audit: a seeded, stratified sample as cards and blank sheets, and a key that stays with the researcher."""

import json
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from PIL import Image

from seerdb.core.boxes import Box
from seerdb.core.errors import InputError, unknown
from seerdb.core.hashing import digest, seeded, shuffled
from seerdb.core.samples import YES_NO, Picture
from seerdb.evidence import recipes
from seerdb.evidence.draw import draw
from seerdb.evidence.images import with_white_level
from seerdb.reports.audits.cards import (
    COLUMNS,
    INSTRUCTIONS,
    KEY_FIELD,
    Card,
    Figure,
    as_listed,
    cards_page,
    detail,
    plain,
    with_frames,
)
from seerdb.reports.folder import write_text
from seerdb.reports.render.formats import render
from seerdb.reports.render.table import Table
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info
from seerdb.store.runs import get_run

Row = dict[str, Any]


def default_key_path(folder: Path) -> Path:
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}.key.json")


def build_audit(
    database: Database, kind: str, runs: Sequence[str], folder: Path, key_path: Path, size: int, seed: int
) -> Counter[str]:
    """Returns the number of cards of each relation."""
    if kind not in COLUMNS:
        raise unknown("kind of audit", kind, COLUMNS)
    if key_path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"The key {key_path} would be in the annotators' folder. Give --key a place outside it.")
    if key_path.exists() or (folder.exists() and any(folder.iterdir())):
        raise InputError(
            f"{key_path if key_path.exists() else folder} exists, and may hold annotators' work. Give another --out."
        )

    def content(row: Row) -> str:
        return digest([row["dataset"], row["sample_id"], _found(row, kind)])

    # Runs take turns, and share a card that would be the same for them.
    draws = [_stratified(_rows_of(database, kind, run), seed) for run in sorted(runs)]
    if size < (least := len({content(draw[0]) for draw in draws})):
        raise InputError(f"{size:,} cards cannot cover these runs. Give --n {least} or more.")
    distinct = {content(row): row for row in _in_turn(draws)}
    # Of the runs that share a card, the smallest: beyond its samples, the draw is thinner.
    by_size = sorted(_in_turn(draws), key=lambda row: -row["run_size"])
    drawn_from = {content(row): row["run_size"] for row in by_size}
    chosen = sorted([*distinct.values()][:size], key=lambda row: (seeded(seed, "card", row["sample_id"]), content(row)))
    tag = digest([kind, seed, [[row["sample_id"], _found(row, kind), _shown(row)] for row in chosen]])[:4]
    cards = {f"{kind[0]}{tag}-{number:04}": row for number, row in enumerate(chosen, 1)}
    try:
        _write_folder(folder, kind, cards, seed)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # it was empty, and half an audit would block the next try
        raise
    key = {
        KEY_FIELD: 1,
        "audit": folder.resolve().name,
        "kind": kind,
        "runs": sorted(runs),
        "seed": seed,
        "cards": {
            card: {
                "dataset": row["dataset"],
                "sample_id": row["sample_id"],
                "image_sha256": row["image_sha256"],
                "options": row["options"],
                "boxes": _found(row, kind),
                "shown": _shown(row),
                "drawn_from": drawn_from[content(row)],
            }
            for card, row in cards.items()
        },
    }
    write_text(key_path, json.dumps(key, indent=1) + "\n")
    return Counter(sorted(row["relation"] for row in chosen))


def _rows_of(database: Database, kind: str, name: str) -> list[Row]:
    if (run := get_run(database, name)).method != "seer":
        raise InputError(f"Audits are of SEER runs, and '{name}' is a {run.method} run.")
    rows = database.rows(
        """
        SELECT
            dataset, sample_id, relation, subject, object, claim, options, subject_box, object_box, subject_found,
            object_found, crop, image_path, image_sha256, width, height, valid, count(*) OVER () AS run_size,
            valid IS NULL AND list_contains(failed_roles, 'ground') IS NOT TRUE AS is_pending
        FROM _all_seer_evidence WHERE run = ?
        """,
        [name],
    )
    if kind == "grounding":
        if pending := sum(row["is_pending"] for row in rows):
            raise InputError(
                f"Run '{name}' has yet to find the boxes of {pending:,} samples, so its cards would be no fair draw. "
                "Resume it first."
            )
        rows = [row for row in rows if row["valid"]]
    if not rows:
        raise InputError(f"Run '{name}' has no valid pair of boxes to audit.")
    image_root = dataset_info(database, run.dataset).image_root
    return [row | {"image_root": image_root} for row in rows]


def _stratified(rows: list[Row], seed: int) -> list[Row]:
    """Relations take turns, so that each has as many cards as the others while its samples last."""
    strata = defaultdict(list)
    for row in sorted(rows, key=lambda row: seeded(seed, "draw", row["sample_id"])):
        strata[row["relation"]].append(row)
    return _in_turn(strata[relation] for relation in shuffled(strata, seed))


def _in_turn(queues: Iterable[list[Row]]) -> list[Row]:
    return [row for turn in zip_longest(*queues) for row in turn if row]


def _found(row: Row, kind: str) -> list[float] | None:
    return [*row["subject_found"].values(), *row["object_found"].values()] if kind == "grounding" else None


def _shown(row: Row) -> str:
    """A digest of all that a card shows of its sample. The gold answer is no part of it, so it may be corrected."""
    shown = ("image_sha256", "subject", "object", "claim", "subject_box", "object_box")
    return digest([*(row[field] for field in shown), sorted(row["options"] or [])])


def changed_cards(database: Database, key: Row, questions: Mapping[str, str]) -> list[str]:
    """The cards whose samples are other ones in this database. `questions` are those that a sheet has, by card."""
    rows = database.rows(
        "SELECT s.*, dataset, CASE WHEN kind = 'statement' THEN relation END AS claim "
        "FROM _samples s JOIN _datasets USING (dataset_id) WHERE sample_id IN (SELECT unnest(?))",
        [[about["sample_id"] for about in key["cards"].values()]],
    )
    samples = {(row["dataset"], row["sample_id"]): row for row in rows}

    def is_same(card: str, about: Row, row: Row) -> bool:
        if "shown" in about:
            return about["shown"] == _shown(row)
        # The first release's keys lack the digest, but its sheets repeat each card's question.
        if sorted(about["options"]) != sorted(row["options"] or []):
            return False
        return card not in questions or _letters(questions[card]) == _letters(
            _question(row, key["kind"], card, key["seed"])
        )

    return [
        card
        for card, about in key["cards"].items()
        if (row := samples.get((about["dataset"], about["sample_id"]))) and not is_same(card, about, row)
    ]


def _letters(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())  # which survive any encoding that a spreadsheet saves in


def _question(row: Row, kind: str, card: str, seed: int) -> str:
    names = f"Subject (S): {row['subject']}. Object (O): {row['object']}."
    if kind == "grounding":
        return names
    return f"{names} {_relation_asked(row)} Answers: {' | '.join(_answers(row, card, seed))}"


def _relation_asked(row: Row) -> str:
    return f"Does this hold: S {row['claim'].replace('_', ' ')} O?" if row["claim"] else "Where is S relative to O?"


def _answers(row: Row, card: str, seed: int) -> list[str]:
    if row["claim"]:
        return list(YES_NO)
    # Shuffled again, so that not even a fixed order in the dataset gives the gold answer away.
    return [as_listed(option) for option in shuffled(row["options"], seed, card)]


def _write_folder(folder: Path, kind: str, rows: dict[str, Row], seed: int) -> None:
    (folder / "cards").mkdir(parents=True)
    cards = [
        Card(
            card,
            row["subject"],
            row["object"],
            _relation_asked(row),
            _answers(row, card, seed),
            _write_pictures(folder, kind, card, row),
        )
        for card, row in rows.items()
    ]
    blanks = [None] * (len(COLUMNS[kind]) + 1)
    sheet = Table(
        "",
        "",
        ["card", "question", *COLUMNS[kind], "notes"],
        [[card, _question(row, kind, card, seed), *blanks] for card, row in rows.items()],
    )
    text = render([sheet], "csv")
    # A BOM tells Excel that it is UTF-8. LibreOffice may take it for part of the header, so it is left out where it can be.
    bom = "" if text.isascii() else "\ufeff"
    for annotator in "AB":
        write_text(folder / f"sheet_{annotator}.csv", bom + text)
    write_text(folder / "instructions.md", INSTRUCTIONS[kind])
    write_text(folder / "cards.html", cards_page(kind, cards))


def _write_pictures(folder: Path, kind: str, card: str, row: Row) -> list[list[Figure]]:
    """A card's rows of figures."""
    picture = with_white_level(
        Picture(str(row["image_root"] / row["image_path"]), row["image_sha256"], row["width"], row["height"])
    )
    image = draw(recipes.full(picture))

    def saved(ending: str, pixels: Image.Image, style: str, caption: str) -> Figure:
        file = f"cards/{card}{ending}"
        pixels.save(folder / file, compress_level=1, quality=92, subsampling=0)
        return Figure(file, style, caption)

    def with_boxes(edges: list[float], ending: str, caption: str, which: str) -> list[Figure]:
        boxes, stem = {"S": Box(*edges[:4]), "O": Box(*edges[4:])}, ending.partition(".")[0]
        details = [
            saved(f"{stem}-{role}.jpg", detail(image, role, box), "detail", f"{role} {which}")
            for role, box in boxes.items()
        ]
        return [saved(ending, with_frames(image, boxes), "marked", caption), *details]

    annotated = [*row["subject_box"], *row["object_box"]] if row["subject_box"] and row["object_box"] else None
    judged = _found(row, kind) or annotated
    rows = [[saved("-plain.jpg" if judged else ".png", plain(image), "plain", "The image")]]
    if judged:
        rows[0] += with_boxes(judged, ".png", "Judge these boxes", "alone")
    if kind == "grounding" and annotated:
        rows.append(with_boxes(annotated, "-meant.jpg", "The instances that were meant", "as meant"))
    if row["crop"]:
        part = plain(draw(recipes.crop(picture, Box(*row["crop"]))))
        rows.append([saved("-part.jpg", part, "plain", "The question is about this part of the image")])
    return rows
