"""RECAP's tables that resample or re-rank (intervals, the confidence veto, transfer), and the options of all its tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from seerdb.core.errors import InputError
from seerdb.core.hashing import seeded
from seerdb.core.models import OWN
from seerdb.reports.context import Choices, Context, NotApplicable, RunFacts
from seerdb.reports.names import natural_key
from seerdb.reports.recap.selective import (
    COVERAGE,
    DRAWS,
    FEWEST_IMAGES,
    METRICS,
    Answers,
    accepted_count,
    bootstrap,
    bounds,
    fewest_images,
    frozen_selector,
    interval,
    point_metrics,
)
from seerdb.reports.render.printed import grouped
from seerdb.reports.render.table import Table
from seerdb.store.sql import literal

# The risks, draws, seed and coverage of RECAP's tables: the user's, or else the authors'.

_AT_FIXED_COVERAGES = ("recap_main", "recap_by_family", "recap_by_relation", "recap_ablation", "recap_prompts")


class Chosen:
    """Each is read only when it is needed, since that counts as its use."""

    def __init__(self, choices: Choices) -> None:
        self._choices = choices

    @property
    def draws(self) -> int:
        return self._choices.draws or DRAWS

    @property
    def seed(self) -> int:
        return self._choices.seed or 0

    @property
    def coverage(self) -> float:
        return self._choices.coverage or COVERAGE


def chosen_risks(context: Context, joins_caches: bool = False) -> Sequence[str]:
    """Each run that has answers must have them; or, in a table that joins one model's caches, one of those."""
    query = (
        f"SELECT run, list(DISTINCT risk) AS risks FROM risks WHERE {context.chosen('recap')} GROUP BY run ORDER BY run"
    )
    held = {context.facts(row["run"]): row["risks"] for row in context.remembered(query)} if context.risks else {}
    for run in held:
        sources = [other for other in held if other == run or (joins_caches and other.has_model_of(run))]
        for risk in context.risks:
            if not any(risk in held[source] for source in sources):
                lack = "has no value of" if risk in context.added("risk") else "lacks the probes of"
                raise InputError(
                    f"Run '{run.run}' {lack} the risk '{risk}'. `seerdb resume RUN --set probes=all` adds the "
                    "baselines' probes; or choose other runs with --run."
                )
    return context.risks


def at_coverage(context: Context, view: str) -> str:
    """The view, or its macro at the user's coverage."""
    share = context.choices.coverage if view in _AT_FIXED_COVERAGES else None
    return view if share is None else f"_{view}([{share!r}])"


def with_choices(text: str, context: Context | None = None) -> str:
    """Fills in {coverage}, the main table's {coverages}, and {draws}, which names their seed too."""
    choices = context.choices.unrecorded() if context else Choices()
    how = Chosen(choices)
    coverage = f"{100 * how.coverage:g}%"
    coverages = "70, 80 and 90%" if choices.coverage is None else coverage
    return text.format(coverage=coverage, coverages=coverages, draws=f"{how.draws:,} draws, seed {how.seed}")


# The tables that resample or re-rank.

_VETO_SPLITS = 20
_CORE = ("confidence", "recap_evidence", "recap_selector")
_CONSTRAINED = ("constraint_bidirectional", "constraint_combined")
_COMPARED = ("confidence", "prompt_sc", "vcd_selector", *_CONSTRAINED, "recap_evidence", "recap_selector")
_CALLS_OF = {"recap_evidence": "recap", "vcd_selector": "vcd", "vcd_visual_contrast": "vcd"}
_CALLS_OF |= {f"{name}_flip": name for name in _CONSTRAINED}

Record = dict[str, Any]


@dataclass(frozen=True)
class _Sample:
    image: str
    said_yes: bool
    negative: bool
    risks: dict[str, float]


def _samples(context: Context) -> dict[str, dict[str, _Sample]]:
    """By run and sample id, in dataset order."""
    rows = context.remembered(
        "SELECT run, sample_id, image_id, said_yes, negative, list(risk) AS risks, list(value) AS values FROM _risks "
        f"WHERE template = 'canonical' AND {context.chosen('recap')} "
        "GROUP BY run, position, sample_id, image_id, said_yes, negative ORDER BY run, position"
    )
    runs: dict[str, dict[str, _Sample]] = defaultdict(dict)
    for row in rows:
        risks = dict(zip(row["risks"], row["values"], strict=True))
        runs[row["run"]][row["sample_id"]] = _Sample(row["image_id"], row["said_yes"], row["negative"], risks)
    return runs


def _having(samples: Sequence[_Sample], names: Sequence[str]) -> tuple[Answers, dict[str, np.ndarray]]:
    """The samples that have all of these risks."""
    having = [sample for sample in samples if all(name in sample.risks for name in names)]
    flags = (np.array([getattr(sample, flag) for sample in having], bool) for flag in ("said_yes", "negative"))
    answers = Answers(np.array([sample.image for sample in having]), *flags)
    return answers, {name: np.array([sample.risks[name] for sample in having]) for name in names}


def _selectors(context: Context) -> dict[str, str]:
    """By selector, the risk that it ranks beside confidence."""
    return {row["selector"]: row["risk"] for row in context.remembered("FROM _selectors()")}


def _head(run: RunFacts) -> Record:
    return {"run": run.run, "model": run.model, "dataset": run.dataset}


def _table(records: list[Record], needs: str) -> Table:
    if not records:
        raise NotApplicable(f"This table needs {needs}.")
    return Table.of_records(sorted(records, key=lambda record: natural_key(record["run"])))


def _with_intervals(records: list[Record]) -> Table:
    table = _table(records, "a RECAP run with answered probes")
    if any(record["low"] is None for record in records):
        table.notes.append(
            f"An interval needs draws that differ, and {FEWEST_IMAGES} images in each class of its metric."
        )
    return table


def intervals(context: Context) -> Table:
    records, samples, how = [], _samples(context), Chosen(context.choices)
    for run in context.of_method("recap"):
        for name in chosen_risks(context) or (*_COMPARED, *context.added("risk")):
            answers, risks = _having(list(samples[run.run].values()), [name])
            if len(answers):
                point = point_metrics(answers, risks[name], how.coverage)
                draws = bootstrap(answers, risks, how.draws, how.seed, how.coverage)[name]
                for metric in METRICS:
                    low, high = interval(draws[metric], fewest_images(answers, metric))
                    found = {"risk": name, "metric": metric, "n": len(answers), "value": point[metric]}
                    records.append(_head(run) | found | {"low": low, "high": high})
    return _with_intervals(records)


def paired(context: Context) -> Table:
    """RECAP's selector against each baseline. A cache of baselines alone is joined to its model's RECAP run."""
    samples, runs, records = _samples(context), context.of_method("recap"), []
    costs = context.rows(
        f"SELECT run, variant, likelihood_calls_per_sample FROM recap_cost WHERE {context.chosen('recap')}"
    )
    calls = {(row["run"], row["variant"]): row["likelihood_calls_per_sample"] for row in costs}
    how = Chosen(context.choices)
    with_recap = [run for run in runs if any("recap_selector" in sample.risks for sample in samples[run.run].values())]
    baselines = [name for name in chosen_risks(context, joins_caches=True) if name != "recap_selector"]
    if context.risks and not baselines:
        raise NotApplicable("This table sets recap_selector against other risks. Name one with --risk.")
    for run in with_recap:
        others = [other for other in runs if other not in with_recap and other.has_model_of(run)]
        for baseline, against in product((run, *others), baselines or (*_COMPARED[:-2], *context.added("risk"))):
            if baseline != run and against == "confidence":
                continue
            answers, risks = _having(
                _aligned(samples[run.run], samples[baseline.run], against), ["recap_selector", against]
            )
            if not len(answers):
                continue
            head = _head(run) | {"baseline": baseline.run, "against": against}
            cost = {
                "recap_calls": calls[run.run, "recap"],
                "other_calls": calls.get((baseline.run, _CALLS_OF.get(against, against))),
            }
            records += [head | each | cost for each in _differences(answers, risks, against, how)]
    table = _with_intervals(records)
    if all(record["baseline"] == record["run"] for record in records):
        table.drop_columns("baseline")
    return table


def _differences(answers: Answers, risks: dict[str, np.ndarray], against: str, how: Chosen) -> Iterator[Record]:
    """The selector minus another risk, in each metric."""
    points = {name: point_metrics(answers, risk, how.coverage) for name, risk in risks.items()}
    draws = bootstrap(answers, risks, how.draws, how.seed, how.coverage)
    for metric in METRICS:
        ours, theirs = points["recap_selector"][metric], points[against][metric]
        low, high = interval(draws["recap_selector"][metric] - draws[against][metric], fewest_images(answers, metric))
        difference = None if ours is None or theirs is None else ours - theirs
        values = {"recap_selector": ours, "other": theirs, "difference": difference, "low": low, "high": high}
        yield {"metric": metric, "n": len(answers)} | values


def _aligned(ours: dict[str, _Sample], theirs: dict[str, _Sample], against: str) -> list[_Sample]:
    """The samples on which both runs gave the same direct answer, with our selector and their risk."""
    return [
        _Sample(
            own.image,
            own.said_yes,
            own.negative,
            {"recap_selector": own.risks["recap_selector"], against: other.risks[against]},
        )
        for sample_id, own in ours.items()
        if (other := theirs.get(sample_id))
        and "recap_selector" in own.risks
        and against in other.risks
        and (other.image, other.said_yes, other.negative) == (own.image, own.said_yes, own.negative)
    ]


def calibration_images(images: np.ndarray, seed: int) -> list[str]:
    ordered = sorted(set(images), key=lambda image: seeded("veto", seed, image))
    return ordered[: len(ordered) // 2]


def _veto_splits(samples: Sequence[_Sample], evidence: str, selector: str, how: Chosen) -> Iterator[Record]:
    answers, risks = _having(samples, ["confidence", evidence])
    if len(set(answers.images)) < 4:
        return
    for seed in range(_VETO_SPLITS):
        calibrating = np.isin(answers.images, calibration_images(answers.images, seed))
        known, tested = ({name: risk[half] for name, risk in risks.items()} for half in (calibrating, ~calibrating))
        # At full coverage, the hallucination FPR is the direct one. Each bound is one-sided at 97.5%.
        confidence = {"confidence": known["confidence"]}
        draws = bootstrap(answers[calibrating], confidence, how.draws, how.seed + seed, coverage=1)["confidence"]
        fpr_high = bounds(draws["hallucination_fpr"])[1]
        auroc_low = bounds(draws["hallucination_auroc"])[0]
        veto = fpr_high is not None and auroc_low is not None and fpr_high < 0.5 < auroc_low
        risk = frozen_selector(known, tested) if veto else tested[evidence]
        yield {
            "evidence": evidence,
            "seed": seed,
            "n_calibration": int(calibrating.sum()),
            "n": int((~calibrating).sum()),
            "direct_fpr_high": fpr_high,
            "confidence_auroc_low": auroc_low,
            "risk": selector if veto else evidence,
            **point_metrics(answers[~calibrating], risk, how.coverage),
            "confidence_hallucination_auroc": point_metrics(answers[~calibrating], tested["confidence"])[
                "hallucination_auroc"
            ],
        }


def veto(context: Context) -> Table:
    """For each chosen risk: confidence's veto over it, or over the risk of which it is the selector."""
    samples, selectors = _samples(context), _selectors(context)
    evidences = {selectors.get(name, name): None for name in chosen_risks(context) or _CORE if name != "confidence"}
    if not evidences:
        raise NotApplicable("This table lets confidence veto another risk. Name one with --risk.")
    names = {risk: selector for selector, risk in selectors.items()}
    records = [
        _head(run) | split
        for run, evidence in product(context.of_method("recap"), evidences)
        for split in _veto_splits(
            list(samples[run.run].values()),
            evidence,
            names.get(evidence, f"selector_{evidence}"),
            Chosen(context.choices),
        )
    ]
    table = _table(records, "a RECAP run on at least four images")
    for head, own in grouped(table, "evidence"):
        values = [record["hallucination_auroc"] for record in own if record["hallucination_auroc"] is not None]
        summary = (
            f"; test hallucination AUROC {np.mean(values):.3f} (SD {np.std(values):.3f}, {len(values)} splits)"
            if values
            else ""
        )
        selected = sum(record["risk"] != head["evidence"] for record in own)
        table.notes.append(
            f"{head['run']}: the selector is chosen over {head['evidence']} in {selected} of {len(own)} splits{summary}."
        )
    return table


def transfer(context: Context) -> Table:
    runs, samples, records = context.of_method("recap"), _samples(context), []
    external = {
        row["dataset"]
        for row in context.rows("SELECT dataset FROM datasets WHERE format = 'gsrbench' OR dataset ILIKE '%gsr%'")
    }
    targets = [run for run in runs if run.dataset in external] or (runs[-1:] if context.named else [])
    sources = [run for run in runs if run.dataset not in {target.dataset for target in targets}]
    selectors, doubts = _selectors(context), []
    parts = {
        name: ["confidence", selectors[name]] if name in selectors else [name]
        for name in chosen_risks(context) or _CORE
    }
    for target in targets:
        shared = _shared_images(context, target, sources)
        removed = sum(sample.image in shared for sample in samples[target.run].values())
        for source in sources:
            held = [{name for s in samples[run.run].values() for name in s.risks} for run in (source, target)]
            common = {name: own for name, own in parts.items() if name in held[0] & held[1]}
            needed = [part for own in common.values() for part in own]
            answers, risks = _having([s for s in samples[target.run].values() if s.image not in shared], needed)
            reference, known = _having(list(samples[source.run].values()), needed)
            if source.has_model_of(target) and common and len(reference):
                head = _head(target) | {"source_run": source.run, "n": len(answers), "removed": removed}
                found = _transferred(answers, risks, known, common, Chosen(context.choices).coverage)
                records += [head | each for each in found]
                labels = {source.recomputed or "", target.recomputed or ""}
                if len(labels) > 1 and not any(label.startswith(OWN) for label in labels):
                    doubts.append(
                        f"{source.run} and {target.run} were not recomputed together, so their model may differ."
                    )
    table = _table(
        records,
        "RECAP runs of one model, with the same weights, version and params, "
        "on GSR-Bench and on another dataset, or --run SOURCE --run TARGET",
    )
    table.notes += doubts
    return table


def _shared_images(context: Context, target: RunFacts, sources: Sequence[RunFacts]) -> set[str]:
    if not sources:
        return set()
    datasets = ", ".join(literal(source.dataset) for source in sources)
    rows = context.rows(
        f"SELECT DISTINCT image_id FROM _shared_images WHERE dataset = {literal(target.dataset)} AND other_dataset IN ({datasets})"
    )
    return {row["image_id"] for row in rows}


def _transferred(
    answers: Answers,
    risks: dict[str, np.ndarray],
    known: dict[str, np.ndarray],
    parts: dict[str, list[str]],
    share: float,
) -> Iterator[Record]:
    """`parts` has, for each risk to report, the risks that it is made of."""
    for protocol, reference in (("target-ranked", risks), ("frozen", known)):
        for name, made_of in parts.items():
            coverage, metrics = None, point_metrics(answers[:0], np.zeros(0))
            if len(answers):
                own, theirs = (
                    each[name]
                    if name in made_of
                    else frozen_selector(reference, {part: each[part] for part in made_of})
                    for each in (risks, reference)
                )
                if protocol == "frozen":
                    coverage = float(np.mean(own <= np.sort(theirs)[accepted_count(len(theirs), share) - 1]))
                else:
                    coverage = int(accepted_count(len(own), share)) / len(own)
                metrics = point_metrics(answers, own, coverage)
            yield {"protocol": protocol, "risk": name, "coverage": coverage, **metrics}
