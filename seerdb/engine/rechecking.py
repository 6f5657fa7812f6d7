"""Asking a few of a run's stored requests again, to tell whether a model whose weights are unseen has changed."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from statistics import median

from seerdb.core.errors import InputError, SeerdbError
from seerdb.core.models import Runner
from seerdb.core.plans import Plan, Step
from seerdb.core.requests import Generate, Job, Result
from seerdb.core.samples import Item
from seerdb.engine.dry_run import plan_dry
from seerdb.engine.models import ModelLoader
from seerdb.engine.planning import Planner
from seerdb.engine.signals import StopSignals
from seerdb.methods.base import Method
from seerdb.runs.samples import ImageFiles, every_item
from seerdb.runs.setup import Setup
from seerdb.runs.spec import prefix_of
from seerdb.store.database import Database
from seerdb.store.results import ResultCache
from seerdb.store.runs import unfinished_samples

RECHECKED = 8  # requests of each model
_MOST_ROUNDS = 4  # a model that samples may well repeat itself twice
_FIRST_SAMPLES = 100  # the requests are chosen among theirs, if they have any
# In bfloat16 a log-probability moves with its batch by up to about this much, plus this share of its size.
_ROUNDING, _ROUNDING_SHARE = 0.08, 0.1
_FAR = 4  # times the rounding, at which one request is enough
_FEW_WORDS = 8  # a server's rounding seldom turns a greedy reply so early


class ModelChanged(InputError):
    """A model answers a run's stored requests otherwise than it did."""


@dataclass
class _Repeat:
    item: Item
    step: Step
    stored: Result
    fresh: list[Result] = field(default_factory=list)


def recheck(database: Database, setup: Setup, images: ImageFiles, loader: ModelLoader, signals: StopSignals) -> None:
    """Raises ModelChanged, or another SeerdbError if a model cannot be asked."""
    is_first_meeting = setup.run.name not in loader.runs_met
    loader.runs_met.add(setup.run.name)
    if not (setup.stored and is_first_meeting) or setup.afresh:
        return
    for role, answered in _stored_answers(database, setup, images).items():
        model, repeats = setup.models[role], _chosen(answered, setup.method)
        keys = {each.step.request.key for each in repeats}
        if keys <= loader.requests_rechecked:
            continue
        for _ in range(_MOST_ROUNDS):
            error = _ask_again(loader.runner(model), repeats, signals)
            if not (repeats := [each for each in repeats if each.fresh]):
                if images.problems:
                    break  # which the command reports
                if not images.root.is_dir():
                    raise SeerdbError(
                        f"The images of run '{setup.run.name}' are not in {images.root}. Say where they are with "
                        "`seerdb relocate`. A bundle has them only if it was exported with --images."
                    )
                raise SeerdbError(f"Model '{model.info.name}' fails on requests that it answered before: {error}.")
            if not _has_changed(repeats, setup.method, is_batched=model.info.device == "hosted"):
                break
        else:
            raise ModelChanged(
                f"Model '{model.info.name}' has changed since run '{setup.run.name}' asked it: it now answers the run's "
                "stored requests otherwise. To replace the run's answers, add --recompute. To keep them, start another "
                f"run, with a new --name or with --set {prefix_of(role)}version=TEXT."
            )
        loader.requests_rechecked |= keys


def _stored_answers(database: Database, setup: Setup, images: ImageFiles) -> dict[str, list[_Repeat]]:
    """By the role of each model that may have changed."""
    own = setup.models["model"]
    roles = {
        key: "model" if model is own else role
        for role, model in setup.models.items()
        for key in (model.info.key, model.info.score_key)
        if model.info.may_change
    }
    found: dict[str, list[_Repeat]] = defaultdict(list)
    if not roles:
        return found
    every = unfinished_samples(database, setup.run, everything=True)
    for samples in (every.slice(0, _FIRST_SAMPLES), every):
        again, plans = replace(setup, method=setup.new_method()), list[Plan]()
        plan_dry(database, samples, Planner(again), images, plans.append)
        items = {item.position: item for item in every_item(samples, setup.metadata)}
        steps = {step.request.key: (items[plan.position], step) for plan in plans for step in plan.steps}
        found.clear()
        for key, result in ResultCache(database).find(steps.keys()).items():
            if steps[key][1].request.model in roles and not result.refusal:
                found[roles[steps[key][1].request.model]].append(_Repeat(*steps[key], result))
        if len(found) == len(set(roles.values())) or len(samples) == len(every):
            break
    return found


def _chosen(answered: Sequence[_Repeat], method: Method) -> list[_Repeat]:
    """Those with log-probabilities first, then unlike answers, which a model that always says one thing cannot all give."""
    places, ranks = Counter[object](), {}
    for each in sorted(answered, key=lambda each: (len(each.stored.reply or ""), each.step.request.key)):
        answer = _answer_in(each.stored, each, method)
        places[answer] += 1
        ranks[id(each)] = (not (each.stored.logprobs or each.stored.opening), places[answer], each.step.request.key)
    return sorted(answered, key=lambda each: ranks[id(each)])[:RECHECKED]


def _ask_again(runner: Runner, repeats: Collection[_Repeat], signals: StopSignals) -> str | None:
    """Returns the last error."""
    waiting, error = {each.step.request.key: each for each in repeats}, None
    for each in repeats:
        if isinstance(request := each.step.request, Generate):
            request.wants_opening = bool(each.stored.opening)
        runner.submit(Job(request.view, [request]))
    while waiting:
        signals.check()
        for result in map(Result.checked, runner.collect()):
            repeat = waiting.pop(result.key)
            if result.error:
                error = result.error
            else:
                repeat.fresh.append(result)
    return error


def _has_changed(repeats: Sequence[_Repeat], method: Method, is_batched: bool) -> bool:
    """Whether the stored results lie further from the fresh ones than those do from each other, or many answers turned."""
    gaps = [min(_gap(each.stored, fresh, is_batched) for fresh in each.fresh) for each in repeats]
    noise = max([1.0, *(_gap(a, b, is_batched) for each in repeats for a, b in combinations(each.fresh, 2))])
    turned = 0
    for each in repeats:
        answers = {_answer_in(fresh, each, method) for fresh in each.fresh}
        if len(answers) == 1 and _answer_in(each.stored, each, method) not in answers:
            turned += 1
    is_a_near_tie = all(each.stored.logprobs for each in repeats) and max(gaps) <= 1
    is_many = turned > len(repeats) / 2 or (noise == 1 and turned > max(1, len(repeats) / 3))  # chance turns more
    return max(gaps) > _FAR * noise or median(gaps) > noise or (is_many and not is_a_near_tie)


def _answer_in(result: Result, repeat: _Repeat, method: Method) -> object:
    if nll := result.nll():
        return nll.index(min(nll))
    said = Method.read(method, repeat.item, repeat.step.role, result).prediction or result.reply or ""
    return tuple(said.split()[:_FEW_WORDS])


def _gap(a: Result, b: Result, is_batched: bool) -> float:
    """How far apart two results of one request are. Up to 1, rounding can explain it."""
    if a.logprobs and b.logprobs:
        pairs = list(zip(_score_values(a), _score_values(b), strict=True))
    elif a.opening and b.opening:
        pairs = []
        for (token, logprob), (other_token, other_logprob) in zip(a.opening, b.opening, strict=False):
            if token != other_token:
                if math.exp(logprob) + math.exp(other_logprob) > 1 + 2 * _ROUNDING:
                    return math.inf  # no one distribution holds both
                break
            pairs.append((logprob, other_logprob))
    else:
        words, others = ((each.reply or "").split() for each in (a, b))
        if is_batched and len(words) > _FEW_WORDS:
            return 0 if words[:_FEW_WORDS] == others[:_FEW_WORDS] else _FAR / 2
        return 0 if a.reply == b.reply else math.inf
    return max((abs(x - y) / (_ROUNDING + _ROUNDING_SHARE * max(-x, -y, 0)) for x, y in pairs), default=0)


def _score_values(result: Result) -> list[float]:
    """As they are, and as shares of their sum, which show a change where the options hold little probability."""
    values = [-each for each in result.nll()]
    total = max(values) + math.log(sum(math.exp(each - max(values)) for each in values))
    return [*values, *(each - total for each in values)]
