"""The format `lmms-eval:TASK`: a task's own messages, answers and limits as samples and their protocol."""

import base64
import json
import math
import os
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import Field

from seerdb.core.datasets import Protocol
from seerdb.core.errors import InputError, first_few
from seerdb.core.markup import placed_numbers
from seerdb.core.samples import ImageFile, Sample
from seerdb.core.settings import Settings
from seerdb.datasets.catalogue.entries import Entry, Official
from seerdb.datasets.collector import BadRow, SampleCollector
from seerdb.datasets.formats import LMMS_PREFIX
from seerdb.datasets.formats.table_answers import Answers
from seerdb.datasets.lmms.process import ask

Record = dict[str, Any]

_NO_ANSWER = "(none)"
_WITHHELD = ("", "?", "hidden", "none", "nan", "-1")  # what test splits have for an answer
_BLANK_LINE = "\n\n"  # lmms-eval adds this stop string to every task that names none, and its models pass over it
_LONGEST_FIELD = 200


class TaskSettings(Settings):
    metric: str | None = Field(
        None,
        description="The task's metric that tables show, as `NAME` or `NAME,FILTER`. Default: its first, unless "
        "one's name has overall, f1, average, perception or all.",
    )
    variant: str | None = Field(
        None, description="Take the prompts that the task has for this model of lmms-eval, such as `qwen_vl`."
    )


def read_task(collector: SampleCollector) -> None:
    source, settings = collector.source, collector.params(TaskSettings)
    if source.images or source.encoding:
        raise InputError("An lmms-eval task finds its own files. Leave out --images and --encoding.")
    name = source.format.removeprefix(LMMS_PREFIX)
    where = {"folder": os.path.abspath(source.path) if source.has_path else None, "variant": settings.variant}
    limit = None if source.shuffle or source.max_per_relation else source.limit
    cannot = f"{source.format} cannot be imported"
    collector.file, collector.summary["source"] = Path(source.format), source.format
    rows = _Rows(collector)
    with closing(ask({"task": name, **where, "metric": settings.metric, "limit": limit}, cannot)) as records:
        about = next(records)["about"]
        generation = _same(
            cannot, "token limit, stop strings or temperature", list(map(_decoding, about["generation"]))
        )
        for record in records:
            if "row" in record:
                rows.add(record["row"], about["is_group"], about["metric"])
    if all(sample.answer.lower() in (*_WITHHELD, _NO_ANSWER) for sample in collector.samples):
        raise InputError(f"{cannot}: its rows have no answers, as in a test split. Import a split that has them.")
    rows.finish()
    collector.left_out["over --limit"] += about["size"] - collector.read
    collector.read = about["size"]

    system = _same(cannot, "system prompt", list(rows.systems))
    temperature = generation.pop("temperature")
    protocol = Protocol(source=f"lmms-eval {about['version']}, {name}", system=system, **generation)
    subtasks = ["subtask"] if about["is_group"] else []
    official = Official(mean_over=subtasks if about["is_mean_of_tasks"] else [])
    entry = Entry(title=f"lmms-eval's {name}", protocol=protocol, categories=subtasks, official=official)
    has_category = any("category" in (sample.metadata or ()) for sample in collector.samples)
    benchmark = entry.stored(source.format, about["size"], has_category)
    benchmark["official"]["task"] = {"name": name, "metric": about["metric"]}
    benchmark["lmms_eval"] = where | {"best": record["done"]["best"], "temperature": temperature}
    collector.summary["benchmark"] = benchmark
    collector.notes += _notes(about, settings, temperature)


def _decoding(given: Record) -> Record:
    until = given.get("until") or []
    stop = sorted({until} if isinstance(until, str) else set(until))
    return {
        "max_tokens": given.get("max_new_tokens"),
        "stop": [text for text in stop if text and text != _BLANK_LINE],
        "temperature": given.get("temperature") or 0,
    }


def _same(cannot: str, what: str, values: list[Any]) -> Any:
    if any(value != values[0] for value in values):
        raise InputError(
            f"{cannot}: its rows differ in their {what}, and a dataset has one. Import a group's tasks singly."
        )
    return values[0]


def _notes(about: Record, settings: TaskSettings, temperature: float) -> list[str]:
    others = [name for name in about["metrics"] if name != about["metric"].partition(",")[0]]
    choice = f" With another --name, --set metric=NAME takes {first_few(others, 12)}." if others else ""
    notes = [f"Its official score is the task's {about['metric']}.{choice}"]
    if about["variants"] and not settings.variant:
        notes.append(
            f"These are its default prompts. --set variant=NAME takes those for {', '.join(about['variants'])}."
        )
    if temperature:
        notes.append(f"The task samples its replies. For the official score, run with --set temperature={temperature}.")
    return notes


class _Rows:
    def __init__(self, collector: SampleCollector) -> None:
        self._collector = collector
        self.systems: set[str | None] = set()
        self._naming_images: list[Sample] = []

    def add(self, row: Record, is_of_group: bool, metric: str) -> None:
        collector = self._collector
        collector.read += 1
        sample_id = f"{row['task']}/{row['doc_id']}" if is_of_group else str(row["doc_id"])
        with collector.row(f"row {sample_id}"):
            targets = row["target"] if isinstance(row["target"], list) else [row["target"]]
            is_flat = all(isinstance(target, str) for target in targets)  # and not a box, say
            answers = tuple(dict.fromkeys(map(_answer, targets if targets and is_flat else [row["target"]])))
            sample = Sample(sample_id, "question", answers[0], accepted=answers if len(answers) > 1 else None)
            self._read_messages(sample, row["messages"])
            question = str(row["fields"].get("question", "")).strip()
            is_bare = question and question in (sample.own_prompt or "")  # so that a task's variants pair
            sample.question = question if is_bare else sample.own_prompt
            sample.metadata = {name: value for name, value in row["fields"].items() if _describes(name, value)}
            sample.metadata |= {"subtask": row["task"]} if is_of_group else {}
            # With the metric among its content, a dataset's runs can never be graded by different ones.
            sample.metadata["lmms_eval"] = {key: row[key] for key in ("task", "doc_id", "digest")} | {"metric": metric}
            collector.keep(sample)

    def _read_messages(self, sample: Sample, messages: list[Record]) -> None:
        *before, last = messages
        is_plain = [message["role"] for message in messages] in (["user"], ["system", "user"])
        if not is_plain or any(part["type"] != "text" for message in before for part in message["parts"]):
            raise BadRow("it is a conversation of several turns, which a dataset cannot hold. Write it as a method.")
        self.systems.add("".join(part["text"] for message in before for part in message["parts"]) or None)
        parts = last["parts"]
        shown = [part for part in parts if part["type"] != "text"]
        has_video = any(part["type"] == "video" for part in shown)
        if has_video and len(shown) > 1:
            raise BadRow("it shows a video beside other videos or images, and a sample has one or the other.")
        paths = [part.get("path") or self._collector.held.add(base64.b64decode(part["data"])) for part in shown]
        text = "".join(part.get("text", "") for part in parts)
        if not text:
            raise BadRow("its prompt is empty, and seerdb would ask in words of its own.")
        is_placed = parts[: len(shown)] != shown
        if (is_placed or len(shown) > 1) and placed_numbers(text):
            is_placed = True  # or the text's own names would move the images
            self._naming_images.append(sample)
        numbers = iter(range(1, len(shown) + 1))
        placed = (part["text"] if part["type"] == "text" else f"<image {next(numbers)}>" for part in parts)
        sample.own_prompt = "".join(placed) if is_placed else text
        sample.image_path = paths[0] if paths else None
        sample.images = tuple(map(ImageFile, paths)) if is_placed or len(paths) > 1 else None
        sample.image_id = None if paths else f"no-image:{sample.sample_id}"
        sample.n_frames = 0 if has_video else None

    def finish(self) -> None:
        """Options and yes/no answers are found for seerdb's own grading. The prompts stay as they are."""
        answers, notes = Answers(self._collector, "auto", None), len(self._collector.notes)
        answers.take_listed_options()
        answers.finish()
        del self._collector.notes[notes:]  # they advise on a table's columns
        self._collector.note_rows(self._naming_images, "have <image 1> as text, which is sent without its brackets")


def _answer(target: Any) -> str:
    text = target.strip() if isinstance(target, str) else "" if target in (None, []) else json.dumps(target)
    return text or _NO_ANSWER


def _describes(name: str, value: Any) -> bool:
    """Whether a row's field is worth keeping to group scores by."""
    if isinstance(value, str):
        return name not in ("question", "answer") and len(value) <= _LONGEST_FIELD and not os.path.isabs(value)
    return name != "answer" and math.isfinite(value)
