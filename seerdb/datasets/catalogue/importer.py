"""Importing a benchmark: its rows, as its catalogue entry describes them, become the `table` format's."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field

from seerdb.core.errors import InputError, first_few, first_line
from seerdb.core.samples import LETTERS, YES_NO
from seerdb.datasets.catalogue.entries import Derived, Entry, Location, entry_file, read_entry
from seerdb.datasets.collector import BadRow, SampleCollector, shortened
from seerdb.datasets.files import cells
from seerdb.datasets.files.sheets import NoHeader, Rows, column_name, is_empty
from seerdb.datasets.files.sources import source_rows
from seerdb.datasets.formats.table import ROTATED, HubSettings, Table
from seerdb.datasets.formats.table_answers import letter_place, split_options
from seerdb.datasets.formats.table_columns import COLUMNS, ColumnMapping
from seerdb.datasets.formats.table_images import with_images_at, with_numbered_images

Row = dict[str, Any]

_USUAL_OPTIONS = 4
_FIELD = re.compile(r"\{([^{}]+?)(?::0(\d))?\}")  # `{id:03}` has zeros before it, up to three places


class BenchmarkSettings(HubSettings):
    files: str | None = Field(None, description="A pattern of the files to read, in place of the entry's own.")
    revision: str | None = Field(
        None, description="The Hub branch, tag or commit to read, in place of the entry's own."
    )


def read_benchmark(collector: SampleCollector) -> None:
    file = entry_file(collector.source.format)
    assert file, "only an entry's source comes here"
    _Benchmark(collector, read_entry(file), file).read()


class _Benchmark:
    def __init__(self, collector: SampleCollector, entry: Entry, file: Path) -> None:
        self._collector, self._entry, self._file = collector, entry, file
        written = {ours: ",".join(theirs) for ours, theirs in entry.columns.items()} | collector.source.columns
        self._alternatives = [list(map(column_name, theirs.split("|"))) for theirs in written.values() if "|" in theirs]
        first = {ours: theirs.partition("|")[0] for ours, theirs in written.items()}
        self._columns = ColumnMapping(first, given_by=f"--column or the entry {file.name}")
        answers = "letter" if entry.options_in_question else entry.answers
        self._has_hint = "hint" in written
        hint = {"hint": "hint"} if self._has_hint else {}  # a table shows a hint only if its column was named
        metadata = {ours: written[ours] for ours in ("metadata", "files") if ours in written}
        self._table = Table(
            collector, columns=hint | metadata, answers=answers, lettered=entry.lettered, regions=entry.pointing
        )
        self._id_by_index: dict[str, str] = {}
        self._skipped = 0
        self._unlisted: list[str] = []  # the places of rows whose list of options cannot be read

    def read(self) -> None:
        collector, entry, params = self._collector, self._entry, self._collector.params(BenchmarkSettings)
        try:
            for place, row in _entry_rows(collector, entry.source, params, self._file.parent, self._is_header):
                index, before = row.get("index"), len(collector.samples)
                with collector.row(place):
                    try:
                        self._add(self._renamed(row), place)
                    except BadRow:
                        self._columns.check(collector.file)  # the likelier cause
                        raise
                if index is not None and len(collector.samples) > before:
                    self._id_by_index[str(index)] = collector.samples[-1].sample_id
        except NoHeader as error:
            self._columns.check(collector.file, error.names)
            raise
        self._columns.check(collector.file)
        self._follow_image_indexes()
        self._table.finish()
        fields = {name for sample in collector.samples for name in sample.metadata or ()}
        self._check_scoring(fields)
        about = entry.stored(self._file.stem, self._rows(), "category" in fields)
        collector.summary["benchmark"] = collector.summary.get("benchmark", {}) | about
        self._note()

    def _rows(self) -> int:
        """Those that are the benchmark's questions."""
        return self._collector.read - self._skipped - self._collector.left_out[ROTATED]

    def _is_header(self, names: set[str]) -> bool:
        return self._columns.is_header(names | {own[0] for own in self._alternatives if names.intersection(own)})

    def _renamed(self, row: Row) -> Row:
        for column, template in self._entry.compose.items():
            if is_empty(row.get(column)) and (text := _composed(template, row)):
                row[column] = text
        for first, *others in self._alternatives:
            if first not in row and (name := next((name for name in others if name in row), None)):
                row[first] = row[name] if name in COLUMNS else row.pop(name)
        return self._columns.renamed({name: value for name, value in row.items() if name not in self._entry.ignore})

    def _add(self, row: Row, place: str) -> None:
        entry = self._entry
        for column, pattern in entry.skip.items():
            if pattern.search(cells.text(row.get(column))):
                self._collector.read += 1
                self._collector.left_out[f"the entry skips its {column}"] += 1
                self._skipped += 1
                return
        for column, pattern in entry.remove.items():
            if column in row:
                row[column] = _without(pattern, row[column])
        if entry.option_separator and isinstance(options := row.get("options"), str):
            row["options"] = options.strip().split(entry.option_separator)
        if entry.withheld and row.get("answer") == entry.withheld:
            raise BadRow(
                f"its answer is '{entry.withheld}': the authors withhold this split's answers, so it cannot be graded. "
                "Import a split that has them."
            )
        if entry.empty:
            row.update({name: None for name in LETTERS.lower() if row.get(name) in entry.empty})
        if self._has_hint:
            row.setdefault("hint", None)
        self._place_images(row)
        if entry.options_in_question:
            self._take_options(row, place)
        for metadata in self._derived(row):
            self._add_sample({name: value for name, value in row.items() if name not in metadata}, metadata)

    def _add_sample(self, row: Row, metadata: Row) -> None:
        entry, whole = self._entry, row | metadata
        for field in (*entry.official.mean_over, *filter(None, [entry.unique_within])):
            if is_empty(whole.get(field)):
                raise BadRow(
                    f"it has no '{field}', which the entry {self._file.name} groups by. "
                    f"It has {first_few(map(shortened, row), 12)}."
                )
        if entry.unique_within and not is_empty(row.get("id")):
            row["id"] = f"{cells.text(whole[entry.unique_within])}/{cells.text(row['id'])}"
        self._table.add(row, metadata, drop_empty=True)

    def _place_images(self, row: Row) -> None:
        if isinstance(files := row.get("images"), list) and len(files) == 1 and _is_video(files[0]):
            row["video"] = row.pop("images")[0]
        if self._entry.image_places and not is_empty(places := row.pop(self._entry.image_places, None)):
            row["question"] = with_images_at(row["question"], [int(place) for place in cells.written_list(places)])
        options = cells.written_list(row.get("options"))
        has_places = isinstance(options, list) and "<image>" in str(options)  # which count on from the question's
        for column, later in (("question", options if has_places else []), ("own_prompt", [])):
            if isinstance(text := row.get(column), str) and ("<image>" in text or later):
                images = cells.written_list(row.get("images") or row.get("image"))
                number = sum(not is_empty(image) for image in images) if isinstance(images, list) else 1
                row[column], *numbered = with_numbered_images([text, *map(cells.text, later)], number)
                if numbered:
                    row["options"] = numbered

    def _follow_image_indexes(self) -> None:
        """VLMEvalKit refers to another row's image by that row's index, which need not be its id here."""
        if not self._collector.held.paths:
            return
        for sample in self._collector.samples:
            sample.image_path = self._id_by_index.get(sample.image_path or "", sample.image_path)

    def _take_options(self, row: Row, place: str) -> None:
        text, instruction = cells.text(row.get("question")), self._entry.instruction
        if not text or not is_empty(row.get("a")):
            return  # a copy that has them in columns
        asked = text
        if instruction:
            asked = text.rpartition(instruction)[0].strip() or text
        prompt = cells.text(row.pop("own_prompt", None)) or text
        question, options = split_options(asked)
        # A text that does not say how to answer is no whole prompt: it keeps its list, and the method adds that.
        if prompt != asked:
            row["own_prompt"], row["question"] = prompt, asked
        answer = cells.text(row.get("answer"))
        number = letter_place(answer) if answer.isupper() else None
        if number is None and answer in options:
            number = options.index(answer)
        if number is None or (number >= _USUAL_OPTIONS and not options):
            return  # an open question
        row["answer"] = LETTERS[number]
        if number >= len(options):
            row["options"] = list(LETTERS[: max(_USUAL_OPTIONS, number + 1)])
            self._unlisted.append(f"{self._collector.file}, {place}")
            return
        row["options"] = options
        if prompt != asked and question:
            row["question"] = question

    def _derived(self, row: Row) -> Iterator[Row]:
        derive = self._entry.derive
        for values in product(*(self._values(field, rule, row) for field, rule in derive.items())):
            yield dict(zip(derive, values, strict=True))

    def _values(self, field: str, rule: Derived, row: Row) -> list[str]:
        known = {"file": self._collector.file.name} | row
        text = next((cells.text(known[name]) for name in rule.column if not is_empty(known.get(name))), "")
        if values := [value for value, pattern in rule.cases.items() if pattern.search(text)]:
            return values if rule.each else values[:1]
        if rule.otherwise is None:
            raise BadRow(
                f"its {field} cannot be told from its {' or '.join(rule.column)}, '{shortened(text)}'. "
                f"The entry {self._file.name} knows {first_few(rule.cases, 12)}."
            )
        return [rule.otherwise]

    def _check_scoring(self, known: set[str]) -> None:
        collector, entry = self._collector, self._entry
        for field in entry.fields():
            if collector.samples and field not in known:
                raise InputError(
                    f"{collector.file} has no column '{field}', which the entry {self._file.name} groups by. "
                    f"The columns to group by are: {first_few(map(shortened, sorted(known)), 12) or 'none'}."
                )
        if entry.official.metric != "f1":
            return
        for sample in collector.samples:
            if sorted(option.lower() for option in sample.options or ()) != sorted(YES_NO):
                raise InputError(
                    f"{collector.where(sample.sample_id)}: it is no yes/no question, which the metric f1 of the entry "
                    f"{self._file.name} needs. Correct the row, give `answers: yes_no` for 1 and 0, or choose accuracy."
                )

    def _note(self) -> None:
        collector, sizes = self._collector, self._entry.official.samples
        if self._unlisted:
            collector.notes.append(
                f"In {len(self._unlisted):,} rows no list of options has the answer's letter (first: {self._unlisted[0]}). "
                "They are asked as published, and only a letter is read from the reply."
            )
        if sizes and (rows := self._rows()) not in sizes:
            published = " or ".join(f"{size:,}" for size in sizes)
            collector.notes.append(
                f"The benchmark has {published} samples and this copy {rows:,}, so its scores will not be official."
            )


def _is_video(file: Any) -> bool:
    return isinstance(file, str) and bool(cells.VIDEO_ENDING.search(file[-10:]))


def _composed(template: str, row: Row) -> str | None:
    """None if the row lacks one of its columns."""
    if any(is_empty(row.get(column_name(name))) for name, _ in _FIELD.findall(template)):
        return None
    return _FIELD.sub(lambda name: cells.text(row[column_name(name[1])]).zfill(int(name[2] or 0)), template)


def _without(pattern: re.Pattern[str], value: Any) -> Any:
    if isinstance(value, list):
        return [_without(pattern, each) for each in value]
    return pattern.sub("", value) if isinstance(value, str) else value


# Where an entry's rows and images are: on the Hub, beside the entry, or in the user's own copy.

_NEEDED = "image, question and answer, under the names that its catalogue entry gives"


def _entry_rows(
    collector: SampleCollector,
    location: Location,
    params: BenchmarkSettings,
    beside: Path,
    is_header: Callable[[set[str]], bool],
) -> Rows:
    patterns = [params.files] if params.files else location.files
    if patterns and (params.config or params.split):
        raise InputError(
            f"{collector.source.format} reads the files {patterns[0]}, and has no config or split to set. "
            "Choose other files with --set files=PATTERN."
        )
    for pattern in patterns:
        if Path(pattern).is_absolute() or not Path(pattern).name:
            raise InputError(f"The pattern '{pattern}' must name files within a folder, such as data/test-*.parquet.")
    path = _home(collector, location, beside, patterns, params)
    collector.archives = location.archives
    if location.archives and location.hub:
        collector.where_to_get = (
            f"They are in the files {location.archives} at https://huggingface.co/datasets/{location.hub}, "
            "which may stay zipped. "
        )
    if path.is_file() or patterns:
        files = [path] if path.is_file() else _matching(path, patterns)
        root = _root(files[0], patterns) if path.is_file() or files[0].parent == path else path
        collector.default_images(root / (location.images or ""), root)
        for file in files:
            yield from source_rows(collector, file, is_header, _NEEDED, params.config, params.split)
    else:
        collector.default_images(path / (location.images or ""))
        config, split = params.config or location.config, params.split or location.split
        yield from source_rows(collector, path, is_header, _NEEDED, config, split, params.cache_dir)


def _home(
    collector: SampleCollector, location: Location, beside: Path, patterns: list[str], params: BenchmarkSettings
) -> Path:
    source, revision = collector.source, params.revision or location.revision
    is_local = source.has_path or location.path
    if (params.revision and is_local) or (revision and not patterns and not is_local):
        raise InputError("A revision is for an entry whose `source.files` come from the Hub. Leave it out.")
    if is_local:
        path = source.path if source.has_path else beside / Path(location.path or "").expanduser()
        if not path.exists():  # else it could pass for the name of a dataset on the Hub
            raise InputError(f"{path} is not a file or a folder. Give the path of your copy of the benchmark.")
        collector.summary["source"] = Path(os.path.abspath(path)).name
        return path
    if not location.hub:
        raise InputError(f"{source.format} names no source. Give a PATH, or add `source:` to the entry.")
    collector.summary["source"] = location.hub
    if not patterns:
        return Path(location.hub)
    holders = f"{location.images}/*" if location.images else location.archives
    images = [holders] if holders and not source.images else []
    masks = [f"{location.masks}/*"] if location.masks else []
    folder = _downloaded(location.hub, revision, [patterns[0], *images, *masks], params.cache_dir)
    collector.summary["revision"] = folder.name
    return folder


def _downloaded(repository: str, revision: str | None, patterns: list[str], cache_dir: str | None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(
            snapshot_download(
                repository, repo_type="dataset", revision=revision, allow_patterns=patterns, cache_dir=cache_dir
            )
        )
    except Exception as error:  # the Hub client's and the network's faults have no common base
        raise InputError(
            f"{repository} cannot be downloaded from the Hugging Face Hub: {first_line(error)} "
            + ("If it has lost the revision that its entry names, add --set revision=main. " if revision else "")
            + f"Try again, or get {' and '.join(patterns)} another way and give their folder as PATH."
        ) from None


def _matching(folder: Path, patterns: list[str]) -> list[Path]:
    """The files of the first layout that the folder has, or is the innermost folder of."""
    for pattern in patterns:
        for own in (pattern, Path(pattern).name):
            if files := sorted(file for file in folder.glob(own) if file.is_file()):
                return files
    raise InputError(f"{folder} holds no {' or '.join(patterns)}. Give the folder that does, or one file.")


def _root(file: Path, patterns: list[str]) -> Path:
    """The folder that the file's layout starts in: data, for data/raw/x.jsonl and the pattern raw/*.jsonl."""
    file = Path(os.path.abspath(file))
    return file.parents[next((len(Path(pattern).parts) - 1 for pattern in patterns if file.match(pattern)), 0)]
