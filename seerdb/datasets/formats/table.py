"""The `table` format: a user's own choices, statements or questions."""

import re
import unicodedata
from typing import Any

from seerdb.core import relations
from seerdb.core.errors import first_few
from seerdb.core.hashing import shuffled
from seerdb.core.samples import YES_NO, Sample
from seerdb.datasets.collector import BadRow, SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.sheets import read_rows

_ALIASES = {"image_path": "image", "target_relation": "relation", "sample_id": "id"}
_NEEDED = "id, image and answer, with subject, object and options (or relation), or with question"
_COUNTING = re.compile(r"\b(how many|number of|count|digit|0 or 1|1 or 0)\b", re.IGNORECASE)


def _is_header(names: set[str]) -> bool:
    return len({_ALIASES.get(name, name) for name in names} & {"id", "image", "answer", "subject", "question"}) >= 3


def read(collector: SampleCollector) -> None:
    for place, row in read_rows(collector.open(collector.source.path), _is_header, _NEEDED):
        with collector.row(place):
            add_row(collector, row)
    finish(collector)


def add_row(collector: SampleCollector, row: dict[str, Any], needs_image: bool = True) -> None:
    collector.read += 1
    for alias, column in _ALIASES.items():
        if alias in row and column not in row:
            row[column] = row.pop(alias)
    _check_columns(row)
    sample = Sample(cells.text(_required(row, "id")), "question", "")
    if needs_image or "image" in row or "image_bytes" in row:
        _read_image(collector, sample, row)
    else:
        sample.image_id = f"no-image:{sample.sample_id}"
    sample.question = unicodedata.normalize("NFC", cells.text(row.pop("question", None))) or None
    options = cells.options(row.pop("options", None))
    placed = "subject" in row and "object" in row and (options or "relation" in row)
    if placed or not sample.question:
        _read_relation(sample, row, options)
    else:
        _read_question(sample, row, options)
    if sample.options and sample.options != YES_NO and collector.source.shuffle_options:
        sample.options = shuffled(sample.options, collector.source.seed, sample.sample_id)
    if "hard" in row and (hard := cells.maybe_yes_no(row["hard"])):
        sample.hard = hard == "yes"
        del row["hard"]
    sample.metadata = row or None
    if collector.wants(sample.family):
        collector.keep(sample)


def _check_columns(row: dict[str, Any]) -> None:
    """Name all that the row lacks, for the kind of sample that it comes nearest to."""
    if "subject" in row and "object" in row and "options" in row and "relation" in row:
        return  # the target relation is the answer
    if "question" in row or not row.keys() & {"subject", "object"}:
        needed = ["question", "answer"]
    else:
        needed = ["subject", "object", "options" if "options" in row else "relation", "answer"]
    if absent := [f"'{column}'" for column in needed if column not in row]:
        verb = "is" if len(absent) == 1 else "are"
        raise BadRow(
            f"{' and '.join(absent)} {verb} empty or missing; it has {first_few(map(str, row), 12)}. A row needs {_NEEDED}."
        )


def _required(row: dict[str, Any], column: str) -> Any:
    value = row.pop(column, None)
    if value is None or not cells.text(value):
        raise BadRow(f"'{column}' is empty or missing. A row needs {_NEEDED}.")
    return value


def _read_image(collector: SampleCollector, sample: Sample, row: dict[str, Any]) -> None:
    image = row.pop("image_bytes", None) or row.get("image")
    data = image.get("bytes") if isinstance(image, dict) else image  # as Hugging Face's Parquet files hold images
    if isinstance(data, bytes):
        row.pop("image", None)
        sample.image_path = collector.hold(data)
    else:
        if isinstance(image, dict):
            row["image"] = image.get("path")
        sample.image_path = cells.path(_required(row, "image"))
    sample.image_id = cells.text(row.pop("image_id", None)) or None
    if sample.image_id and re.fullmatch(r"[a-z][\w-]+:\S+", sample.image_id):
        sample.image_keys = (sample.image_id,)


def _read_relation(sample: Sample, row: dict[str, Any], options: list[str]) -> None:
    sample.subject, sample.object = cells.name(_required(row, "subject")), cells.name(_required(row, "object"))
    sample.subject_box = cells.box(row.pop("subject_bbox", None), "subject_bbox")
    sample.object_box = cells.box(row.pop("object_bbox", None), "object_bbox")
    if not options or {cells.maybe_yes_no(option) for option in options} == set(YES_NO):
        sample.kind, sample.options = "statement", YES_NO
        sample.relation = relation_name(_required(row, "relation"))
        sample.answer = cells.yes_no(_required(row, "answer"))
        sample.family = relations.family_of([sample.relation])
        return
    target = row.pop("relation", None)
    given = _required(row, "answer") if "answer" in row or target is None else target
    sample.kind, sample.options = "choice", tuple(map(relation_name, options))
    sample.answer = sample.relation = relation_name(given)
    _check_options(sample.options, sample.answer, options, given)
    if target is not None and relation_name(target) != sample.answer:
        raise BadRow(f"the answer is '{given}' but the target relation is '{target}'. Make them agree.")
    sample.family = relations.family_of(sample.options)


def _read_question(sample: Sample, row: dict[str, Any], options: list[str]) -> None:
    sample.answer = cells.name(_required(row, "answer"))
    if {cells.maybe_yes_no(option) for option in options if not option[0].isdigit()} == set(YES_NO) and len(
        options
    ) == 2:
        sample.answer, sample.options = cells.yes_no(sample.answer), YES_NO
    elif options:
        folded = [option.casefold() for option in options]
        _check_options(tuple(folded), sample.answer.casefold(), options, sample.answer)
        sample.answer, sample.options = options[folded.index(sample.answer.casefold())], tuple(options)


def relation_name(value: Any) -> str:
    """The canonical name, or the relation's own words if it has none."""
    words = unicodedata.normalize("NFKC", cells.name(value)).lower().rstrip(".")
    return relations.canonical(words) or words


def _check_options(options: tuple[str, ...], answer: str, written: list[str], given: Any) -> None:
    if len(options) < 2:
        raise BadRow(f"options '{'|'.join(written)}' has only one. Give a list, or separate them as in left|right.")
    if len(set(options)) < len(options):
        raise BadRow(f"two of the options {'|'.join(written)} mean the same. Remove one.")
    if answer not in options:
        raise BadRow(f"the answer '{given}' is not among the options {'|'.join(written)}. Correct one or the other.")


def finish(collector: SampleCollector) -> None:
    """What only the whole table can tell."""
    questions = [sample for sample in collector.samples if sample.kind == "question" and not sample.options]
    all_binary = all(cells.maybe_yes_no(sample.answer) for sample in questions)
    for sample in questions:
        # Among other answers, or to "how many", a 1 is a number and a Y is a letter.
        is_word = sample.answer.lower() in (*YES_NO, "true", "false")
        if is_word or (all_binary and not _COUNTING.search(sample.question or "")):
            sample.answer, sample.options = cells.yes_no(sample.answer), YES_NO

    choices = [sample for sample in collector.samples if sample.options and sample.options != YES_NO]
    if len(choices) >= 10 and len({(sample.options or ()).index(sample.answer) for sample in choices}) == 1:
        collector.notes.append(
            "The answer has the same place in every row, so position bias can pass for skill: see --shuffle-options."
        )
    words = {
        word for s in collector.samples for word in ((s.options or ()) if s.kind == "choice" else [s.relation]) if word
    }
    if strange := sorted(words - relations.FAMILY_OF.keys()):
        collector.notes.append(f"Kept as written, with no geometry and no RECAP probes: {first_few(strange, 8)}.")
