"""VLMEvalKit: MODEL_BENCHMARK.xlsx or .tsv, with the judge's and the score's files beside it."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.samples import LETTERS, Sample
from seerdb.datasets.files import cells
from seerdb.datasets.files.sheets import NoHeader, whole_rows
from seerdb.datasets.files.text import parse_json, read_lines, read_text
from seerdb.logs.lmms_values import flat_scores
from seerdb.logs.records import Found, Log, Row, Said, as_answer, credit, number, sample_of
from seerdb.methods.asking import ROTATION

TOOL = "VLMEvalKit"
_TABLES = (".xlsx", ".tsv")
# The words with which a benchmark's name goes on after an underscore, as in MMBench_DEV_EN_V11.
_VARIANT = re.compile(
    r"dev|val|test|testmini|mini|en|cn|ko|v\d+|img|all|plus|pro|cot|full|easy|hard|\d+c|[\d.]+(frame|fps)|(no)?(pack|subs)|v",
    re.IGNORECASE,
)
_OF_A_JUDGE = re.compile(r"_(auxmatch|(exact_matching_|[^_]+_)?result)$")
_VERDICTS = ("hit", "score", "eval_score")
_OF_A_REPLY = {"prediction", "extracted", "log", "res", *_VERDICTS}
_LETTERS = LETTERS.lower()
_NO_REPLY = "Failed to obtain answer via API"
_STEP = 1_000_000  # between the indexes of a question's rotations

Cells = dict[str, str]
Table = Callable[[], Iterable[tuple[str, Cells]]]


def find(files: Sequence[Path]) -> Iterator[Found]:
    """Among the files of one folder."""
    stems: dict[str, list[Path]] = {}
    for table in sorted((file for file in files if file.suffix in _TABLES), key=lambda file: len(file.stem)):
        if not _owner(table, stems):
            stems.setdefault(_OF_A_JUDGE.sub("", table.stem), []).append(table)
    beside = defaultdict(list)
    for file in files:
        beside[_owner(file, stems)].append(file)
    for stem, tables in sorted(stems.items()):
        for table in tables:
            others = [file for file in beside[stem] if file != table]
            yield Found([table, *others], partial(_open, table, stem, others))


def _owner(file: Path, stems: Iterable[str]) -> str | None:
    """The log that a file was made from."""
    rests = {stem: file.stem[len(stem) + 1 :] for stem in stems if file.stem.startswith(f"{stem}_")}
    own = [stem for stem, rest in rests.items() if not _VARIANT.fullmatch(rest.partition("_")[0])]
    return max(own, key=len, default=None)


def _names(file: Path, stem: str) -> tuple[str, str]:
    """The model and the benchmark. Both may hold underscores, but the tool names a folder for the model."""
    for folder in file.absolute().parents[:2]:
        if stem.startswith(f"{folder.name}_"):
            return folder.name, stem.removeprefix(f"{folder.name}_")
    words = stem.split("_")
    start = len(words) - 1
    while start > 1 and _VARIANT.fullmatch(words[start]):
        start -= 1
    return "_".join(words[:start]) or stem, "_".join(words[start:])


def _open(file: Path, stem: str, beside: Sequence[Path], metric: str | None) -> Log:
    log = Log(TOOL, file, *_names(file, stem))
    try:
        table = _table(file)
    except NoHeader as error:
        raise InputError(
            f"{file} is no log of VLMEvalKit's: it lacks the columns index and prediction, and has "
            f"{first_few(error.names, 8) or 'none'}. Give the file MODEL_BENCHMARK.xlsx."
        ) from None
    _read_scores(log, table, beside, metric)
    verdicts = _verdicts(log, table, beside)
    log.has_values = bool(verdicts)
    log.rows = _rows(log, table, verdicts)
    return log


def _table(file: Path) -> Table:
    """A workbook is read once, as that is slow. Text is read each time, as it may not fit in memory."""
    read = partial(whole_rows, file, lambda names: {"index", "prediction"} <= names, "index and prediction")
    rows = read()
    if file.suffix != ".tsv":
        return list(rows).__iter__
    with file.open("rb") as text:
        text.seek(-1, 2)
        if text.read() not in b"\r\n\0":  # UTF-16 ends a line with both
            raise InputError(f"{file} is cut short: its last row has no end. Copy it again.")
    return read


# The published score.


def _read_scores(log: Log, table: Table, beside: Sequence[Path], metric: str | None) -> None:
    files = [file for file in beside if re.search(r"_(acc|score)\.(csv|json)$", file.name)]
    if not files:
        return
    file = min(files, key=lambda each: (len(each.name), each.name))  # a longer name is of a breakdown
    by_split = _scores_by_split(file)
    split = next((name for name in ("Overall", "validation", "val") if name in by_split), next(iter(by_split), ""))
    if not (own := by_split.get(split)):
        raise InputError(f"{file} holds no score. If it was cut short, copy it again; or move it away.")
    if {"perception", "reasoning"} <= own.keys():  # MME
        own = {"perception + reasoning": own["perception"] + own["reasoning"]} | own
    others = {name: scores for name, scores in by_split.items() if name != split}
    log.scores = own | {f"{name}/{key}": value for name, scores in others.items() for key, value in scores.items()}
    if metric and metric not in log.scores:
        raise InputError(f"{file}: {unknown('metric', metric, log.scores)}")
    log.metric = metric or next(
        (name for name in ("Overall", "acc", "Final Score Norm") if name in own), next(iter(own))
    )
    log.is_share = max(log.scores.values()) <= 1
    log.measure = "f1" if log.metric == "Overall" and {"precision", "recall"} <= own.keys() else "accuracy"
    is_counted = "POPE" in log.benchmark or (
        file.name.endswith("_acc.csv") and read_text(file).lstrip('"').startswith("split")
    )
    log.counted_in = file if is_counted and log.metric == "Overall" else None
    splits = {row.get("split") for _, row in table()} if others else set()
    if split in splits:
        log.leave_out = {"split": sorted(others.keys() & splits)}


def _scores_by_split(file: Path) -> dict[str, dict[str, float]]:
    if file.suffix == ".json":
        return {"": flat_scores(parse_json(file, read_text(file)))}
    try:
        names, *rows = [row for row in csv.reader(read_lines(file), strict=True) if row] or [[]]
        records = [dict(zip(names, row, strict=True)) for row in rows]
    except (csv.Error, ValueError):
        raise InputError(f"{file} is cut short, or is no table of scores. Copy it again, or move it away.") from None
    return {
        record[names[0]]: {name: value for name, text in record.items() if (value := number(text)) is not None}
        for record in records
    }


# The verdicts.


def _verdicts(log: Log, table: Table, beside: Sequence[Path]) -> dict[str, Cells]:
    """By index. Of several judges' files, that which comes nearest to the published score."""
    tables = {log.file: table}
    for file in (file for file in beside if file.suffix in _TABLES):
        with suppress(NoHeader):
            tables[file] = _table(file)
    graded = {file: found for file, own in tables.items() if (found := _graded_rows(own))}
    if not graded:
        if pickles := [file.name for file in beside if file.name.endswith("_result.pkl")]:
            log.notes.append(f"Its verdicts are only in {pickles[0]}, and a pickle is never opened.")
        return {}
    published = log.scores.get(log.metric or "", 0) / (1 if log.is_share else 100)
    file = min(graded, key=lambda each: abs(fmean(_credit(row) or 0 for row in graded[each].values()) - published))
    log.settings["verdicts"] = file.stem.removeprefix(f"{log.model}_{log.benchmark}").lstrip("_")
    if len(graded) > 1:
        log.notes.append(f"Of {len(graded)} files with verdicts, {file.name} is taken.")
    if lost := graded[file].keys() - {cells.whole(row["index"]) for _, row in table()}:
        raise InputError(f"{log.file} is cut short: it lacks {len(lost):,} rows that {file.name} has. Copy it again.")
    return graded[file]


def _graded_rows(table: Table) -> dict[str, Cells]:
    found = {}
    for _, row in table():
        if row.keys().isdisjoint(_VERDICTS):
            break
        found[cells.whole(row["index"])] = {name: row[name][:500] for name in sorted(_OF_A_REPLY & row.keys())}
    return found


def _credit(verdict: Cells) -> float | None:
    text = next(verdict[name] for name in _VERDICTS if name in verdict)
    return credit({"true": 1, "false": 0}.get(text.lower(), text))


def _said(log: Log, place: str, row: Cells, verdict: Cells | None, sample: Sample) -> Said:
    if verdict is None or verdict["prediction"] not in (row["prediction"][:500], cells.PANDAS_GAP, ""):
        raise InputError(
            f"{log.file}, {place}: the file of its verdicts {'is of another reply' if verdict else 'lacks this row'}, so it "
            "is cut short or from an earlier run. Grade the log again with VLMEvalKit, or move that file away."
        )
    given = {name: text for name, text in verdict.items() if name != "prediction"}
    return Said(_credit(verdict), as_answer(verdict.get("extracted", verdict.get("res")), sample), given)


# The rows.


def _rows(log: Log, table: Table, verdicts: dict[str, Cells]) -> Iterator[Row]:
    questions = {cells.whole(row["index"]): hash(row.get("question")) for _, row in table()}
    rotations, unanswered = Counter[str](), 0
    n_options: dict[str, int] = {}
    for place, row in table():
        index = cells.whole(row["index"])
        if not index or sum(map(bool, row.values())) == 1:
            raise InputError(f"{log.file}, {place}: it has no index, or nothing else. Correct the row, or remove it.")
        first = cells.whole(row.get("g_index", "")) or (str(int(index) % _STEP) if index.isdecimal() else index)
        unanswered += _NO_REPLY in row["prediction"]
        if first != index and row.get("a") and questions.get(first) == questions[index]:
            rotations[first] += 1
            yield Row(_sample(first, row), row["prediction"], f"{ROTATION}{rotations[first]}")
            continue
        sample = _sample(index, row)
        n_options[index] = len(sample.options or ()) if sample.lettered else 0
        said = _said(log, place, row, verdicts.get(index), sample) if verdicts else None
        for own in _one_a_category(sample) if "POPE" in log.benchmark else [sample]:
            yield Row(own, row["prediction"], said=said)
    if rotations:
        _check_rotations(log, [(1 + rotations[index], count) for index, count in n_options.items()])
    if unanswered:
        log.notes.append(f"{unanswered:,} replies are VLMEvalKit's word that a request failed. They count as wrong.")


def _check_rotations(log: Log, questions: Sequence[tuple[int, int]]) -> None:
    """Given each one's askings and options. A benchmark may skip a rotation here and there, but a cut takes the last ones."""
    last = max((asked - 1, place) for place, (asked, _) in enumerate(questions))
    lacking = [(turn, place) for place, (asked, options) in enumerate(questions) for turn in range(asked, options)]
    if 2 * sum(each > last for each in lacking) > len(lacking):
        raise InputError(
            f"{log.file} is cut short: it lacks {len(lacking):,} rotations of its questions, "
            "so its circular score would be too high. Copy it again."
        )
    if lacking:
        log.notes.append(f"It lacks {len(lacking):,} rotations of its questions; `circular` is over those that it has.")


def _sample(index: str, row: Cells) -> Sample:
    letters = [letter for letter in _LETTERS[: sum(letter in row for letter in _LETTERS)] if letter in row]
    options = ["" if row[letter] == cells.PANDAS_GAP else cells.whole(row[letter]) for letter in letters]
    hint = "" if row.get("hint", "") in ("", cells.PANDAS_GAP) else f"Hint: {row['hint']}\n"
    apart = {*letters, *_OF_A_REPLY, "index", "g_index", "question", "answer", "hint", "image", "image_path", "prompt"}
    fields: dict[str, Any] = {name: text for name, text in row.items() if name not in apart}
    image = row.get("image_path") or row.get("video", "")
    return sample_of(index, hint + row.get("question", ""), options, _listed(row.get("answer", "")), image, fields)


def _listed(answer: str) -> list[str]:
    """Open questions may have several, as a Python list of texts."""
    return cells.options(answer) if re.match(r"""\[['"]""", answer) else [cells.whole(answer)]


def _one_a_category(sample: Sample) -> Iterator[Sample]:
    """POPE's file has a question once with all of its categories, and the tool counts it in each."""
    metadata = sample.metadata or {}
    for category in str(metadata.get("category", "")).split(","):
        own_id = f"{category}/{sample.sample_id}".lstrip("/")
        yield replace(sample, sample_id=own_id, metadata=metadata | {"category": category})
