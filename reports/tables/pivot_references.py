"""The main table's rows that no run gives: numbers quoted from other work, chance, and the commonest answer."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from seerdb.core.errors import InputError, first_few
from seerdb.core.quotes import Quote, cited, comparable
from seerdb.reports.tables.benchmarks import as_ratios
from seerdb.reports.tables.pivot_layout import Caveat, Cell, Grid, Key
from seerdb.reports.tables.scores import Score, ScoreSource
from seerdb.store.sql import literal

log = logging.getLogger("seerdb")

QUOTED, CHANCE, COMMONEST = "quoted", "chance", "commonest answer"
_NAMES_A_MODEL = ("model", "name", "run")
_BLANK = ""


def _label_field(grid: Grid, option: str) -> str:
    """The one that says what such a row is."""
    fields = [name for name in (*_NAMES_A_MODEL, *grid.axes) if name in grid.axes and name != "dataset"]
    if not fields or ("dataset" not in grid.axes and len({grid.value("dataset", s) for s in grid.shown()}) > 1):
        raise InputError(f"--{option} needs the fields model and dataset in the table. Add them, or leave it out.")
    return fields[0]


def _key(grid: Grid, field: str, label: str, dataset: str, across: Mapping[str, str]) -> Key:
    """`across` has the values of the fields that run across the label's."""
    return tuple({**across, field: label, "dataset": dataset}.get(name, _BLANK) for name in grid.axes)


def _fields_across(grid: Grid, field: str) -> list[str]:
    return grid.columns if field in grid.rows else grid.rows


# Quoted numbers.


def add_quotes(grid: Grid, source: ScoreSource, names: Mapping[str, str]) -> None:
    """By default where the table compares models. A model has one row, unless two sources give it on one dataset."""
    is_asked = source.context.choices.read("quoted")
    by_model = set(_NAMES_A_MODEL) & set(grid.axes) and "dataset" in grid.axes and not source.fields
    if is_asked is False or not (is_asked or by_model):
        return
    field = _label_field(grid, QUOTED)
    found = defaultdict(list)
    for quote, dataset in _fitting(grid, source):
        if field not in grid.kept or quote.model in grid.kept[field]:
            found[quote.model].append((quote, dataset))
    if is_asked and not found:
        raise InputError("No quoted number is on these datasets, in their metric. `seerdb add reported` stores some.")
    across, cells = dict.fromkeys(_fields_across(grid, field), QUOTED), dict[Key, Cell]()
    for model, own in found.items():
        sources = {quote.source for quote, _ in own}
        is_split = len({dataset for _, dataset in own}) < len(own)
        for quote, dataset in own:
            origin = f"{QUOTED} from {cited(quote.source)}"
            # Free text may be long, and so stands in a note.
            in_label = is_split or (len(sources) == 1 and cited(quote.source) != quote.source)
            label = f"{names.get(model, model)} ({origin if in_label else QUOTED})"
            caveat = Caveat(origin, "" if in_label else f"Q{origin[1:].removesuffix('.')}.", is_unranked=True)
            cell = Cell(None, "done", origin, quote.score, caveats=[caveat], source=quote.source)
            if cells.setdefault(_key(grid, field, label, dataset, across), cell).value != quote.score:
                raise InputError(
                    f"{quote.source} is quoted with two scores of {model} on {dataset}. "
                    "`seerdb sql 'FROM reported'` lists them by name. Correct one and add its file again, "
                    "remove it with `seerdb delete reported NAME`, or give --no-quoted."
                )
    grid.put_first(field, cells)


def _fitting(grid: Grid, source: ScoreSource) -> list[tuple[Quote, str]]:
    """Those on the table's datasets and in its metric, each with its dataset. A benchmark's title will do for that."""
    scores = {grid.value("dataset", score): score for score in grid.shown() if score.n}
    by_name, by_title = defaultdict(list), defaultdict(list)
    for dataset, score in scores.items():
        by_name[comparable(dataset)].append(dataset)
        by_title[comparable(source.benchmarks.get(score.run, {}).get("benchmark") or dataset)].append(dataset)
    found, unlike = [], []
    for quote in grid.quotes:
        name = comparable(column := grid.fields.twins.get(quote.dataset, quote.dataset))
        fitting = [column] if column in scores else by_name[name] or by_title[name]
        if len(fitting) != 1 or (name not in map(comparable, fitting) and name in _stored_datasets(source)):
            continue
        if _is_in_metric(quote, scores[fitting[0]], source):
            found.append((quote, fitting[0]))
        else:
            unlike.append(f"{quote.model} on {quote.dataset}")
    if unlike and not source.context.choices.read("unseen"):
        log.info(f"Quoted in another metric than this table's, and so left out: {first_few(unlike)}.")
    return list(dict.fromkeys(found))


def _stored_datasets(source: ScoreSource) -> set[str]:
    """A number on one of these is not on a part of it that has the same title."""
    return {comparable(row["dataset"]) for row in source.context.remembered("SELECT dataset FROM _datasets")}


def _is_in_metric(quote: Quote, score: Score, source: ScoreSource) -> bool:
    """One that names no metric is in its benchmark's own."""
    if source.context.metrics or score.fields:
        return False  # a user's is not in percent, and a file has no column for a risk
    if quote.metric:
        return quote.metric == score.metric
    benchmark = source.benchmarks.get(score.run, {"is_plain": True, "control": None})
    return not source.metric or (source.metric == "accuracy" and benchmark["is_plain"] and not benchmark["control"])


# Chance and the commonest answer. Each is a guess for every sample, which is scored as a run's answers are.

_GUESSABLE = ("accuracy", "f1", "mra", "caa")
_CIRCULAR = "circular"
_GUESSES = """
WITH askings AS (
    SELECT position, 1 + count(DISTINCT regexp_extract(role, '^rotation_[0-9]+')) AS askings
    FROM _steps JOIN _runs USING (run_id) WHERE run = {run} AND starts_with(role, 'rotation_') AND {is_circular} GROUP BY position
),
own AS (FROM _counted_decisions WHERE run = {run} AND policy = {policy}),
asked AS (
    SELECT
        run_id, position, s.options, coalesce(askings, 1) AS askings, coalesce(s.lettered, false) AS by_place,
        [lower(gold) FOR gold IN coalesce(s.accepted, [s.answer])] AS golds,
        _metadata_field(p.metadata, mean_over[1]) AS major, _metadata_field(p.metadata, mean_over[2]) AS minor,
        -- Relations are chosen from a few fixed sets, each of which has a commonest answer.
        (major, minor, by_place, CASE WHEN s.kind = 'choice' THEN list_sort(s.options) END) AS pool,
        CASE WHEN by_place THEN list_position(s.options, s.answer)::VARCHAR ELSE lower(s.answer) END AS said
    FROM _with_points('own', {metric}) p JOIN _run_samples s USING (run_id, position) LEFT JOIN askings USING (position)
    WHERE in_overall
),
-- In a tie it is yes, for which F1 is defined.
commonest AS (
    SELECT pool, first(said ORDER BY n DESC, said <> 'yes', said) AS usual
    FROM (SELECT pool, said, count(*) AS n FROM asked GROUP BY ALL) GROUP BY pool
),
tried AS (
    SELECT *, 'chance' AS guesser, unnest(coalesce(options, [NULL])) AS guess FROM asked
    UNION ALL BY NAME
    SELECT asked.*, 'commonest answer' AS guesser, if(by_place, options[TRY_CAST(usual AS INTEGER)], usual) AS guess
    FROM asked JOIN commonest ON asked.pool IS NOT DISTINCT FROM commonest.pool
),
guesses AS (
    SELECT
        own.* REPLACE (
            guesser AS policy, guess AS prediction, coalesce(list_contains(golds, lower(guess)), false) AS correct, 'done' AS status
        ),
        guesser, major, minor, askings, by_place, guess IS NULL AND guesser = 'chance' AS is_open
    FROM own JOIN tried USING (run_id, position)
),
-- A guess must be right in every rotation, and one letter never is.
expected AS (
    SELECT
        guesser, major, minor, bool_or(is_open) AS is_open, avg(out_of) AS out_of,
        avg(points) * if(guesser = 'chance', avg(correct::INTEGER) ^ (askings - 1), (askings = 1 OR NOT by_place)::INTEGER) AS points
    FROM _with_points('guesses', {metric}) GROUP BY guesser, major, minor, position, askings, by_place
)
SELECT guesser, major, minor, NULL AS image, bool_or(is_open) AS is_open, sum(points) AS points, sum(out_of) AS out_of
FROM expected GROUP BY guesser, major, minor"""


def add_guesses(grid: Grid, source: ScoreSource) -> None:
    """On the samples of the largest run that each stands beside."""
    field = _label_field(grid, CHANCE)
    beside = defaultdict(list)
    for score in (score for score in grid.shown() if score.n):
        across = tuple((name, grid.value(name, score)) for name in _fields_across(grid, field))
        beside[grid.value("dataset", score), across].append(score)
    cells = {}
    for (dataset, across), scores in beside.items():
        values = _guessed(max(scores, key=lambda score: _standing(score, source)), source)
        for guesser in (CHANCE, COMMONEST):
            cell = Cell(None, "missing", "it has no meaning for these samples or their metric")
            if (value := values.get(guesser)) is not None:
                cell = Cell(None, "done", "", value, caveats=[Caveat("", "", is_unranked=True)])
            cells[_key(grid, field, guesser, dataset, dict(across))] = cell
    grid.put_first(field, cells)


def _standing(score: Score, source: ScoreSource) -> tuple[int, bool, bool]:
    """A loaded run is aggregated as its tool does, which may not be as its benchmark does."""
    return score.n, not score.lacks_control, not source.context.has_mark(score.run, "loaded")


def _guessed(score: Score, source: ScoreSource) -> dict[str, float | None]:
    if score.metric not in _GUESSABLE or source.context.metrics or score.fields:
        return {}
    query = _GUESSES.format(
        run=literal(score.run),
        policy=literal(score.policy),
        is_circular=score.policy in (_CIRCULAR, source.benchmarks.get(score.run, {}).get("tool_policy")),
        metric=literal(source.metric) if source.metric else "NULL::VARCHAR",
    )
    rows = source.context.rows(query)
    return {guesser: _score([row for row in rows if row["guesser"] == guesser]) for guesser in (CHANCE, COMMONEST)}


def _score(groups: Sequence[dict[str, Any]]) -> float | None:
    """Chance has none where a sample has no options."""
    if not groups or any(group["is_open"] or not group["out_of"] for group in groups):
        return None
    terms = ((ratio.weight, *ratio.totals[None]) for ratio in as_ratios(groups).values())
    return round(100 * sum(weight * points / out_of for weight, points, out_of in terms), 10) + 0.0
