"""RECAP in the main table: a score for each risk and metric of a run, with intervals and tests from RECAP's bootstrap."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from seerdb.reports.averages import BySeed
from seerdb.reports.context import Context
from seerdb.reports.names import NONE
from seerdb.reports.recap import selective
from seerdb.reports.recap.resampling import Chosen, with_choices
from seerdb.reports.recap.selective import FEWEST_IMAGES, Answers, Metrics
from seerdb.reports.recap.tables import RISK_ORDER, headline_risks
from seerdb.reports.statistics import Estimate
from seerdb.reports.tables.measures import Compared
from seerdb.reports.tables.pivot_averages import Averages, Common, Seeds
from seerdb.reports.tables.scores import Score, ScoreSource
from seerdb.store.sql import literal

_AUTHORS = ("selective_accuracy", "hallucination_fpr", "error_auroc", "hallucination_auroc")  # those of their Table 1
_LOWER_IS_BETTER = ("hallucination_fpr", "aurc")
_WORDS = {  # a heading, and what it stands for
    "selective_accuracy": ("Acc@{percent:g}", "accuracy at {percent:g}% coverage"),
    "hallucination_fpr": ("H-FPR@{percent:g}", "false positive rate at {percent:g}% coverage"),
    "error_auroc": ("Err-AUC", "AUROC for errors"),
    "hallucination_auroc": ("Hall-AUC", "AUROC for hallucinations"),
    "aurc": ("AURC", "area under the risk-coverage curve"),
}
_RISKS = """
SELECT run, risk, position, image_id, said_yes, negative, value FROM _risks
WHERE template = 'canonical' AND {chosen} AND {wanted} ORDER BY {order}, position"""


def _answers(samples: pd.DataFrame) -> Answers:
    return Answers(*(samples[column].to_numpy() for column in ("image_id", "said_yes", "negative")))


@dataclass(eq=False, kw_only=True)
class RiskScore(Score):
    """One metric of one risk of one run."""

    source: "RiskScores" = field(repr=False)
    rows: pd.DataFrame = field(repr=False)  # of the samples that have the risk, by position
    share: float | None

    @property
    def answered(self) -> int:
        return len(self.rows)

    @property
    def value(self) -> float | None:
        return None if self.share is None else self.scale * self.share

    @property
    def interval(self) -> Estimate | None:
        return self.source.averages.interval([{NONE: self}])


class RiskScores(ScoreSource):
    """The chosen RECAP runs' scores. With no `metrics`, they have the authors' four."""

    averages: "_Bootstrap"
    untested = f"it needs draws that differ, and {FEWEST_IMAGES} images in each class of its metric"

    def __init__(self, context: Context, metrics: Sequence[str]) -> None:
        self._metrics = metrics or _AUTHORS
        super().__init__(context, self._metrics[0])
        self.benchmarks = {}  # whose rules are for answers, and not for risks
        self.fields = {"risk": "rows", "metric": "columns"}
        has_coverage = any("@" in _WORDS[metric][0] for metric in self._metrics)
        self.coverage = Chosen(context.choices).coverage if has_coverage else selective.COVERAGE
        self.headings = {metric: _WORDS[metric][0].format(percent=100 * self.coverage) for metric in self._metrics}

    def scores(self) -> list[Score]:
        found: list[Score] = []
        risks = self._risks()
        direct = super().scores()
        for risk in dict.fromkeys([*headline_risks(self.context), *(risk for _, risk in risks)]):
            for base in (each for each in direct if (each.run, risk) in risks or not each.is_finished):
                found += self._of_risk(base, risk, risks.get((base.run, risk), pd.DataFrame()))
        self.averages = _Bootstrap(self, found)
        return found

    def _risks(self) -> dict[tuple[str, str], pd.DataFrame]:
        """By run and risk. `where` may name any."""
        context = self.context
        is_named = any(text.partition("=")[0].strip() == "risk" for text in context.choices.read("where", ()))
        wanted = "true" if is_named else f"risk IN ({', '.join(map(literal, headline_risks(context)))})"
        rows = context.arrow(_RISKS.format(chosen=context.chosen(), wanted=wanted, order=RISK_ORDER)).to_pandas()
        return {key: own.set_index("position") for key, own in rows.groupby(["run", "risk"], sort=False)}

    def _of_risk(self, base: Score, risk: str, rows: pd.DataFrame) -> list[RiskScore]:
        shares = selective.point_metrics(_answers(rows), rows["value"].to_numpy(), self.coverage) if len(rows) else {}
        lacking = base.n - len(rows)
        # A loaded cache may lack probes for good. The risk then rests on other samples than the run's.
        samples = hash((base.samples, *rows.index)) if lacking and base.is_finished else base.samples
        return [
            RiskScore(
                base.run,
                base.policy,
                is_final=True,
                is_finished=base.is_finished,
                faults=Counter(pending=0 if base.is_finished else lacking),
                samples=samples,
                metric=metric,
                fields={"risk": risk, "metric": metric},
                is_lower_better=metric in _LOWER_IS_BETTER,
                source=self,
                rows=rows,
                share=shares.get(metric),
            )
            for metric in self._metrics
        ]

    def measure(self, scores: Iterable[Score]) -> None:
        """They have their metrics already."""

    def compared(self, pairs: Sequence[tuple[Score, Score]]) -> list[Compared | None]:
        return [self.averages.compared([{NONE: baseline}], [{NONE: score}]) for baseline, score in pairs]

    def notes(self, scores: Sequence[Score]) -> list[str]:
        meanings = [
            f"{self.headings[metric]}: {_WORDS[metric][1].format(percent=100 * self.coverage)}"
            + (" (lower is better)" if metric in _LOWER_IS_BETTER else "")
            for metric in dict.fromkeys(score.metric for score in scores)
        ]
        risks = {score.fields["risk"] for score in scores}
        notes = [f"{'; '.join(meanings)}.", *([f"The risk is {min(risks)}."] if len(risks) == 1 else [])]
        if self.averages.has_drawn:
            notes.append(
                with_choices("Images are resampled ({draws}), with each sample's risks held fixed.", self.context)
            )
        return notes


class _Bootstrap(Averages):
    """The draws of one dataset are those of `recap_intervals`. Several datasets' images are drawn together."""

    def __init__(self, source: RiskScores, scores: Iterable[Score]) -> None:
        super().__init__(source, scores)
        self._coverage, self._how = source.coverage, Chosen(source.context.choices)
        self._drawn: dict[tuple[object, ...], Metrics] = {}  # all metrics come of one pass

    @property
    def has_drawn(self) -> bool:
        return bool(self._drawn)

    @cached_property
    def _samples(self) -> dict[Score, pd.DataFrame]:
        images = self._linked_images(set(map(self._dataset, self._scores)))
        return {
            score: score.rows.assign(image=score.rows["image_id"].map(images[self._dataset(score)]))
            for score in self._scores
            if isinstance(score, RiskScore)
        }

    def _rows(self, score: Score, common: Common) -> pd.DataFrame:
        """In the run's own order, which settles ties, with each one's `place` among the common samples."""
        return self._samples[score].loc[common[score.run]].assign(place=range(len(common))).sort_index()

    def _values(self, cells: Sequence[Seeds], common: Sequence[Common]) -> list[BySeed]:
        found: list[dict[str, float]] = [{} for _ in cells]
        for values, cell, own in zip(found, cells, common, strict=True):
            for seed, score in cell.items():
                rows = self._rows(score, own)
                value = selective.point_metrics(_answers(rows), rows["value"].to_numpy(), self._coverage)[score.metric]
                if value is None:
                    return []
                values[seed] = value
        return list(found)

    def _estimate(self, sides: Sequence[Sequence[Seeds]], common: Sequence[Common]) -> Estimate | None:
        terms = [
            (sign / len(common) / len(cell), score, dataset, self._rows(score, common[dataset]))
            for sign, side in zip((1, -1), sides, strict=False)
            for dataset, cell in enumerate(side)
            for score in cell.values()
        ]
        fewest = min(selective.fewest_images(_answers(rows), score.metric) for _, score, _, rows in terms)
        if fewest < FEWEST_IMAGES:
            return None
        firsts = [next(iter(cell.values())) for cell in sides[0]]
        column = "image" if len(common) > 1 else "image_id"
        images = pd.concat(self._samples[s][column].loc[own[s.run]] for s, own in zip(firsts, common, strict=True))
        numbers, starts = np.unique(images.to_numpy(), return_inverse=True)[1], np.cumsum([0, *map(len, common)])
        parts = [
            weight * self._draws(score, rows, numbers, starts[dataset] + rows["place"].to_numpy())
            for weight, score, dataset, rows in terms
        ]
        draws = np.sum(parts, axis=0).round(12)  # so that equal sides cancel
        low, high = selective.interval(draws, fewest)
        if low is None or high is None:
            return None
        return Estimate(low, high, selective.p_value(draws, fewest) if len(sides) > 1 else None)

    def _draws(self, score: Score, rows: pd.DataFrame, images: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Of a score whose rows have these places among the `images` that are drawn from."""
        key = score.run, score.fields["risk"], *(each.tobytes() for each in (rows.index.to_numpy(), images, places))
        if key not in self._drawn:
            weights = (block[:, places] for block in selective.image_weights(images, self._how.draws, self._how.seed))
            self._drawn[key] = selective.resampled(_answers(rows), rows["value"].to_numpy(), weights, self._coverage)
        return self._drawn[key][score.metric]
