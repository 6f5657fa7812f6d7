"""SEER's gain over several datasets at once: which runs go together, and which of their samples and images are the same."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from seerdb.core.errors import first_few
from seerdb.datasets.splits import linked
from seerdb.methods.registry import settings_as_run
from seerdb.methods.seer.settings import SeerSettings
from seerdb.reports.context import Context, NotApplicable, RunFacts
from seerdb.reports.names import model_labels, natural_key, variants
from seerdb.reports.render.table import Table
from seerdb.reports.statistics import add_bounds, gain_estimate, note_few_images, tallied
from seerdb.reports.tables.marks import Mark
from seerdb.runners.registry import settings_class

Sample = dict[str, Any]
_JOINER = " + "
_NO_BEARING = {*SeerSettings.additive, "seed", "tau_from"}  # on Full, Marker or SEER
_SAMPLES = """
SELECT
    run, dataset, image_id, list_append(coalesce(image_keys, []), image_sha256) AS identities,
    hash(subject, object, relation, question, list_sort(options), answer, crop) AS asked,
    answered, full_correct AS "full", marker_correct AS marker, seer_correct AS seer
FROM _seer_outcomes WHERE {chosen} ORDER BY {order}, position"""


def pooled(context: Context) -> Table:
    pools, alone = _pools(context)
    notes = [f"Not pooled: {_why_alone(context, run)}." for run in alone]
    if not pools:
        needs = "This table needs SEER runs of one model, with the same settings, on two or more datasets."
        raise NotApplicable(" ".join([needs, *notes[:3]]))
    shown = context.with_runs(run for pool in pools for run in pool)
    by_run = defaultdict(list)
    for sample in context.rows(_SAMPLES.format(chosen=shown.chosen(), order=shown.run_order())):
        by_run[sample["run"]].append(sample)
    records, images = [], []
    for pool, head in zip(pools, _heads(context, pools), strict=True):
        given = [sample for run in pool for sample in by_run[run.run]]
        samples = _each_once(given)
        answered = [sample for sample in samples if sample["answered"]]
        images.append(tallied(_changes_by_image(answered)))
        counts = {"n": len(samples), "answered": len(answered), "repeated": len(given) - len(samples)}
        records.append(head | counts | {"images": sum(kind.count for kind in images[-1])} | _scores(answered))
    table, estimates = Table.of_records(records), list(map(gain_estimate, images))
    table.add_column("p", [each.p if each else None for each in estimates], after="gain")
    add_bounds(table, "gain", estimates)
    table.add_column("runs", [_JOINER.join(run.run for run in pool) for pool in pools])
    if not any(record["settings"] for record in records):
        table.drop_columns("settings")
    table.notes += notes
    note_few_images(table, (record["images"] for record in records))
    return table


def pooled_runs(context: Context) -> list[str]:
    return sorted(run.run for pool in _pools(context)[0] for run in pool)


def marks_of_pools(context: Context, table: Table) -> list[list[Mark]]:
    return [[mark for run in pool for mark in context.marks_of(run.run)] for pool in _pools(context)[0]]


# Which runs go together.


def _pools(context: Context) -> tuple[list[list[RunFacts]], list[RunFacts]]:
    """The runs that are alike and span several datasets, and the rest."""
    groups: list[list[RunFacts]] = []
    for run in sorted(context.of_method("seer"), key=lambda run: natural_key(run.run)):
        for group in groups:
            if not any(_differences(context, run, other) for other in group):
                group.append(run)
                break
        else:
            groups.append([run])
    pools = [group for group in groups if len({run.dataset for run in group}) > 1]
    return pools, [run for group in groups if group not in pools for run in group]


def _differences(context: Context, run: RunFacts, other: RunFacts) -> list[str]:
    if not run.has_model_of(other):
        return ["model"]
    ours, theirs = _bearing_settings(run), _bearing_settings(other)
    found = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
    return found or ([] if _grounder(context, run).has_model_of(_grounder(context, other)) else ["grounder"])


def _bearing_settings(run: RunFacts) -> dict[str, Any]:
    of_grounder = (f"grounder.{name}" for name in settings_class(run.settings["grounder"]).operational)
    idle = {*_NO_BEARING, *settings_class(run.model).operational, *of_grounder}
    settings = settings_as_run(run.reference, run.model, run.settings)
    return {name: value for name, value in settings.items() if name not in idle}


def _grounder(context: Context, run: RunFacts) -> RunFacts:
    """The run, as if its grounder were its model."""
    rows = context.remembered("SELECT run, provenance -> 'grounder' AS identity FROM _runs")
    return replace(run, identity=next(row["identity"] for row in rows if row["run"] == run.run))


def _why_alone(context: Context, run: RunFacts) -> str:
    others = [other for other in context.of_method("seer") if other.dataset != run.dataset and other.has_model_of(run)]
    if not others:
        return f"{run.run}, whose model has no run on another dataset"
    nearest = min(others, key=lambda other: len(_differences(context, run, other)))
    return f"{run.run}, which differs from {nearest.run} in {first_few(_differences(context, run, nearest))}"


def _heads(context: Context, pools: Sequence[Sequence[RunFacts]]) -> list[dict[str, Any]]:
    """What each row is called."""
    names = context.choices.read("names", {})
    firsts = [replace(pool[0], dataset="") for pool in pools]
    settings = variants(firsts, ignored={*_NO_BEARING, "tau"})
    models = model_labels(firsts, lambda run: (settings[run.run], run.settings["tau"]))
    return [
        {
            "model": names.get(models[first.run]) or names.get(first.model) or models[first.run],
            "settings": settings[first.run],
            "datasets": _JOINER.join(names.get(each, each) for each in sorted({run.dataset for run in pool})),
            "tau": first.settings["tau"],
        }
        for first, pool in zip(firsts, pools, strict=True)
    ]


# Which samples and images are the same.


def _each_once(samples: Sequence[Sample]) -> list[Sample]:
    """With its `cluster`. Of a question that several runs ask about one image, the first answer counts.

    What one run asks twice stays twice, as in that run's own tables.
    """
    images = linked([sample["identities"] for sample in samples])
    # An image's id means nothing outside its dataset.
    clusters = linked([[*sample["identities"], (sample["dataset"], sample["image_id"])] for sample in samples])
    kept: dict[tuple[Any, ...], Sample] = {}
    times: Counter[tuple[Any, ...]] = Counter()
    for sample, image, cluster in zip(samples, images, clusters, strict=True):
        times[sample["run"], image, sample["asked"]] += 1
        key = image, sample["asked"], times[sample["run"], image, sample["asked"]]
        if key not in kept or not kept[key]["answered"]:
            kept[key] = sample | {"cluster": cluster}
    return list(kept.values())


def _changes_by_image(samples: Sequence[Sample]) -> list[tuple[int, float, float]]:
    changes = defaultdict(list)
    for sample in samples:
        changes[sample["cluster"]].append(sample["seer"] - sample["full"])
    return [(len(own), own.count(1), own.count(-1)) for own in changes.values()]


def _scores(samples: Sequence[Sample]) -> dict[str, Any]:
    changes = [sample["seer"] - sample["full"] for sample in samples]
    totals = {policy: sum(sample[policy] for sample in samples) for policy in ("full", "marker", "seer")}
    totals["gain"] = sum(changes)
    percents = {name: 100 * total / len(samples) if samples else None for name, total in totals.items()}
    return percents | {"fixed": changes.count(1), "broken": changes.count(-1)}
