"""One sample in two runs, which must ask the same question of the same images."""

from collections.abc import Mapping

from seerdb.core.errors import InputError
from seerdb.reports.render.cells import printable
from seerdb.reports.sample import RowsOf, SampleTrace, trace_sample, what_it_did, what_was_asked
from seerdb.store.database import Database
from seerdb.store.runs import get_run

# Not through `_paired`, which would decide every sample of every run to say so.
_ASKING = """
    WITH namesakes AS MATERIALIZED (SELECT run, asked FROM _asked_samples WHERE sample_id = $sample)
    SELECT theirs.run FROM namesakes ours JOIN namesakes theirs ON ours.asked IS NOT DISTINCT FROM theirs.asked
    WHERE ours.run = $run ORDER BY ALL
"""


def runs_asking(database: Database, run: str, sample_id: str) -> list[str]:
    """All that ask what this run's sample does, itself included."""
    return database.query(_ASKING, {"run": run, "sample": sample_id})["run"].to_pylist()


def not_asked(trace: SampleTrace, other: str) -> str:
    return (
        f"Run '{other}' has no sample '{trace.sample['sample_id']}' that asks the same question of the same images "
        f"as in '{trace.sample['run']}'."
    )


def trace_beside(database: Database, trace: SampleTrace, other: str, rows_of: RowsOf | None = None) -> SampleTrace:
    run, sample_id = trace.sample["run"], trace.sample["sample_id"]
    if other not in (asking := runs_asking(database, run, sample_id)):
        get_run(database, other)
        others = ", ".join(name for name in asking if name != run)
        raise InputError(f"{not_asked(trace, other)} {f'These do: {others}.' if others else 'No other run has.'}")
    return trace_sample(database, other, sample_id, rows_of)


def policy_beside(trace: SampleTrace, other: SampleTrace, policy: str | None) -> str | None:
    """Final answers pair with each other, and any other policy with its namesake. None is the other run's final one."""
    return policy if policy in other.policies() and policy not in trace.main_policies()[-1:] else None


def both_as_text(trace: SampleTrace, other: SampleTrace, marks: Mapping[str, str]) -> str:
    """The question once, the two answers, and then all of each run. `marks` is by run."""
    traces = (trace, other)
    width = max(len(each.sample["run"]) for each in traces)
    answers = "".join(f"  {each.sample['run']:{width}}  {each.answer(beside=trace).marked}\n" for each in traces)
    titles = ["; ".join(filter(None, [each.title(), marks.get(each.sample["run"])])) for each in traces]
    parts = [f"== {printable(title)}\n\n{what_it_did(each)}" for title, each in zip(titles, traces, strict=True)]
    return "\n".join([what_was_asked(trace), f"Answers\n{printable(answers)}", *parts])
