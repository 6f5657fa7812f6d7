"""What tables know of samples across runs: which pair, why others do not, and which datasets are one under two names."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from seerdb.core.errors import first_few
from seerdb.reports.context import Context
from seerdb.store.sql import literal

RunPairs = Iterable[tuple[str, str]]  # each a baseline and a run

_NEAR = """
SELECT baseline, run, differs_in, list(sample_id ORDER BY position) AS ids FROM _near_samples({pairs}) GROUP BY ALL ORDER BY ALL"""
# Sums do not depend on the rows' order. Groups of a benchmark's score are in the metadata.
_FINGERPRINTS = """
SELECT
    dataset, sum(unsolved)::VARCHAR AS questions,
    concat_ws(
        ' ', sum(hash(asked, options, lettered IS TRUE, own_prompt, subject_box, object_box, if(has_groups, metadata, NULL))), official
    ) AS whole
FROM (
    SELECT *, summary -> '$.benchmark.official' AS official, coalesce(official ->> 'mean_over', '[]') <> '[]' AS has_groups
    FROM _datasets WHERE dataset IN ({datasets})
)
JOIN _samples USING (dataset_id) JOIN _contents USING (dataset_id, position)
GROUP BY dataset, official, imported_at ORDER BY imported_at, dataset"""


def as_list(pairs: RunPairs) -> str:
    """For the macros of queries/common/pairing.sql."""
    return f"[{', '.join(f'[{literal(baseline)}, {literal(run)}]' for baseline, run in pairs)}]"


def partners(context: Context, pairs: RunPairs) -> dict[tuple[str, str], dict[int, int]]:
    """By pair and by the position of a sample in its run, that of the same sample in its baseline."""
    found = defaultdict[tuple[str, str], dict[int, int]](dict)
    if wanted := sorted(set(pairs)):
        query = f"SELECT baseline, run, position, baseline_position FROM _same_samples({as_list(wanted)})"
        for baseline, run, ours, theirs in zip(*context.arrow(query).to_pydict().values(), strict=True):
            found[baseline, run][ours] = theirs
    return found


def unpaired_notes(context: Context, pairs: RunPairs) -> list[str]:
    """On the samples that nearly pair. Runs on the same two datasets would repeat a note, so the first stand for all."""
    firsts: dict[frozenset[str], tuple[str, str]] = {}
    for pair in pairs:
        if len(datasets := frozenset(context.facts(run).dataset for run in pair)) == 2:
            firsts.setdefault(datasets, pair)
    if not firsts:
        return []
    found = defaultdict(list)
    for row in context.rows(_NEAR.format(pairs=as_list(firsts.values()))):
        found[row["baseline"], row["run"]].append(
            f"{len(row['ids']):,} in {row['differs_in']} ({first_few(row['ids'])})"
        )
    return [
        f"Samples of {context.facts(run).dataset} that differ from those of {context.facts(baseline).dataset} do not pair: "
        f"{'; '.join(parts)}. unpaired_samples({literal(baseline)}, {literal(run)}) lists them."
        for (baseline, run), parts in found.items()
    ]


def first_names(context: Context, by: str = "whole") -> dict[str, str]:
    """For each dataset of the chosen runs, the first imported of those that have the same samples, in any order.

    By `whole` they are also asked and scored alike. By `questions` even their answers may differ.
    """
    names = {run.dataset: run.dataset for run in context.runs}
    if len(names) < 2:
        return names
    sizes = context.remembered(f"SELECT dataset, n FROM datasets WHERE dataset IN ({_listed(names)})")
    counts, firsts = Counter(row["n"] for row in sizes), dict[str, str]()
    if alike := [row["dataset"] for row in sizes if counts[row["n"]] > 1]:
        for row in context.remembered(_FINGERPRINTS.format(datasets=_listed(alike))):
            names[row["dataset"]] = firsts.setdefault(row[by], row["dataset"])
    return names


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(literal, sorted(names)))
