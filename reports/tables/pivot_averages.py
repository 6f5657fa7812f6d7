"""From the runs behind a mean in the main table, over seeds or datasets, to its interval and its test."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from seerdb.datasets.splits import linked
from seerdb.reports.averages import Answers, BySeed, mean_gain_estimate, mean_score_estimate, seed_spread, with_seeds
from seerdb.reports.statistics import Estimate
from seerdb.reports.tables import pairing
from seerdb.reports.tables.measures import CHOSEN, Compared, as_answers, jackknifed
from seerdb.reports.tables.scores import Score, ScoreSource
from seerdb.store.sql import literal

Seeds = Mapping[str, Score]  # the runs of one cell, by their value of the field that it is a mean over
Common: TypeAlias = pd.DataFrame  # a row for each sample that some runs all answered, with its position in each run

_PLAIN = f"{CHOSEN} SELECT run, policy, position, image_id AS image, correct::INTEGER AS points FROM chosen ORDER BY position"
_OF_PLAIN = {"out_of": 1, "chance": 0, "major": "", "minor": ""}
_IMAGES = """
SELECT dataset, image, list(DISTINCT identity) FILTER (identity IS NOT NULL) AS identities
FROM (
    SELECT
        dataset, coalesce(cluster, image_id) AS image,
        unnest(list_append(list_concat(image_keys, _further_images(images)), image_sha256)) AS identity
    FROM _samples JOIN _datasets USING (dataset_id) WHERE dataset IN ({datasets})
)
GROUP BY ALL ORDER BY dataset, image"""


class Averages:
    """Of these scores. Their samples are read only once a mean needs them."""

    def __init__(self, source: ScoreSource, scores: Iterable[Score]) -> None:
        self._context, self._scores = source.context, [score for score in dict.fromkeys(scores) if score.answered]

    def interval(self, cells: Sequence[Seeds]) -> Estimate | None:
        """Of the mean of one cell on each dataset."""
        if _has_published(cells):
            return None
        common = [self._common(list(cell.values())) for cell in cells]
        if not (values := self._values(cells, common)):
            return None
        if not (found := self._estimate([cells], common)):
            return None
        low, high, _ = with_seeds(_mean(values), Estimate(found.low, found.high), [seed_spread(values)])
        return Estimate(low, high) if _is_users(cells) else Estimate(max(low, min(found.low, 0)), min(high, 1))

    def compared(self, baselines: Sequence[Seeds], cells: Sequence[Seeds]) -> Compared | None:
        """One of each on each dataset, on the samples that all of their runs answered."""
        if _has_published([*baselines, *cells]):
            return None
        pairs = list(zip(baselines, cells, strict=True))
        common = [self._common([*ours.values(), *theirs.values()]) for theirs, ours in pairs]
        if not (before := self._values(baselines, common)) or not (after := self._values(cells, common)):
            return None
        if not (found := self._estimate([cells, baselines], common)):
            return None
        if all(_runs(theirs) == _runs(ours) for theirs, ours in pairs):  # two policies, so each seed has its own gain
            spreads = [seed_spread([{s: b[s] - a[s] for s in b} for a, b in zip(before, after, strict=True)])]
        else:
            spreads = [seed_spread(before), seed_spread(after)]
        value, baseline_value, scale = _mean(after), _mean(before), _first(cells[0]).scale
        test = with_seeds(value - baseline_value, found, spreads)
        gain = scale * (value - baseline_value)
        return Compared(sum(map(len, common)), scale * value, scale * baseline_value, gain, test)

    def _estimate(self, sides: Sequence[Sequence[Seeds]], common: Sequence[Common]) -> Estimate | None:
        """The samples' part of one side's mean, or of its gain over a second."""
        if _is_users(sides[0]):
            return self._jackknifed(sides, common)
        if len(sides) == 1:
            return mean_score_estimate(
                [self._answers(c.values(), own) for c, own in zip(sides[0], common, strict=True)]
            )
        return mean_gain_estimate(
            [self._sides(theirs, ours, own) for ours, theirs, own in zip(*sides, common, strict=True)]
        )

    @cached_property
    def _samples(self) -> dict[Score, pd.DataFrame]:
        """By position, with an `image` that holds across datasets."""
        found = {score: pd.DataFrame(score.measure.samples) for score in self._scores if score.measure}
        if plain := {(score.run, score.policy): score for score in self._scores if not score.measure}:
            listed = ", ".join(f"({literal(run)}, {literal(policy)})" for run, policy in plain)
            rows = self._context.arrow(_PLAIN.format(scores=listed)).to_pandas(strings_to_categorical=True)
            for key, own in rows.groupby(["run", "policy"], observed=True):
                found[plain[key]] = own.assign(**_OF_PLAIN)
        images = self._linked_images(set(map(self._dataset, found)))
        for score, own in found.items():
            numbers = images[self._dataset(score)]
            found[score] = own.assign(image=[numbers[image] for image in own["image"].tolist()]).set_index("position")
        return found

    def _dataset(self, score: Score) -> str:
        return self._context.facts(score.run).dataset

    def _linked_images(self, datasets: Iterable[str]) -> dict[str, dict[str, int]]:
        """By dataset and image's id, a number that all share which have an image in common, by id or by content."""
        rows = self._context.rows(_IMAGES.format(datasets=", ".join(map(literal, sorted(datasets)))))
        found, numbers = defaultdict[str, dict[str, int]](dict), dict[Any, int]()
        identities = [[(row["dataset"], row["image"]), *(row["identities"] or ())] for row in rows]
        for row, name in zip(rows, linked(identities), strict=True):
            found[row["dataset"]][row["image"]] = numbers.setdefault(name, len(numbers))
        return found

    def _common(self, scores: Sequence[Score]) -> Common:
        first, positions = scores[0], self._samples[scores[0]].index.to_series()
        elsewhere = [(score.run, first.run) for score in scores if self._dataset(score) != self._dataset(first)]
        partners = pairing.partners(self._context, elsewhere)
        common = pd.DataFrame(
            {
                s.run: positions.map(partners[s.run, first.run]) if (s.run, first.run) in elsewhere else positions
                for s in scores
            }
        )
        are_answered = np.all([common[score.run].isin(self._samples[score].index) for score in scores], axis=0)
        return common[are_answered].astype(int)

    def _answers(self, scores: Iterable[Score], common: Common) -> Answers:
        return as_answers([self._samples[score].loc[common[score.run]] for score in scores])

    def _sides(self, theirs: Seeds, ours: Seeds, common: Common) -> tuple[Answers, Answers]:
        both = self._answers([*ours.values(), *theirs.values()], common)
        return both.of_runs(slice(len(ours), None)), both.of_runs(slice(len(ours)))

    def _values(self, cells: Sequence[Seeds], common: Sequence[Common]) -> list[BySeed]:
        """Each run's score on those samples. Empty if any is not defined."""
        found: list[Any] = []
        for cell, own in zip(cells, common, strict=True):
            if own.empty:
                return []
            if _is_users(cells):
                values = [_users_value(score, set(own[score.run])) for score in cell.values()]
            else:
                with np.errstate(invalid="ignore"):
                    values = self._answers(cell.values(), own).scores.tolist()
            if pd.isna(values).any():
                return []
            found.append(dict(zip(cell, values, strict=True)))
        return found

    def _jackknifed(self, sides: Sequence[Sequence[Seeds]], common: Sequence[Common]) -> Estimate | None:
        """Of one side's mean, or of its gain over a second."""
        samples = [
            {"image": image, "dataset": place, "row": row}
            for place, (score, own) in enumerate(zip(map(_first, sides[0]), common, strict=True))
            for row, image in enumerate(self._samples[score]["image"].loc[own[score.run]].tolist())
        ]

        def score_of(kept: Sequence[dict[str, Any]]) -> float | None:
            rest = [own.iloc[[s["row"] for s in kept if s["dataset"] == place]] for place, own in enumerate(common)]
            values = [self._values(side, rest) for side in sides]
            return _mean(values[0]) - sum(map(_mean, values[1:])) if all(values) else None

        return jackknifed(samples, score_of)


def _first(cell: Seeds) -> Score:
    return next(iter(cell.values()))


def _runs(cell: Seeds) -> dict[str, str]:
    return {seed: score.run for seed, score in cell.items()}


def _mean(values: Sequence[BySeed]) -> float:
    return fmean(fmean(own.values()) for own in values)


def _has_published(cells: Sequence[Seeds]) -> bool:
    """Such a score does not follow from its samples."""
    return any(score.published is not None for cell in cells for score in cell.values())


def _is_users(cells: Sequence[Seeds]) -> bool:
    """Whether the metric is a function, of which nothing is known."""
    return any(score.measure and score.measure.function for cell in cells for score in cell.values())


def _users_value(score: Score, positions: set[int]) -> float | None:
    assert score.measure
    return replace(score.measure, samples=[s for s in score.measure.samples if s["position"] in positions]).value
