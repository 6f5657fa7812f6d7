"""The `table` format: choices, statements or questions, a user's own or a benchmark's as published."""

import filecmp
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

from pydantic import Field

from seerdb.core import relations
from seerdb.core.errors import InputError, first_few
from seerdb.core.hashing import shuffled
from seerdb.core.samples import LETTERS, YES_NO, Sample
from seerdb.core.settings import Settings
from seerdb.datasets.catalogue.entries import Entry, Official
from seerdb.datasets.collector import BadRow, SampleCollector, shortened
from seerdb.datasets.files import cells
from seerdb.datasets.files.sheets import NoHeader, filled, is_empty
from seerdb.datasets.files.sources import source_rows
from seerdb.datasets.formats.table_answers import Answers, AnswersAre, by_index, by_letter, listed, without_letter
from seerdb.datasets.formats.table_columns import ALIASES, ColumnMapping, letter_columns
from seerdb.datasets.formats.table_images import RowImages, holds_file
from seerdb.datasets.regions import Regions, RegionSettings

_NEEDED = "image and answer, with question, or with subject, object and options (or relation)"
_RENAME = "Give other names as in --column question=text."
CACHE_DIR = "The folder in which Hugging Face's libraries keep their downloads. Default: their own."


class HubSettings(Settings):
    config: str | None = Field(None, description="The configuration to read, of a Hugging Face dataset or its shards.")
    split: str | None = Field(None, description="The split to read, of a Hugging Face dataset or its shards.")
    cache_dir: str | None = Field(None, description=CACHE_DIR)


class TableSettings(RegionSettings, HubSettings):
    answers: AnswersAre = Field(
        "auto",
        description="How an answer names its option: by `letter`, by `index` from 0, or by `text`. `auto` takes a text "
        "or a letter, and `yes_no` reads 1 and 0 as yes and no.",
    )
    lettered: bool | None = Field(
        None, description="Whether options are asked as A, B, C. Default: if the table names them by letters."
    )


def read_table(collector: SampleCollector) -> None:
    params = collector.params(TableSettings)
    table = Table(collector, answers=params.answers, lettered=params.lettered, regions=params)
    where = (params.config, params.split, params.cache_dir)
    try:
        for place, row in source_rows(collector, collector.source.path, table.columns.is_header, _NEEDED, *where):
            with collector.row(place):
                table.add(row, drop_empty=True)
    except NoHeader as error:
        table.columns.check(collector.file, error.names)
        raise InputError(f"{error} {_RENAME}") from None
    table.answers.take_listed_options()
    table.finish()


class Table:
    """Turns rows into a collector's samples. Add all rows, then call `finish`."""

    def __init__(
        self,
        collector: SampleCollector,
        *,
        columns: Mapping[str, str] | None = None,
        answers: AnswersAre = "auto",
        lettered: bool | None = None,
        needs_image: bool = True,
        regions: RegionSettings | None = None,
    ) -> None:
        self.columns = ColumnMapping(collector.source.columns if columns is None else columns)
        self._collector, self._answers_are, self._needs_image = collector, answers, needs_image
        self.answers, self._images = Answers(collector, answers, lettered), RowImages(collector)
        self._regions = Regions(collector, regions or RegionSettings())

    def add(self, row: dict[str, Any], metadata: Mapping[str, Any] | None = None, drop_empty: bool = False) -> None:
        """Call it within `collector.row`. `metadata` is kept as that, whatever its names."""
        self._collector.read += 1
        row = self.columns.renamed(row)
        named = {name: row.pop(name) for name in self.columns.metadata if name in row}
        files = {name: row.pop(name, None) for name in self.columns.files}
        in_columns = self._take_letter_columns(row)
        try:
            self._add(filled(row) if drop_empty else row, in_columns, {**filled(named), **(metadata or {})}, files)
        except BadRow:
            self.columns.check(self._collector.file)  # the likelier cause
            raise

    def _take_letter_columns(self, row: dict[str, Any]) -> list[str]:
        for column in ("options", "choices"):
            keyed = row.get(column)  # as in {"A": "left", "B": "right"}
            if isinstance(keyed, dict) and (keys := letter_columns(keyed)):
                del row[column]
                return [cells.name(keyed[key]) for key in keys]
        names = letter_columns(row)
        if not names or "options" in self.columns or any(not is_empty(row.get(o)) for o in ("options", "choices")):
            return []
        if is_empty(row.get("question")) and not is_empty(row.get("relation", row.get("target_relation"))):
            return []
        return [cells.name(row.pop(name)) for name in names]

    def _add(
        self, row: dict[str, Any], in_columns: list[str], metadata: Mapping[str, Any], files: dict[str, Any]
    ) -> None:
        collector = self._collector
        is_published = bool(in_columns) or ("index" in row and "id" not in row and "sample_id" not in row)
        for alias, column in ALIASES.items():
            if alias in row and column not in row:
                row[column] = row.pop(alias)
        if any(in_columns):
            row["options"] = in_columns
        if (region := self._regions.take(row, self.columns)) is None:
            _check_columns(row)
        sample = Sample(cells.text(row.pop("id", None)) or str(collector.read), "question", "")
        if not self._images.read(sample, row):
            if not self._needs_image:
                sample.image_id = f"no-image:{sample.sample_id}"
            elif collector.source.skip_missing:
                collector.left_out["its image is missing or unreadable"] += 1
                return
            else:
                raise BadRow(
                    f"'image' is empty or missing; it has {_names(row)}. Name its column, as in --column image=picture "
                    "or --column images=one,two, or add --skip-missing to import the rest."
                )
        sample.question = _text(row.pop("question", None))
        sample.own_prompt = _text(row.pop("own_prompt", None))
        has_hint = sample.question and (is_published or "hint" in self.columns)
        if has_hint and (hint := _text(row.pop("hint", None))) and hint != cells.PANDAS_GAP:
            sample.question = f"Hint: {hint}\n{sample.question}"
        if region is None:
            self._read_task(sample, row, any(in_columns))
        else:
            self._regions.give(sample, region, has_options=not is_empty(row.get("options")))
        if "hard" in row and (hard := cells.maybe_yes_no(row["hard"])):
            sample.hard = hard == "yes"
            del row["hard"]
        self._images.read_further(sample, row, files)
        self._images.check_unread(sample, row)
        row.update((name, value) for name, value in metadata.items() if not holds_file(value))
        sample.metadata = row or None
        if collector.wants(sample.family):
            collector.keep(sample)

    def _read_task(self, sample: Sample, row: dict[str, Any], in_columns: bool) -> None:
        options = cells.places(row.pop("options")) if "options" in row else []
        while options and not options[-1]:
            options.pop()
        is_relation = "subject" in row and "object" in row and (options or "relation" in row)
        named = None
        if options and (is_relation or not sample.question):
            named = self._named_option(row.get("answer"), options)
        if sample.question and (not is_relation or in_columns or named):
            self._read_question(sample, sample.question, row, options, in_columns)
            return
        if named:
            row["answer"] = named
        _read_relation(sample, row, [option for option in options if option not in ("", cells.PANDAS_GAP)])
        if sample.options and sample.options != YES_NO and self._collector.source.shuffle_options:
            sample.options = shuffled(sample.options, self._collector.source.seed, sample.sample_id)

    def _read_question(
        self, sample: Sample, question: str, row: dict[str, Any], options: list[str], in_columns: bool
    ) -> None:
        if not isinstance(given := row.pop("answer", None), list | tuple):
            given = _required({"answer": given}, "answer")
        sample.question, *options = self._images.numbered(sample, [question, *options])
        if sample.own_prompt:
            [sample.own_prompt] = self._images.numbered(sample, [sample.own_prompt])
        self.answers.read(sample, given, options, in_columns)
        if cells.PANDAS_GAP in options and (in_columns or self.columns.has_several("options")):
            self.answers.with_nan.append(sample)

    def _named_option(self, given: Any, options: list[str]) -> str | None:
        """Of a relation's options, the one that an answer gives by its letter or index."""
        if self._answers_are == "text":
            return None
        answer = cells.name(given)
        if self._answers_are == "index":
            return by_index(answer, options)
        named = by_letter(answer, options)
        is_text = named and self._answers_are != "letter" and relation_name(answer) in map(relation_name, options)
        return None if is_text else named

    def finish(self) -> None:
        """What only the whole table can tell."""
        collector = self._collector
        self.columns.check(collector.file)
        self._images.finish()
        self.answers.settle()
        _drop_rotations(collector)  # with images and answers known, and the options still in the file's order
        self.answers.finish()
        _note_biases(collector)


def _text(value: Any) -> str | None:
    return None if value is None else unicodedata.normalize("NFC", cells.text(value)) or None


def _names(row: dict[str, Any]) -> str:
    return first_few((shortened(str(name)) for name in row), 12) or "no other cells"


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
            f"{' and '.join(absent)} {verb} empty or missing; it has {_names(row)}. A row needs {_NEEDED}. {_RENAME}"
        )


def _required(row: dict[str, Any], column: str) -> Any:
    value = row.pop(column, None)
    if value is None or not cells.text(value):
        raise BadRow(f"'{column}' is empty or missing. A row needs {_NEEDED}.")
    return value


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
        raise BadRow(
            f"the answer is '{shortened(str(given))}' but the target relation is '{shortened(str(target))}'. Make them agree."
        )
    sample.family = relations.family_of(sample.options)


def relation_name(value: Any) -> str:
    """The canonical name, or the relation's own words if it has none."""
    words = unicodedata.normalize("NFKC", cells.name(value)).lower().rstrip(".")
    return relations.canonical(words) or words


def _check_options(options: tuple[str, ...], answer: str, written: list[str], given: Any) -> None:
    if len(options) < 2:
        raise BadRow(f"options '{listed(written)}' has only one. Give a list, or separate them as in left|right.")
    if len(set(options)) < len(options):
        raise BadRow(f"two of the options {listed(written)} mean the same. Remove one.")
    if answer not in options:
        raise BadRow(
            f"the answer '{shortened(str(given))}' is not among the options {listed(written)}. Correct one or the other."
        )


def _note_biases(collector: SampleCollector) -> None:
    choices = [sample for sample in collector.samples if sample.options and sample.options != YES_NO]
    if len(choices) >= 10 and len({(sample.options or ()).index(sample.answer) for sample in choices}) == 1:
        collector.notes.append(
            "The answer has the same place in every row, so position bias can pass for skill: see --shuffle-options."
        )
    words = {option for sample in choices if sample.kind == "choice" for option in sample.options or () if option}
    words |= {sample.relation for sample in collector.samples if sample.relation}
    if strange := sorted(words - relations.FAMILY_OF.keys()):
        collector.notes.append(
            f"Kept as written, with no geometry and no RECAP probes: {first_few(map(shortened, strange), 8)}."
        )


# VLMEvalKit's circular tables, which repeat a row with its options rotated at its index plus multiples of a million.

ROTATED = "it repeats a question with its options rotated"
_STEP = 1_000_000

_Order = tuple[tuple[str, bool], ...]  # each option's text, and whether it is right


def _drop_rotations(collector: SampleCollector) -> None:
    """Keep one sample a question, and record that the table is scored circularly: that control asks the rotations."""
    copies, whole = set(), set()  # ids: of repeats, and of questions that have just their rotations
    unlike, is_circular = [], False
    for first, *later in _same_questions(collector.samples):
        order, orders = _order(first), set()
        for sample in later:
            if sorted(own := _order(sample)) == sorted(order) and _same_images(collector, first, sample):
                copies.add(sample.sample_id)
                orders.add(own)
            else:
                unlike.append(sample)
        rotations = {order[by:] + order[:by] for by in range(1, len(order))}
        is_circular |= bool(orders & rotations)
        if orders == rotations:
            whole.add(first.sample_id)
    if not is_circular:
        return
    collector.samples = [sample for sample in collector.samples if sample.sample_id not in copies]
    collector.left_out[ROTATED] += len(copies)
    collector.summary["benchmark"] = _circular_benchmark(collector)
    if other_orders := sum(bool(sample.options) and sample.sample_id not in whole for sample in collector.samples):
        collector.summary["benchmark"]["other_orders"] = other_orders  # than the circular control asks
    collector.note_rows(
        unlike, "have a rotation's index, but other options, answers or images. Each is a question of its own"
    )


def _number(index: Any) -> int | None:
    text = cells.whole(str(index))
    return int(text) if text.isdecimal() and len(text) < 20 else None


def _index(sample: Sample) -> int | None:
    """Beside a column of ids, `index` is metadata."""
    return _number(sample.metadata.get("index", sample.sample_id) if sample.metadata else sample.sample_id)


def _same_questions(samples: list[Sample]) -> Iterator[list[Sample]]:
    """Rows that ask the same and whose indexes are millions apart, the lowest first."""
    choices = (sample for sample in samples if 0 < len(sample.options or ()) <= len(LETTERS))
    indexed = [(index, sample) for sample in choices if (index := _index(sample)) is not None]
    remainders = Counter(index % _STEP for index, _ in indexed)
    indexed = [pair for pair in indexed if remainders[pair[0] % _STEP] > 1]
    groups = defaultdict(list)
    for index, sample in sorted(indexed, key=itemgetter(0)):
        groups[index % _STEP, cells.name(sample.question), sample.subject, sample.object].append(sample)
    yield from (group for group in groups.values() if _index(group[0]) != _index(group[-1]))


def _order(sample: Sample) -> _Order:
    """A letter in an option's text may stay in its place or, as in CCBench, move with the option."""
    answers = sample.accepted or (sample.answer,)
    return tuple((without_letter(option), option in answers) for option in sample.options or ())


def _paths(sample: Sample) -> list[str]:
    return [image.path for image in sample.images] if sample.images else [sample.image_path or ""]


def _same_images(collector: SampleCollector, first: Sample, other: Sample) -> bool:
    """The other row may give the first one's index as its image, or a copy of its file under another name."""
    ours, theirs = _paths(first), _paths(other)
    if ours == theirs or _number(other.image_path) == _index(first):
        return True
    root = collector.image_root
    try:
        return len(ours) == len(theirs) and all(
            filecmp.cmp(root / one, root / two, shallow=False) for one, two in zip(ours, theirs, strict=True)
        )
    except (OSError, ValueError):  # embedded images are named by their content, and a missing file is reported later
        return False


def _circular_benchmark(collector: SampleCollector) -> dict[str, Any]:
    path = collector.source.path
    name = (path.stem if path.is_file() else path.name) or collector.source.format
    has_category = any(sample.metadata and "category" in sample.metadata for sample in collector.samples)
    questions = collector.read - collector.left_out[ROTATED]
    return Entry(official=Official(policy="circular")).stored(name, questions, has_category)
