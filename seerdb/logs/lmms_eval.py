"""lmms-eval: a results file, and beside it each task's samples, as TASK.json or later as DATE_samples_TASK.jsonl."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError, unknown
from seerdb.core.samples import LETTERS, Sample
from seerdb.datasets.files import cells
from seerdb.datasets.files.text import json_lines, json_list, parse_json, read_blocks
from seerdb.datasets.formats.table_answers import split_options
from seerdb.logs import lmms_values as values
from seerdb.logs.records import Found, Log, Row, Said, as_answer, sample_of

TOOL = "lmms-eval"
_RESULTS = re.compile(r"(?P<before>.*_)?results(?P<after>_[\dT:.-]+)?\.json")
_SAMPLES = re.compile(r"(.*_)?samples_(?P<task>.+?)(_\d{4}-[\dT:.-]+)?\.jsonl")
_OPENS_AS_SAMPLES = re.compile(r'\s*\{\s*"(args|logs)":')
_WHOLE_BYTES = 50_000_000  # a larger TASK.json is streamed, by a parser that knows no NaN
_NO_METRIC = re.compile(
    r"doc|doc_id|target|arguments|(filtered_)?resps|input(_media)?|token_counts|\w+_hash|submission"
)
_MODEL_KEYS = ("pretrained", "model_version", "model", "model_name", "model_path")
_MEDIA_KEYS = ("image_source", "image_path", "filename", "image_id", "video_path", "video", "videoID", "scene_name")
_OPTION_KEYS = ("choices", "options", "candidates")

Record = dict[str, Any]


def find(files: Sequence[Path]) -> Iterator[Found]:
    """Among the files of one folder."""
    taken = set()
    for file in files:
        if not (name := _RESULTS.fullmatch(file.name)):
            continue
        try:
            results = _whole(file)
        except InputError as error:
            yield Found([file], partial(_refuse, error))
            continue
        configs = results.get("configs") if isinstance(results, dict) and "results" in results else None
        for task in configs if isinstance(configs, dict) else ():
            lines = file.with_name(f"{name['before'] or ''}samples_{task}{name['after'] or ''}.jsonl".replace("/", "_"))
            older = file.with_name(f"{task}.json".replace("/", "_"))
            samples = older if older in files and lines not in files else lines
            taken.add(samples)
            yield Found([samples, file], partial(_open, samples, task, results, file))
    for file in (file for file in files if file not in taken):
        if name := _SAMPLES.fullmatch(file.name):
            yield Found([file], partial(_open, file, name["task"], {}, None))
        elif file.suffix == ".json" and _opens_as_samples(file):
            yield Found([file], partial(_open, file, file.stem, {}, None))


def _refuse(error: InputError, _metric: str | None) -> Log:
    raise error


def _whole(file: Path) -> Any:
    return parse_json(file, "".join(read_blocks(file)))


def _opens_as_samples(file: Path) -> bool:
    try:
        return bool(_OPENS_AS_SAMPLES.match(next(read_blocks(file), "")))
    except InputError:
        return False


def _open(file: Path, task: str, results: Record, results_file: Path | None, metric: str | None) -> Log:
    if not file.exists():
        raise InputError(
            f"{results_file} has a score for '{task}', but its samples file {file.name} is absent. "
            "Put it beside the results, under that name; lmms-eval writes it with --log_samples."
        )
    head, records = _records(file)
    run = results.get("config") or results.get("model_configs") or head.get("args") or {}
    config = results.get("configs", {}).get(task) or head.get("model_configs") or {}
    if not str(config.get("output_type", "generate")).startswith("generate"):
        raise InputError(f"{file} holds the likelihoods of options ({config['output_type']}), and no replies to load.")
    arguments = _keywords(run.get("model_args"))
    named = (arguments[key] for key in _MODEL_KEYS if arguments.get(key))
    model = results.get("model_name") or next(named, run.get("model")) or file.absolute().parent.name.replace("__", "/")
    generation = (config.get("generation_kwargs") or {}) | _keywords(run.get("gen_kwargs"))
    log = Log(TOOL, file, str(model), task, system=results.get("system_instruction") or run.get("system_instruction"))
    log.max_tokens = int(limit) if (limit := str(generation.get("max_new_tokens"))).isdecimal() else None
    about = {"model": run.get("model"), "model_args": arguments, "num_fewshot": config.get("num_fewshot")}
    about |= {"batch_size": run.get("batch_size"), "limit": run.get("limit"), "git_hash": results.get("git_hash")}
    log.settings = generation | {name: value for name, value in about.items() if value}
    log.scores = values.flat_scores(results.get("results", {}).get(task))
    if metric and log.scores and metric not in log.scores:
        raise InputError(f"{results_file}, task '{task}': {unknown('metric', metric, log.scores)}")
    log.metric = metric or values.main_score(log.scores)
    log.measure = "f1" if "f1" in (log.metric or "").lower() else "accuracy"
    log.has_values = bool(log.scores)
    if not results:
        log.notes.append("No results file is beside it, so its published score is unknown.")
    expected = 0 if run.get("offset") else results.get("n-samples", {}).get(task, {}).get("effective", 0)
    lower_is_better = {
        name for name, up in (results.get("higher_is_better", {}).get(task) or {}).items() if up is False
    }
    log.rows = _rows(log, records, int(expected), lower_is_better)
    return log


def _records(file: Path) -> tuple[Record, Iterable[tuple[str, Any]]]:
    """What the file says of its run, and each row with its place."""
    if file.suffix == ".jsonl":
        return {}, json_lines(file)
    is_large = file.stat().st_size > _WHOLE_BYTES
    whole = {} if is_large else _whole(file)
    head = whole if isinstance(whole, dict) else {"logs": whole}
    entries = json_list(file, "logs") if is_large else head.get("logs") or ()
    return head, ((f"entry {number}", entry) for number, entry in enumerate(entries, 1))


def _keywords(given: Any) -> Record:
    """As in `pretrained=x,device_map=auto`."""
    if isinstance(given, dict):
        return given
    return dict(part.strip().split("=", 1) for part in str(given or "").split(",") if "=" in part)


def _rows(log: Log, records: Iterable[tuple[str, Any]], expected: int, lower_is_better: set[str]) -> Iterator[Row]:
    seen = set()
    for place, record in records:
        if not isinstance(record, dict) or not {"doc_id", "filtered_resps"} <= record.keys():
            raise InputError(f"{log.file}, {place}: it lacks doc_id or filtered_resps, so it is no row of lmms-eval's.")
        if (index := str(record["doc_id"])) in seen:  # under another filter, or as padding between processes
            continue
        seen.add(index)
        metrics = {name: value for name, value in record.items() if not _NO_METRIC.fullmatch(name)}
        main = re.split("[,/]", log.metric or "")[0]
        name = main if main in metrics else next(iter(metrics), "")  # in MME, a row has one of two
        prompt = _text(record.get("input") or record.get("arguments"))
        sample = _sample(index, record, prompt, metrics.get(name))
        row = Row(sample, _text(record.get("resps", record["filtered_resps"])), prompt=prompt or None)
        counts = next(iter(record.get("token_counts") or ()), None) or {}
        row.input_tokens, row.output_tokens = counts.get("input_tokens"), counts.get("output_tokens")
        row.cut_off = row.output_tokens >= log.max_tokens if row.output_tokens and log.max_tokens else None
        if name and name not in lower_is_better:
            row.said = _said(log, sample, metrics, name, _text(record["filtered_resps"]))
        yield row
    if len(seen) < expected:
        raise InputError(
            f"{log.file} is cut short: it has {len(seen):,} samples, and its results file says {expected:,}. Copy it again."
        )


def _text(nested: Any) -> str:
    """The first, of texts in lists or in objects such as {"gen_args_0": {"arg_0": ...}}."""
    while isinstance(nested, list | dict):
        nested = next(iter(nested.values() if isinstance(nested, dict) else nested), None)
    return "" if nested is None else str(nested)


def _said(log: Log, sample: Sample, metrics: Record, name: str, filtered: str) -> Said:
    value = metrics[name]
    if isinstance(value, dict) and any(field.lower().startswith("mra") for field in values.score_fields(value)):
        log.measure = "mra"
    if (credit := values.credit_of(value)) is None:
        credit, log.is_inferred = values.implied_credit(value), True
    prediction = values.prediction_of(value)
    given = {key: found for key, own in metrics.items() if (found := values.credit_of(own)) is not None}
    return Said(credit, as_answer(filtered if prediction is None else prediction, sample), given)


def _sample(index: str, record: Record, prompt: str, value: Any) -> Sample:
    """Newer versions leave `doc` out, so the question and its options may have to be read from the prompt."""
    doc = record["doc"] if isinstance(record.get("doc"), dict) else {}
    fields = values.described_by(value) | values.described_by(doc)
    listed = next((cells.written_list(fields[key]) for key in _OPTION_KEYS if fields.get(key)), None)
    options = [_text(each) for each in listed] if isinstance(listed, list) else []
    question, in_prompt = split_options(prompt)
    if not in_prompt and isinstance(fields.get("question"), str):
        question = fields["question"]
    if kind := re.fullmatch(r"(.+?)(_easy|_medium|_hard)?", str(fields.get("question_type", ""))):
        fields["question_group"] = kind[1]  # VSI-Bench takes the mean of a kind's three grades first
    target = record.get("target")
    target = cells.written_list(target) if isinstance(target, str) and target.startswith(("['", '["')) else target
    media = _text(record.get("input_media") or next((fields[key] for key in _MEDIA_KEYS if key in fields), ""))
    described = {key: fields[key] for key in fields if key not in ("question", *_OPTION_KEYS, *LETTERS)}
    answers = list(map(_text, target)) if isinstance(target, list) else [_text(target)]
    options = options if len(options) >= len(in_prompt) else in_prompt
    sample = sample_of(index, question, options, answers, media[:300], described)
    if in_prompt and not sample.lettered:
        sample.question = prompt
    return sample
