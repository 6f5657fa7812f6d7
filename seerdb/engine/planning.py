"""Asking a method for its plans, and refusing any that would store an answer under the wrong name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from seerdb.core.errors import USER_CODE_FAULTS, InputError, RequestError, unknown
from seerdb.core.extensions import failure, in_users_code
from seerdb.core.markup import split_off_begun
from seerdb.core.messages import Message
from seerdb.core.models import Model
from seerdb.core.plans import Plan, Reading, Stage, Step
from seerdb.core.requests import Generate, Result, Score, View, shown_images
from seerdb.core.samples import Item
from seerdb.evidence.draw import draw, is_drawn_by_user
from seerdb.evidence.images import UnreadableImage
from seerdb.grading.graders import failed_reading, has_failed
from seerdb.methods.asking import ROTATION, Asking, Wording, required_control, whole_view
from seerdb.methods.base import Method, Results, conversation_of, instruction_in
from seerdb.runs.identities import EarlierAnswers
from seerdb.runs.setup import Setup


@dataclass
class Pass:
    """Stages in a row that one model answers, and so are worked through together."""

    model: Model
    stages: list[Stage]


class _ResultsAcrossUpgrades(Results):
    def __init__(self, by_key: Mapping[str, Result], earlier: EarlierAnswers) -> None:
        super().__init__(by_key)
        self._earlier = earlier

    def get(self, step: Step) -> Result | None:
        self._earlier.claim(step.request)
        return super().get(step)


class Planner:
    def __init__(self, setup: Setup) -> None:
        self.setup, self._method, self._label = setup, setup.method, setup.label
        self._earlier = setup.earlier_answers
        self._deciding_roles = () if self._method.sql else (self._method.policy, self._method.baseline)
        self._rotates = "rotations" in setup.run.provenance.get("plugin", {})
        self._wording = _authors_wording(self._method)
        self._examples_images = setup.examples.images if setup.examples else set()
        self._tried_roles: set[str] = set()
        self.passes: list[Pass] = []
        with in_users_code(self._label, "while naming its stages"):
            for stage in self._method.stages():
                if stage.model not in setup.models:
                    raise InputError(
                        f"{self._label}, stage '{stage.name}': {unknown('model', stage.model, setup.models)}"
                    )
                model, last = setup.models[stage.model], self.passes[-1] if self.passes else None
                if last and last.model is model and not last.stages[-1].whole_run:
                    last.stages.append(stage)
                else:
                    self.passes.append(Pass(model, [stage]))
        self._awaited_passes = [each for each in self.passes if each.stages[-1].whole_run]
        self.needs_whole_run = bool(self._awaited_passes)

    def is_in(self, this_pass: Pass, step: Step) -> bool:
        return len(self.passes) == 1 or self._method.stage_of(step.role) in this_pass.stages

    def after(self, this_pass: Pass) -> None:
        with in_users_code(self._label, "after a stage"):
            for stage in this_pass.stages:
                self._method.after(stage)
        self._awaited_passes = [each for each in self._awaited_passes if each is not this_pass]

    def plan(self, item: Item, by_key: Mapping[str, Result]) -> Plan:
        plan = self._plan(item, by_key)
        plan.as_published = self._is_as_published(item, plan) if self._wording else None
        if not self._rotates:
            return plan
        for by, asking in Asking.of(item, Wording()).rotations(required_control(self._method.data) == "circular"):
            question = asking.question if item.question else ""
            shown = replace(item, options=asking.options, question=question, own_prompt=asking.own_prompt)
            rotated = self._plan(shown, by_key)
            plan.steps = [*plan.steps, *(replace(step, role=f"{ROTATION}{by}/{step.role}") for step in rotated.steps)]
            plan.final = plan.final and rotated.final
        return plan

    def _is_as_published(self, item: Item, plan: Plan) -> bool:
        """Whether each step that its answer can rest on asks for a reply to the benchmark's own prompt and images."""
        method, wording = self._method, self._wording
        assert wording
        role = method._answer_role or (None if method.sql else method.policy)
        requests = [step.request for step in plan.steps if role in (None, step.role)]
        # No benchmark fixes the number of frames, and the run's mark gives it.
        frames = max((part.frames or 1 for each in requests for part in shown_images(each.view)), default=1)
        prompt, form = Asking.of(item, wording).prompt(), wording.form
        history = [Message("system", form.system)] if form.system else []
        view, conversation = conversation_of(history, whole_view(item, frames), prompt, "")
        return bool(requests) and all(
            isinstance(each, Generate)
            and (each.prompt, each.view, each.conversation) == (prompt, view, conversation)
            and set(each.stop) <= set(form.stop)
            for each in requests
        )

    def _plan(self, item: Item, by_key: Mapping[str, Result]) -> Plan:
        results = _ResultsAcrossUpgrades(by_key, self._earlier) if self._earlier else Results(by_key)
        if (item.subject_box or item.object_box) and not self._method.reads_annotations:
            item = replace(item, subject_box=None, object_box=None)
        try:
            plan = _as_plan(item, self._method.plan(item, results))
            if self._method.has_replies_read:
                self._read_replies(item, plan, results)
            plan.final = plan.final and not results.is_waiting and not self._awaited_passes
            fault = self._fault_in(plan, item, results.consulted)
        except USER_CODE_FAULTS as error:
            raise failure(self._label, f"while planning sample '{item.sample_id}'", error) from None
        if fault:
            raise InputError(f"{self._label}, sample '{item.sample_id}': {fault}. Mend it, and run the command again.")
        plan.final = plan.final and not any(has_failed(step.reading) for step in plan.steps)
        if self._earlier:
            for step in plan.steps:
                self._earlier.claim(step.request)
        return plan

    def _read_replies(self, item: Item, plan: Plan, results: Results) -> None:
        for step in plan.steps:
            if isinstance(step, Step) and isinstance(step.request, Generate) and (result := results.get(step)):
                # Without its beginning, a thought or a denial would pass for an answer, and a box would lack a bracket.
                if begun := split_off_begun(step.request.conversation)[1]:
                    result = replace(result, reply=begun + (result.reply or ""))
                try:
                    if item.asks_for:
                        step.reading = self._method.locate(item, step, result)
                    else:
                        step.reading = self._method.read(item, step.role, result)
                except USER_CODE_FAULTS as error:
                    step.reading = failed_reading(error)
                if not isinstance(step.reading, Reading) or not isinstance(step.reading.prediction, str | None):
                    raise TypeError("read must return seerdb.Reading(a text or None, the rule's name)")

    def _fault_in(self, plan: Plan, item: Item, consulted: list[Step]) -> str | None:
        if plan.position != item.position:
            return "its Plan has another position than the item's"
        roles = set()
        for step in plan.steps:
            if not isinstance(step, Step):
                return f"its plan holds {type(step).__name__}, not a step from self.score or self.generate"
            if step.role in roles:
                return f"two steps have the role '{step.role}'"
            roles.add(step.role)
            if fault := self._fault_in_step(step, item):
                return f"step '{step.role}' {fault}"
        if left_out := [step.role for step in consulted if step.role not in roles]:
            return f"it reads step '{left_out[0]}', and does not return it"
        return None

    def _fault_in_step(self, step: Step, item: Item) -> str | None:
        request, view, model = step.request, step.request.view, self._method.model_of(step.role)
        if request.model != (model.score_key if isinstance(request, Score) else model.key):
            return "is for another model than its stage's"
        if not isinstance(request.prompt, str) or not request.prompt:
            return "has no text as its prompt"
        if isinstance(request, Score):
            options = step.options or ()
            if (
                not options
                or len(options) != len(request.continuations)
                or not all(isinstance(o, str) for o in options)
            ):
                return "needs options, and one text to score for each"
            if step.role in self._deciding_roles and item.options and not set(options) <= set(item.options):
                return f"must take its options from {list(item.options)}; give other texts to score as `words`"
            if not model.scores:
                return f"scores options by their log-probabilities, which model '{model.name}' does not give"
        if request.conversation and (need := model.needs_for_conversation.get(type(request))):
            return f"is a conversation, for which model '{model.name}' needs {need}"
        if split_off_begun(request.conversation)[1] and not model.takes_begun_answers:
            return f"begins the answer, and model '{model.name}' would not go on from it"
        if view is None:
            return None
        if (view.parts or view.picture is not item.picture) and (
            fault := _fault_in_images(view, item, self._examples_images)
        ):
            return fault
        n_images = sum(part.frames or 1 for part in shown_images(view))
        if n_images > 1 and not request.conversation and (need := model.needs_for_several.get(type(request))):
            return f"shows {n_images} images, for which model '{model.name}' needs {need}"
        if step.role not in self._tried_roles:
            self._tried_roles.add(step.role)
            for part in shown_images(view):
                if is_drawn_by_user(part) and (fault := _fault_in_drawing(part)):
                    return fault
        return None


def _authors_wording(method: Method) -> Wording | None:
    """With the run's instruction if that is the authors', and else with the one that stands in for theirs."""
    protocol, given = method.data.protocol, instruction_in(method.settings)
    if protocol is None:
        return None
    return Wording(protocol, given if given is not None and protocol.allows(given) else None)


def _as_plan(item: Item, planned: Any) -> Plan:
    if planned is None:
        raise TypeError("plan returned None, not a list of steps")
    if isinstance(planned, Plan):
        return planned
    return Plan(item.position, [planned] if isinstance(planned, Step) else list(planned))


def _fault_in_images(view: View, item: Item, of_examples: set[str]) -> str | None:
    own = [picture.sha256 for picture in item.pictures or filter(None, [item.picture])]
    own += [picture.sha256 for picture in item.files.values()]
    own += [part.picture.sha256 for part in shown_images(view) if not part.picture.path]  # whose step will fail
    if any(part.picture.sha256 not in own and part.picture.sha256 not in of_examples for part in shown_images(view)):
        return "shows another sample's image"
    is_first = item.picture and view.picture.sha256 == item.picture.sha256
    if not view.parts and not is_first:  # only a recipe of several says which image it is of
        return "shows an image other than the sample's first, so it must be given as views.several([VIEW])"
    return None


def _fault_in_drawing(view: View) -> str | None:
    """Try a user's view once, before every request on it fails or is stored under pixels that cannot be drawn again."""
    try:
        if draw(view) != draw(view):
            return "has a view that draws other pixels each time; give its function a fixed seed"
    except UnreadableImage:
        return None  # which fails that image's requests alone
    except RequestError as error:
        return f"cannot be drawn: {error}"
    return None
