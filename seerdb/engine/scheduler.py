"""Which requests to make next. Samples of one image are planned together, and earlier images go first."""

import heapq
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count

from seerdb.core.plans import Plan, Step
from seerdb.core.requests import Generate, Job, Request, Result, Score
from seerdb.core.samples import Item
from seerdb.engine.planning import Planner
from seerdb.runs.reuse import OtherLimits
from seerdb.store.results import ResultCache

_PAGE = 1000  # samples planned, and looked up in the cache, at a time


@dataclass(slots=True)
class _Member:
    item: Item
    plan: Plan | None = None
    missing: int = 0
    ended: bool = False


@dataclass(slots=True)
class _Group:
    order: int
    members: list[_Member]
    results: dict[str, Result] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)  # requests already looked for
    missing: int = 0


class Scheduler:
    """Plans samples round after round, until no method plans anything new.

    `wanted` picks the steps that this pass computes. `record` receives every new plan.
    """

    def __init__(
        self,
        groups: Iterable[list[Item]],
        planner: Planner,
        cache: ResultCache,
        other_limits: OtherLimits,
        wanted: Callable[[Step], bool],
        record: Callable[[Plan], None],
    ) -> None:
        self._groups = (_Group(order, [_Member(item) for item in items]) for order, items in enumerate(groups))
        self._planner, self._wanted, self._record = planner, wanted, record
        self._cache, self._other_limits = cache, other_limits
        self._jobs: list[tuple[int, int, Job]] = []
        self._tiebreak = count()
        self._waiting: dict[str, tuple[Request, list[tuple[_Group, _Member]]]] = {}
        self._failed: set[str] = set()
        self._shareable: dict[str, Result] = {}  # results that two groups can share: on no image, or on several
        self.exhausted = False
        self.ended = 0  # samples with nothing more to do in this pass

    def next_job(self) -> Job | None:
        """The most urgent job, or None if there is none just now."""
        if not self._jobs and not self.exhausted:
            self._admit_page()
        return heapq.heappop(self._jobs)[2] if self._jobs else None

    @property
    def done(self) -> bool:
        return self.exhausted and not self._waiting

    def request(self, key: str) -> Request:
        """One that awaits its result."""
        return self._waiting[key][0]

    def accept(self, results: Iterable[Result]) -> None:
        ready = []
        for result in results:
            request, waiters = self._waiting.pop(result.key)
            if result.error:
                self._failed.add(result.key)
            elif request.view is None or request.view.parts:
                self._shareable[result.key] = result
            for group, member in waiters:
                if not result.error:
                    group.results[result.key] = result
                member.missing -= 1
                group.missing -= 1
                if not member.missing and member.plan and member.plan.final:
                    self._end(member)
                if not group.missing:
                    ready.append(group)
        self._advance(ready)

    def _admit_page(self) -> None:
        page, size = [], 0
        for group in self._groups:
            page.append(group)
            size += len(group.members)
            if size >= _PAGE:
                break
        else:
            self.exhausted = True
        self._advance(page)

    def _advance(self, groups: list[_Group]) -> None:
        """Plan as far as stored results allow, then queue what is still missing."""
        unsettled = groups
        while unsettled:
            sought = [(group, self._replan(group)) for group in unsettled]
            found = self._find({key: request for _, new in sought for key, request in new.items()})
            unsettled = []
            for group, new in sought:
                hits = {key: hit for key in new if (hit := self._shareable.get(key) or found.get(key))}
                group.results |= hits | {hit.key: hit for hit in hits.values()}
                if hits:
                    unsettled.append(group)
        for group in groups:
            self._queue(group)

    def _find(self, requests: Mapping[str, Request]) -> dict[str, Result]:
        """By the request's key. A reply may have another, of the limit that it was written under."""
        unknown = [request for key, request in requests.items() if key not in self._shareable]
        replies = [request for request in unknown if isinstance(request, Generate)]
        scores = self._cache.find([request.key for request in unknown if isinstance(request, Score)])
        return scores | dict(self._other_limits.answers(replies, self._cache))

    def _replan(self, group: _Group) -> dict[str, Request]:
        """Plan the group's open samples again, and return the requests not seen before."""
        new: dict[str, Request] = {}
        for member in group.members:
            if member.plan is None or not member.plan.final:
                member.plan = self._planner.plan(member.item, group.results)
                new |= {s.request.key: s.request for s in member.plan.steps if s.request.key not in group.seen}
        group.seen.update(new)
        return new

    def _queue(self, group: _Group) -> None:
        jobs: dict[object, Job] = {}
        for member in group.members:
            if member.ended or member.plan is None:
                continue
            for step in member.plan.steps:
                if result := group.results.get(step.request.key):
                    step.request.key = result.key
            self._record(member.plan)
            for step in member.plan.steps:
                request, view = step.request, step.request.view
                if request.key in group.results or request.key in self._failed or not self._wanted(step):
                    continue
                if request.key not in self._waiting:
                    self._waiting[request.key] = (request, [])
                    kind = (type(request), view.recipe if view else None)
                    jobs.setdefault(kind, Job(view, [])).requests.append(request)
                self._waiting[request.key][1].append((group, member))
                member.missing += 1
            group.missing += member.missing
            if not member.missing:
                self._end(member)
        for job in jobs.values():
            heapq.heappush(self._jobs, (group.order, next(self._tiebreak), job))

    def _end(self, member: _Member) -> None:
        member.ended = True
        self.ended += 1
