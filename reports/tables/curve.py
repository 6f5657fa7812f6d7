"""The score against the training step, over the runs of a training folder's checkpoints."""

import re
from collections import defaultdict
from itertools import product

from seerdb.core.hashing import digest
from seerdb.reports.context import Context, NotApplicable, RunFacts, TableSpec
from seerdb.reports.names import checkpoint_of, folder_names, natural_key, variants
from seerdb.reports.render.table import Table
from seerdb.reports.tables.scores import ScoreSource, add_scores

_OF_WEIGHTS = ("params", "checkpoint", "revision", "version", "served_as", "base_url")
_COLUMNS = ["training", "variant", "step", "run", "dataset", "policy", "n", "answered"]


def _step(run: RunFacts) -> int | None:
    if re.fullmatch(r"[0-9]{1,18}", tagged := run.tags.get("step", "")):
        return int(tagged)
    return checkpoint_of(run.model)[1]


def _trainings(runs: list[RunFacts]) -> dict[str, list[RunFacts]]:
    """A run with no tag joins the tagged ones of its folder."""
    folders = {run.run: checkpoint_of(run.model)[0] for run in runs}
    names = folder_names(folders.values())
    names |= {folders[run.run]: run.tags["training"] for run in runs if run.tags.get("training")}
    trainings = defaultdict(list)
    for run in runs:
        trainings[run.tags.get("training") or names[folders[run.run]]].append(run)
    return trainings


def _naming_the_step(runs: list[RunFacts]) -> list[str]:
    """The settings that say which weights a served or a user's model has. They part lines only if they differ at one step."""
    values = defaultdict(set)
    for run, key in product(runs, _OF_WEIGHTS):
        values[key, run.method, run.dataset, _step(run)].add(digest(run.settings.get(key)))
    return list(set(_OF_WEIGHTS) - {key for (key, *_), seen in values.items() if len(seen) > 1})


def _curve(context: Context) -> Table:
    runs = [run for run in context.runs if _step(run) is not None]
    if not runs:
        raise NotApplicable(
            "Table 'curve' is about runs of checkpoints, and none is chosen. "
            "Start them with `seerdb checkpoints`, or give runs a tag step=N."
        )
    places = {
        name: (training, variant, _step(context.facts(name)))
        for training, own in _trainings(runs).items()
        for name, variant in variants(own, _naming_the_step(own), as_one_model=True).items()
    }
    source, datasets = ScoreSource(context.with_runs(runs)), {run.run: run.dataset for run in runs}
    scores = [score for score in source.scores() if score.is_final or score.is_baseline]
    source.measure(scores)
    scores.sort(
        key=lambda s: (*map(natural_key, places[s.run][:2]), datasets[s.run], places[s.run][2], s.run, not s.is_final)
    )
    rows = [[*places[s.run], s.run, datasets[s.run], s.policy, s.n, s.answered] for s in scores]
    table = Table("", "", list(_COLUMNS), rows)
    add_scores(table, scores, after="answered")
    if not any(variant for _, variant, _ in places.values()):
        table.drop_columns("variant")
    return table


TABLE = TableSpec(
    "curve",
    "Score by training step",
    None,
    _curve,
    r"score.*|accuracy.*",
    (
        "In percent, of the final policy and then of the method's baseline. "
        "The 95% interval allows for samples that share an image.",
    ),
    across_runs=True,
    passes_over="has no training step, which a tag step=N gives",
)
