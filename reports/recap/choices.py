"""The risks, draws, seed and coverage of RECAP's tables: the user's, or else the authors'."""

from collections.abc import Sequence

from seerdb.core.errors import InputError
from seerdb.reports.context import Choices, Context
from seerdb.reports.recap.selective import COVERAGE, DRAWS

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


def chosen(context: Context) -> Chosen:
    return Chosen(context.choices)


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
    choices = context.choices.unheeded() if context else Choices()
    how = Chosen(choices)
    coverage = f"{100 * how.coverage:g}%"
    coverages = "70, 80 and 90%" if choices.coverage is None else coverage
    return text.format(coverage=coverage, coverages=coverages, draws=f"{how.draws:,} draws, seed {how.seed}")
