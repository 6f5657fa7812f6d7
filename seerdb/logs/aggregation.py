"""How a tool came to its score. A log does not say, so it is the way that gives that score from the verdicts."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import permutations
from statistics import fmean
from typing import Any, NamedTuple

from seerdb.core.samples import Sample
from seerdb.logs.records import Log
from seerdb.store.verdicts import Verdict

_MOST_GROUPS, _MOST_FIELDS = 60, 8
_NAMES_A_SHARE = re.compile("acc|f1|precision|recall|match", re.IGNORECASE)


class Aggregation(NamedTuple):
    metric: str
    mean_over: tuple[str, ...]
    score: float | None  # the published one, in percent if it is a share
    is_recovered: bool = False


def group_fields(samples: Sequence[Sample]) -> list[str]:
    """Those that put all samples into a few groups, the fewest first."""
    values = defaultdict(list)
    for sample in samples:
        for name, value in (sample.metadata or {}).items():
            values[name].append(str(value))
    sizes = {name: len(set(own)) for name, own in values.items() if len(own) == len(samples)}
    few = (name for name, size in sizes.items() if 1 < size <= min(_MOST_GROUPS, len(samples) - 1))
    return sorted(few, key=lambda name: (sizes[name], name))[:_MOST_FIELDS]


def aggregation_of(log: Log, samples: Sequence[Sample], verdicts: Sequence[Verdict]) -> Aggregation:
    published, fields = log.scores.get(log.metric or ""), group_fields(samples)
    if published is None:
        return Aggregation(log.measure, (), None)
    if not verdicts:
        is_share = log.is_share or (published <= 1 and _NAMES_A_SHARE.search(log.metric or ""))
        shown = 100 * published if is_share else published
        return Aggregation(log.measure, _mean_of_parts(log, published, samples, fields), shown)
    graded = [(samples[each.position], each) for each in verdicts if not _is_left_out(samples[each.position], log)]
    ways = [(), *permutations(fields, 1), *permutations(fields, 2)]
    for metric in dict.fromkeys([log.measure, "accuracy"]):
        for mean_over in ways:
            share = _share(graded, metric, mean_over)
            for scale in (1, 100):
                if abs(scale * share - published) <= _last_digit(published, scale) / 2 + 1e-12 * scale:
                    return Aggregation(metric, mean_over, published * (100 // scale), is_recovered=True)
    return Aggregation(log.measure, (), 100 * published if published <= 1 else published)


def is_of_other_rows(log: Log, samples: Sequence[Sample], mean_over: Sequence[str]) -> bool:
    """With no verdicts: whether no count of right answers among these samples gives the published accuracy."""
    if not (log.counted_in and log.is_share):
        return False
    kept = (sample for sample in samples if not _is_left_out(sample, log))
    sizes = Counter(_group(sample, mean_over[0]) if mean_over else log.metric or "" for sample in kept)
    shares = ((log.scores[name], size) for name, size in sizes.items())
    return any(abs(share - round(share * size) / size) > _last_digit(share, 1) / 2 + 1e-12 for share, size in shares)


def _last_digit(published: float, scale: int) -> float:
    """Some tasks round their score, but 0.5 is not taken for one that was rounded to a tenth."""
    return min(10.0 ** int(Decimal(repr(published)).as_tuple().exponent), scale / 10_000)


def _group(sample: Sample, field: str) -> str:
    return str((sample.metadata or {}).get(field))


def _is_left_out(sample: Sample, log: Log) -> bool:
    return any(_group(sample, field) in groups for field, groups in log.leave_out.items())


def _share(graded: Sequence[tuple[Sample, Verdict]], metric: str, mean_over: Sequence[str]) -> float:
    """As `benchmark_scores` has it."""
    if mean_over:
        groups = defaultdict(list)
        for pair in graded:
            groups[_group(pair[0], mean_over[0])].append(pair)
        return fmean(_share(own, metric, mean_over[1:]) for own in groups.values()) if groups else math.nan
    terms = list(_terms(graded, metric))
    out_of = sum(whole for _, whole in terms)
    return math.fsum(points for points, _ in terms) / out_of if out_of else math.nan


def _terms(graded: Sequence[tuple[Sample, Verdict]], metric: str) -> Iterator[tuple[float, int]]:
    for sample, verdict in graded:
        if metric == "f1":
            is_yes = sample.answer == "yes"
            yield 2 * (is_yes and verdict.credit == 1), is_yes + (verdict.prediction == "yes")
        else:
            yield round(verdict.credit, 1) if metric == "mra" else verdict.credit, 1


def _mean_of_parts(log: Log, published: float, samples: Sequence[Sample], fields: Sequence[str]) -> tuple[str, ...]:
    """With no verdicts, the field whose groups' published scores have the overall one as their mean, if any."""
    for field in fields:
        parts: list[Any] = [log.scores.get(group) for group in {_group(sample, field) for sample in samples}]
        if None not in parts and math.isclose(fmean(parts), published, rel_tol=1e-9):
            return (field,)
    return ()
