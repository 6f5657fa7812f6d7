"""Inspect: an `.eval` file, which is a zip of JSON files with one for each sample and epoch."""

import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from seerdb.core.errors import InputError, first_line, unknown
from seerdb.core.hashing import digest
from seerdb.datasets.files.text import MAX_LINE, parse_json
from seerdb.logs.records import Found, Log, Row, Said, as_answer, credit, number, sample_of

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

TOOL = "Inspect"
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_CUT_OFF = ("max_tokens", "model_length", "length")
_SPREADS = ("stderr", "bootstrap_stderr", "bootstrap_std", "std", "var")
_UNREADABLE = (zipfile.BadZipFile, zlib.error, ZstdError, EOFError, OSError, UnicodeError, NotImplementedError)

Record = dict[str, Any]


def find(files: Sequence[Path]) -> Iterator[Found]:
    return (Found([file], partial(_open, file)) for file in files if file.suffix == ".eval")


class _Archive:
    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            self._zip = zipfile.ZipFile(file)
        except _UNREADABLE as error:
            raise self._damaged(error) from None
        self.names = dict.fromkeys(self._zip.namelist())  # a sample that was run again is there twice

    def read(self, name: str) -> Any:
        if self._zip.getinfo(name).file_size > MAX_LINE:
            raise InputError(f"{self._file}: {name} unpacks to more than the limit of {MAX_LINE:,} bytes.")
        try:
            return parse_json(self._file / name, self._zip.read(name).decode())
        except _UNREADABLE as error:
            raise self._damaged(error) from None

    def _damaged(self, error: BaseException) -> InputError:
        return InputError(f"{self._file} is cut short, or is no log of Inspect's ({first_line(error)}). Copy it again.")


def _open(file: Path, metric: str | None) -> Log:
    archive = _Archive(file)
    if "header.json" not in archive.names:
        raise InputError(
            f"{file} has no header.json, so Inspect never finished it. Let it end, or run `inspect eval-retry`."
        )
    header = archive.read("header.json")
    about, plan = header["eval"], header.get("plan") or {}
    generation = (about.get("model_generate_config") or {}) | (plan.get("config") or {})
    log = Log(TOOL, file, about["model"], about["task"].rpartition("/")[2], max_tokens=generation.get("max_tokens"))
    own = {name: about.get(name) for name in ("model_args", "model_base_url", "task_args", "packages")}
    own["solvers"] = [step["solver"] for step in plan.get("steps", ())]
    log.settings = generation | {name: value for name, value in own.items() if value}
    scorers = {
        "/".join(filter(None, [score["name"], score.get("reducer"), name])): (score, value)
        for score in (header.get("results") or {}).get("scores", ())
        for name, measured in score.get("metrics", {}).items()
        if name not in _SPREADS and (value := number(measured.get("value"))) is not None
    }
    log.scores = {name: value for name, (_, value) in scorers.items()}
    log.metric = next((name for name in scorers if not metric or f"{name}/".startswith(f"{metric}/")), None)
    if metric and not log.metric:
        raise InputError(f"{file}: {unknown('metric', metric, scorers)}")
    log.has_values = bool(scorers)
    if header.get("status") != "success":
        log.notes.append(f"Inspect ended with the status '{header.get('status')}', so it may lack samples.")
    log.rows = _rows(
        log, archive, scorers[log.metric][0] if log.metric else {}, about["dataset"].get("sample_ids") or []
    )
    return log


def _rows(log: Log, archive: _Archive, scorer: Record, ids: list[Any]) -> Iterator[Row]:
    members: dict[str, list[tuple[int, str]]] = defaultdict(list, {str(each): [] for each in ids})
    for name in archive.names:
        own_id, _, epoch = name.removeprefix("samples/").removesuffix(".json").rpartition("_epoch_")
        if name.startswith("samples/") and epoch.isdecimal():
            members[own_id].append((int(epoch), name))
    reduced, left_out = _reduced(archive, scorer), 0
    for own_id, epochs in members.items():
        records = [archive.read(name) for _, name in sorted(epochs)]
        # As in Inspect's own metrics, which leave out a sample that failed or has no score.
        kept = [each for each in records if (_score(each, scorer) if scorer else not each.get("error"))]
        left_out += len(records) - len(kept)
        rows = [_row(log, record, f"repeat_{place}" if place > 1 else "answer") for place, record in enumerate(kept, 1)]
        if rows and scorer:
            credits = [_credit(_score(record, scorer), scorer) for record in kept]
            mean = None if None in credits else fmean(each or 0 for each in credits)
            given = {
                name: [(each["scores"].get(name) or {}).get("value") for each in kept] for name in kept[0]["scores"]
            }
            answer = as_answer(_score(kept[0], scorer).get("answer"), rows[0].sample)
            rows[0].said = Said(reduced.get(own_id, mean), answer, given)
        yield from rows
    if left_out:
        log.notes.append(f"{left_out:,} replies failed or have no score. They are left out, as from Inspect's score.")


def _score(record: Record, scorer: Record) -> Record:
    score = (record.get("scores") or {}).get(scorer.get("scorer", scorer["name"])) or {}
    return score if score.get("value") == score.get("value") else {}  # NaN stands for unscored


def _credit(score: Record, scorer: Record) -> float | None:
    value = score.get("value")
    value = value.get(scorer["name"]) if isinstance(value, dict) else value
    return credit(_GRADES.get(value, _WORDS.get(value.lower(), value)) if isinstance(value, str) else value)


def _reduced(archive: _Archive, scorer: Record) -> dict[str, float | None]:
    """Each sample's value over its epochs, where that is not their mean."""
    if scorer.get("reducer") in (None, "mean") or "reductions.json" not in archive.names:
        return {}
    return {
        str(score["sample_id"]): _credit(score, scorer)
        for each in archive.read("reductions.json")
        if (each["scorer"], each.get("reducer")) == (scorer.get("scorer"), scorer["reducer"])
        for score in each["samples"]
    }


def _row(log: Log, record: Record, role: str) -> Row:
    def text(content: Any) -> str:
        parts = [content] if isinstance(content, str) else [part["text"] for part in content if part["type"] == "text"]
        return "\n".join(record.get("attachments", {}).get(part.removeprefix("attachment://"), part) for part in parts)

    given = [{"role": "user", "content": record["input"]}] if isinstance(record["input"], str) else record["input"]
    asked = [message["content"] for message in given if message["role"] == "user"] or [""]
    sent = {kind: [each for each in record.get("messages", ()) if each["role"] == kind] for kind in ("system", "user")}
    log.system = log.system or next((text(message["content"]) for message in sent["system"]), None)
    images = [] if isinstance(asked[-1], str) else [part["image"] for part in asked[-1] if part["type"] == "image"]
    image = digest(images)[:16] if len(images) > 1 or (images and images[0].startswith("data:")) else "".join(images)
    targets = [record["target"]] if isinstance(record["target"], str) else record["target"]
    options = record.get("choices") or ()
    sample = sample_of(str(record["id"]), text(asked[-1]), options, targets, image, record.get("metadata"))
    output = record.get("output") or {}
    choice, usage = next(iter(output.get("choices") or ()), None), output.get("usage") or {}
    row = Row(sample, text(choice["message"]["content"]) if choice else "", role)
    # Earlier turns of the input are examples, and later ones of the conversation are a solver's.
    row.prompt = next((text(message["content"]) for message in sent["user"][len(asked) - 1 :]), None)
    row.cut_off = choice.get("stop_reason") in _CUT_OFF if choice else None
    row.input_tokens, row.output_tokens = usage.get("input_tokens"), usage.get("output_tokens")
    return row
