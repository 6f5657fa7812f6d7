"""The two sides of a gap: each is one policy of one run, with its score and its samples' grades."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from seerdb.core.errors import InputError, unknown
from seerdb.grading.graders import EXACT, STANDARD
from seerdb.reports.context import Context, NotApplicable
from seerdb.reports.tables.benchmarks import BUILT_IN, described_metric
from seerdb.reports.tables.scores import Score, ScoreSource
from seerdb.runs.regrading import read_again, with_grader
from seerdb.store.database import Database, id_of
from seerdb.store.querying import WithReadings
from seerdb.store.results import stored_replies
from seerdb.store.runs import get_run, unfinished_samples
from seerdb.store.sql import literal

_CIRCULAR, _ROTATION, _REPEAT = "circular", "rotation", "repeat"
_FACTS = """
SELECT
    b.*, has_verdicts, g.score AS published, coalesce(provenance ->> '$.plugin.policy', 'direct') AS plain_policy,
    CASE WHEN list_contains(controls, summary ->> '$.benchmark.official.policy') THEN 'circular' ELSE 'direct' END AS our_policy
FROM _benchmark_runs b JOIN _runs USING (run_id) JOIN _datasets d ON d.dataset_id = b.dataset_id
JOIN (SELECT run_id, controls FROM _run_settings) USING (run_id) LEFT JOIN _tool_gradings g USING (run_id) WHERE b.run = {run}"""
_GRADES = """
WITH chosen AS (FROM _counted_decisions WHERE run = {run} AND policy = {policy})
SELECT
    position, sample_id, in_overall, [_metadata_field(metadata, mean_over[1]), _metadata_field(metadata, mean_over[2])] AS stratum,
    {{
        'status': status, 'prediction': prediction, 'correct': correct, 'points': points::BIGINT, 'out_of': out_of::BIGINT
    }} AS grade
FROM _with_points('chosen', {metric})"""
# A sample's only step pairs with another's whatever their roles. Only `qa` decides by the best option alone.
_STEPS = """
SELECT
    position, role, prompt, messages, recipe, cut_off,
    CASE WHEN count(*) OVER (PARTITION BY position, asking) > 1 THEN role ELSE asking END AS turn,
    CASE WHEN asking = '' THEN coalesce(t.options, s.options) END AS option_order,
    coalesce(trim(reply, E' \\t\\r\\n'), t.options[best], '(refused)') AS said, CASE WHEN {by_margin} THEN margin END AS margin
FROM (SELECT *, regexp_extract(role, '^(rotation|repeat)_[0-9]+') AS asking FROM _steps WHERE run_id = {run_id} AND {roles}) t
JOIN _results USING (request) JOIN (SELECT position, options FROM _samples WHERE dataset_id = {dataset_id}) s USING (position)"""


@dataclass(frozen=True)
class Side:
    run: str
    policy: str  # as the user knows it
    published: float | None  # its score, if that is a tool's aggregate
    decided_by: str  # the policy that has its samples' answers
    standard_policy: str  # the same, or seerdb's in place of a tool's
    plain_policy: str  # that of a sample's first asking
    askings: tuple[str, int] | None  # if an answer sums up several: their role, and the number of repeats
    metric: str
    aggregation: str  # in words
    is_grouped: bool
    dataset_id: int
    method: str
    own_grader: str | None  # seerdb's, of a run whose replies it can read again
    tool: str | None  # that graded its samples
    lacks_verdicts: bool = False  # its score is a tool's, whose grade of each sample is unknown

    @property
    def label(self) -> str:
        return f"{self.run} ({self.policy})"

    @property
    def grader(self) -> str | None:
        return self.tool or self.own_grader

    def asked_once(self) -> "Side":
        if not self.askings:
            return self
        plain = self.plain_policy
        return replace(self, decided_by=plain, standard_policy=plain, askings=None, tool=None)

    @property
    def steps(self) -> str:
        """A query for the answered steps that its answers rest on."""
        further = self.askings[0] if self.askings else None
        if self.method != "qa":
            roles = "true" if further else "_rotation_of(role) = 0"
        elif self.decided_by in ("blind", "mirror", "single_frame"):
            roles = f"role = {literal(self.decided_by)}"
        else:
            roles = f"regexp_full_match(role, 'answer|{further}_[0-9]+')" if further else "role = 'answer'"
        return _STEPS.format(
            run_id=id_of(self.run), dataset_id=self.dataset_id, roles=roles, by_margin=self.method != "qa"
        )

    def grades(self, database: Database, metric: str | None) -> pa.Table:
        """By a metric, or else by its benchmark's, whose groups are then each sample's `stratum`."""
        chosen = literal(metric) if metric else "NULL::VARCHAR"
        return database.query(_GRADES.format(run=literal(self.run), policy=literal(self.decided_by), metric=chosen))

    def standard_grades(self, database: Database, metric: str, is_stale: bool) -> pa.Table | None:
        """By the standard grader alone; None if those are its own. `is_stale`: its stored readings may be of older rules."""
        if self.own_grader and (self.own_grader != STANDARD or (is_stale and not self.tool)):
            stored = get_run(database, self.run)
            method, run = with_grader(database, replace(stored, settings=stored.settings | {"judge": None}), STANDARD)
            samples = unfinished_samples(database, run, everything=True)
            database = WithReadings(database, run, read_again(method, samples, stored_replies(database, run)))
        elif not self.tool:
            return None
        return replace(self, decided_by=self.standard_policy).grades(database, metric)


def sides_of(context: Context, policies: Sequence[str], metric: str | None) -> tuple[Side, Side]:
    """Of the two chosen runs, or of two policies of one."""
    runs = [run.run for run in context.runs]
    if len(policies) > 2:
        raise InputError("Give --policy once for both runs, or twice: the first run's, then the second's.")
    if metric and metric not in BUILT_IN:
        raise unknown("metric", metric, BUILT_IN)
    if len(runs) == 1 and len(set(policies)) < 2:
        [facts] = context.remembered(_FACTS.format(run=literal(runs[0])))
        if policies or not facts["tool"]:
            raise InputError(
                f"A diff needs two runs or more, and only '{runs[0]}' is chosen. `seerdb list` shows the others. "
                "To compare two policies of one run, give --policy twice."
            )
        policies = [facts["tool_policy"], facts["our_policy"]]
    source, wanted = ScoreSource(context, metric), [*policies] or [""]
    scores = source.scores()
    return _side(source, scores, runs[0], wanted[0]), _side(source, scores, runs[-1], wanted[-1])


def _side(source: ScoreSource, scores: Sequence[Score], run: str, policy: str) -> Side:
    context = source.context
    [facts] = context.remembered(_FACTS.format(run=literal(run)))
    own = {score.policy: score for score in scores if score.run == run}
    if not facts["has_verdicts"]:
        own.pop(facts["tool_policy"], None)  # a published score, with no decisions
    final = next((score for score in own.values() if score.is_final), None) or own[facts["our_policy"]]
    lacks_verdicts = policy == facts["tool_policy"] and policy not in own and not source.metric
    if policy and policy not in own and not lacks_verdicts:
        raise InputError(f"Run '{run}': {unknown('policy', policy, own)}")
    score = own.get(policy, final)
    if not score.answered:
        why = "no sample that is not excluded" if context.excluded_count(run) and not score.n else "no score yet"
        raise NotApplicable(f"Run '{run}' has {why}, so there is no gap to explain.")
    if source.metric:
        source.measure([score])  # which refuses a metric that does not suit the samples
    stands = policy in ("", facts["tool_policy"]) and not source.metric
    published = facts["published"] if lacks_verdicts else facts["standing_score"] if stands else None
    if lacks_verdicts and published is None:
        raise NotApplicable(f"Run '{run}' has neither the verdicts nor the score of {facts['tool']}.")
    tool = facts["tool"] if score.policy == facts["tool_policy"] else None
    standard_policy, known = facts["our_policy"] if tool else score.policy, context.facts(run)
    repeats, askings, summed = known.settings.get("repeats", 1), None, None
    if standard_policy == _CIRCULAR:
        askings, summed = (_ROTATION, 1), _CIRCULAR
    elif known.method == "qa" and repeats > 1 and (tool or score.policy == "majority"):
        askings, summed = (_REPEAT, repeats), f"{repeats} repeats'"
    rule = facts | {"control": summed}
    if source.metric:
        rule |= {"mean_over": [], "leave_out": []}
    metric = source.metric or facts["metric"]
    return Side(
        run=run,
        policy=policy or (score.policy if published is None else facts["tool_policy"]),
        published=published,
        decided_by=score.policy,
        standard_policy=standard_policy,
        plain_policy=facts["plain_policy"],
        askings=askings,
        metric=metric,
        aggregation=(
            f"{facts['tool']}'s published {facts['tool_metric']}"
            if published is not None
            else described_metric(rule, BUILT_IN.get(metric, metric))
        ),
        is_grouped=bool(rule["mean_over"]),
        dataset_id=facts["dataset_id"],
        method=known.method,
        own_grader=_grader(known.settings) if known.method == "qa" else None,
        tool=tool,
        lacks_verdicts=published is not None and not facts["has_verdicts"],
    )


def _grader(settings: dict[str, str]) -> str | None:
    if settings.get("answer") == "likelihood":
        return None
    name = settings.get("grader") or EXACT
    return f"{name} and the judge {settings['judge']}" if settings.get("judge") else name
