"""From a log to a stored run, with a dataset of its own."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from seerdb.core.datasets import Dataset, content_sha256, link_clusters, without_collection
from seerdb.core.errors import InputError
from seerdb.core.hashing import digest
from seerdb.core.paths import last_word
from seerdb.core.plans import Run
from seerdb.core.samples import Sample
from seerdb.core.secrets import keys_of_environment, redacted_value
from seerdb.datasets.importing import sample_counts
from seerdb.grading.graders import STANDARD
from seerdb.grading.replies import Reply
from seerdb.logs.aggregation import Aggregation, aggregation_of, group_fields, is_of_other_rows
from seerdb.logs.grading import Replied, readings
from seerdb.logs.matching import FORMAT, Match, find_match, plain, with_match
from seerdb.logs.records import NO_ANSWER, Found, Log
from seerdb.logs.staging import OTHER_SHAPE, Shown, Staged, cleaned, other_shape, stage
from seerdb.methods.asking import ROTATION
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info, is_stored
from seerdb.store.flush import flush
from seerdb.store.logged import LoggedStep, save_log
from seerdb.store.runs import all_runs, claimed
from seerdb.store.verdicts import Grading, Verdict

POLICY = "logged"
_CATEGORY = re.compile(r"category|split|source|task|type|question_type|subject")
_NUMBERS = "SELECT answer FROM unnest(?::VARCHAR[]) given(answer) WHERE _as_number(answer) IS NOT NULL"


@dataclass(frozen=True)
class Wishes:
    """What the user says in place of the log."""

    name: str | None = None
    model: str | None = None
    dataset: str | None = None
    metric: str | None = None


@without_collection()
def load_log(database: Database, found: Found, wishes: Wishes) -> tuple[Run, str, list[str]]:
    """The run; whether it is `loaded`, `updated` or `unchanged`; and what the user should know of it."""
    with tempfile.TemporaryDirectory(prefix="seerdb-") as folder:
        try:
            log = found.open(wishes.metric)
            staged = stage(log, Path(folder, "texts.parquet"))
        except OTHER_SHAPE as error:
            raise other_shape(found.files[0], error) from None
        _check_answers(log, staged)
        if not database.exists():
            with database.open_to_write(recount=False):
                pass  # which makes the file
        flush(database)
        log.settings, log.model, log.system = cleaned(
            redacted_value([log.settings, log.model, log.system]), keys_of_environment()
        )
        replies = digest([log.tool, log.model, log.benchmark, {**log.settings, "verdicts": None}, staged.digest])
        stored = next((run for run in all_runs(database).values() if _origin(run).get("replies") == replies), None)
        if stored and (kept := _as_before(database, wishes, stored)) != wishes:
            return load_log(database, found, kept)
        return *_store(database, log, staged, wishes, replies, stored), log.notes


def _as_before(database: Database, wishes: Wishes, stored: Run) -> Wishes:
    """What was chosen for a log holds when its whole folder is loaded again."""
    chosen = _origin(stored).get("chosen", {})
    dataset = chosen["dataset"] if "dataset" in chosen and is_stored(database, chosen["dataset"]) else None
    return replace(wishes, metric=wishes.metric or chosen.get("metric"), dataset=wishes.dataset or dataset)


def _check_answers(log: Log, staged: Staged) -> None:
    lacking = sum(sample.answer == NO_ANSWER for sample in staged.samples)
    if lacking == len(staged.samples) and not (staged.said or log.scores):
        raise InputError(
            f"{log.file} has no right answers and no verdicts, as on a test split, so nothing can score it."
        )
    if lacking:
        log.notes.append(f"{lacking:,} samples have no right answer in the log, so `direct` counts them as wrong.")


def _store(
    database: Database, log: Log, staged: Staged, wishes: Wishes, replies: str, stored: Run | None
) -> tuple[Run, str]:
    match = find_match(database, staged.samples, staged.prompts, wishes.dataset)
    if wishes.dataset and not match:
        raise InputError(
            f"{log.file} has no sample of dataset '{wishes.dataset}'. Name another, or leave --dataset out."
        )
    samples = with_match(staged.samples, match) if match else staged.samples
    way, grading, verdicts = _graded(log, staged, samples)
    dataset = _dataset(database, log, staged, samples, match, way)
    origin: dict[str, Any] = {
        "tool": log.tool,
        "file": log.file.name,
        "benchmark": match.dataset if match else log.benchmark,
        "settings": log.settings,
        "replies": replies,
        "chosen": {name: value for name in ("metric", "dataset") if (value := getattr(wishes, name))},
        "verdicts": digest([log.metric, log.scores, [(each.position, each.credit) for each in verdicts]]),
        "has_verdicts": bool(verdicts),
        **({"matched": {"dataset": match.dataset, "samples": len(match.samples)}} if match else {}),
    }
    model = wishes.model or (stored.model if stored else log.model)
    if stored and model == stored.model and not _is_news(origin, _origin(stored), wishes):
        return stored, "unchanged"
    name = stored.name if stored else _name(wishes.name, model, log, replies, all_runs(database))
    run = Run(name, "qa", dataset.name, model, len(samples), _settings(log, staged), {"loaded": origin})
    if stored:
        run.settings["grader"], run.created_at = stored.settings["grader"], stored.created_at
        run.provenance = stored.provenance | run.provenance
    steps = _steps(database, staged, samples, run.settings["grader"])
    with claimed(database, name):
        save_log(database, run, dataset, steps, staged.file, grading, verdicts, replaces=bool(stored))
    return run, "updated" if stored else "loaded"


def _origin(run: Run) -> dict[str, Any]:
    return run.provenance.get("loaded", {})


def _is_news(new: dict[str, Any], old: dict[str, Any], wishes: Wishes) -> bool:
    """Loading again may gain a match or verdicts, and loses neither."""
    matched, before = (each.get("matched", {}).get("samples", 0) for each in (new, old))
    if old["has_verdicts"] and not new["has_verdicts"] and not wishes.metric:
        return False
    if wishes.dataset and new["benchmark"] != old["benchmark"]:
        return True
    return matched > before or (matched == before and new["verdicts"] != old["verdicts"])


def _name(given: str | None, model: str, log: Log, replies: str, taken: dict[str, Run]) -> str:
    if given in taken:
        raise InputError(f"Run '{given}' already exists, and is not from {log.file}. Choose another --name.")
    name = re.sub(r"[^\w.-]+", "-", f"{log.tool.lower()}-{last_word(model.rstrip('/'))}-{log.benchmark}")
    return given or (f"{name}-{replies[:6]}" if name in taken else name)


def _settings(log: Log, staged: Staged) -> dict[str, Any]:
    """Those that it would have as a run of seerdb's."""
    roles = {role for _, role in staged.steps}
    settings = {"answer": "generate", "grader": STANDARD, "max_tokens": log.max_tokens, "system": log.system}
    repeats = sum(role.startswith("repeat_") for role in roles)
    further = {"controls": ["circular"] if _is_circular(staged) else None, "repeats": repeats and repeats + 1}
    return {name: value for name, value in (settings | further).items() if value}


def _is_circular(staged: Staged) -> bool:
    return any(role.startswith(ROTATION) for _, role in staged.steps)


def _graded(log: Log, staged: Staged, samples: Sequence[Sample]) -> tuple[Aggregation, Grading, list[Verdict]]:
    verdicts = [
        Verdict(position, _prediction(said.prediction, said.credit, samples[position]), said.credit, said.given)
        for position, said in sorted(staged.said.items())
        if said.credit is not None
    ]
    if lacking := len(samples) - len(verdicts) if verdicts else 0:
        log.notes.append(f"{lacking:,} samples have no verdict from 0 to 1, so the others' verdicts are not used.")
        verdicts = []
    way = aggregation_of(log, samples, verdicts)
    if log.is_inferred and not way.is_recovered:
        verdicts, way = [], aggregation_of(log, samples, [])
    if verdicts and log.counted_in and not way.is_recovered:
        raise InputError(
            f"{log.counted_in} has a score of {way.score:.2f}, which the verdicts on {log.file.name} do not give, so it is "
            f"of an earlier run or of other rows. Grade the log again with {log.tool}, or move that file away."
        )
    if not verdicts and is_of_other_rows(log, samples, way.mean_over):
        log.notes.append(
            f"The score of {way.score:.2f} in {log.counted_in} is of other rows than these, so it is left out."
        )
        log.scores, log.metric, way = {}, None, way._replace(score=None)
    stands = log.has_values and way.score is not None and not way.is_recovered
    if stands:
        log.notes.append(
            f"seerdb cannot work out {log.tool}'s {log.metric} from its rows, so tables show it as published, with no interval."
        )
    elif not verdicts:
        log.notes.append("It has no verdicts on its samples, so its score in tables is seerdb's grading.")
    return way, Grading(log.tool, POLICY, log.metric, way.score, log.scores, len(samples), stands), verdicts


def _prediction(given: str | None, credit: float, sample: Sample) -> str | None:
    """VLMEvalKit records only whether a choice was right."""
    if credit == 1 and (sample.options or given is None):
        return sample.answer
    return given and _as_stored([given], sample)[0]


def _as_stored(options: Sequence[str], sample: Sample) -> list[str]:
    own = sample.options or ()
    spellings = {} if set(options) <= set(own) else {plain(option): option for option in own}
    return [spellings.get(plain(option), option) for option in options]


def _dataset(
    database: Database, log: Log, staged: Staged, samples: list[Sample], match: Match | None, way: Aggregation
) -> Dataset:
    """Named by its content and its way of scoring, so that several models' logs share it."""
    official: dict[str, Any] = {"metric": way.metric, "mean_over": way.mean_over, "leave_out": log.leave_out}
    official["policy"] = "circular" if _is_circular(staged) else None
    named = [field for field in group_fields(samples) if _CATEGORY.fullmatch(field)]
    categories = list(dict.fromkeys([*way.mean_over, *log.leave_out, *named]))
    benchmark = {"name": log.benchmark, "title": log.benchmark, "categories": categories, "official": official}
    link_clusters(samples)
    content = content_sha256(samples)
    summary = {"source": log.file.name, "source_sha256": None, "content_sha256": content, **sample_counts(samples)}
    root = dataset_info(database, match.dataset).image_root if match else None
    name = f"{log.benchmark}-{digest([content, benchmark])[:6]}"
    own_root = None if root == database.beside("images") else root
    return Dataset(name, FORMAT, samples, own_root, summary | {"benchmark": benchmark})


def _steps(database: Database, staged: Staged, samples: Sequence[Sample], grader: str) -> list[LoggedStep]:
    options = {place: _shown_options(shown, samples[place[0]]) for place, shown in staged.steps.items()}
    open_answers = sorted({sample.answer for sample in samples if not sample.options})
    numbers = set(database.query(_NUMBERS, [open_answers])["answer"].to_pylist())

    def replies() -> Iterator[Replied]:
        for batch in staged.batches():
            columns = batch.select(["position", "role", "reply", "cut_off"]).to_pydict().values()
            for position, role, text, cut_off in zip(*columns, strict=True):
                sample, shown = samples[position], options[position, role] or ()
                is_numeric = not shown and sample.answer in numbers
                reply = Reply(text, shown, bool(sample.lettered), is_numeric, bool(cut_off), sample.question or "")
                yield Replied(position, role, sample.sample_id, reply)

    return [
        LoggedStep(position, role, options[position, role], *(reading or (None, None)))
        for position, role, reading, _ in readings(grader, replies())
    ]


def _shown_options(shown: Shown, sample: Sample) -> tuple[str, ...] | None:
    """In the sample's words. A rotation may reword the right one, as from "A and B" to "B and C"."""
    if not (shown.options and sample.options) or shown.options == sample.options:
        return sample.options
    options = _as_stored(shown.options, sample)
    if sample.answer not in options:
        options[shown.options.index(shown.answer)] = sample.answer
    return tuple(options)
