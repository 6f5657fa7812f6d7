"""Question answering: a reply or the options' scores for each sample, and again for each control."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

from seerdb.core.datasets import DatasetProfile
from seerdb.core.errors import InputError
from seerdb.core.markup import laid_out
from seerdb.core.messages import Message
from seerdb.core.plans import Reading, Run, Stage, Step
from seerdb.core.requests import Result, View
from seerdb.core.samples import YES_NO, Item
from seerdb.evidence import recipes
from seerdb.grading.graders import EXACT, STANDARD, Grader, check_grader, find_grader, grader_code, has_failed
from seerdb.grading.replies import Reply
from seerdb.grading.standard import whole_word_yes_no
from seerdb.methods.asking import (
    ROTATION,
    Asking,
    Wording,
    as_placed,
    check_rotations,
    required_control,
    whole_view,
)
from seerdb.methods.base import Method, Regraded, Results
from seerdb.methods.examples import Examples, Shot
from seerdb.methods.pointing import located, refuse_for_regions
from seerdb.methods.qa.judge import judge_prompt, judge_role, verdict, words_to_judge
from seerdb.methods.qa.mirroring import exchanged, mirrored, scene_exchanged
from seerdb.methods.qa.settings import CONTROLS, JUDGE, PROMPTS, SINGLE_FRAME, QaSettings
from seerdb.queries import QUERIES
from seerdb.store.database import Database

log = logging.getLogger("seerdb")

_REPEAT = "repeat_"


class Qa(Method):
    Settings = QaSettings
    sql = QUERIES / "qa/decisions.sql"
    report = "seerdb.reports.qa.report:QaReport"
    other_models = (JUDGE,)
    takes_several_images = True
    takes_video = True
    _answer_role = "answer"
    has_replies_read = False  # it reads them itself, as each was asked

    settings: QaSettings
    _examples: Examples | None = None
    _stop: Sequence[str] = ()

    def check(self, data: DatasetProfile) -> None:
        refuse_for_regions(data, self.settings.model_dump())
        if "circular" in self.settings.controls:
            check_rotations(data)
        if (
            SINGLE_FRAME in self.settings.controls
            and len(self.settings.controls) < len(CONTROLS)
            and not data.with_video
        ):
            raise InputError(f"The control {SINGLE_FRAME} is for videos, and this run has none. Leave it out.")
        if self.settings.answer == "likelihood" and data.without_options:
            raise InputError(
                f"answer=likelihood scores options, and {data.without_options:,} samples of '{data.dataset}' have none. "
                "Add an `options` column, import answers of 1 and 0 with --set answers=yes_no, or leave the setting out."
            )
        if self.settings.answer == "likelihood" and self.settings.judge:
            raise InputError("A judge reads replies, and answer=likelihood writes none. Leave one of them out.")
        if self.settings.answer == "likelihood" and self.settings.repeats > 1:
            raise InputError(
                "Repeats are of sampled replies, and answer=likelihood writes none. Leave one of them out."
            )

    def examples_source(self) -> str | None:
        if self.settings.shots and not self.settings.shots_from:
            raise InputError("Shots need a dataset to draw examples from. Add --set shots_from=DATASET.")
        return self.settings.shots_from if self.settings.shots else None

    def take_examples(self, examples: Examples) -> None:
        self._examples = examples

    def prepare(self) -> None:
        settings, protocol, model = self.settings, self.data.protocol, self.models["model"]
        if self._system or settings.shots:
            self.require_conversations(scored=settings.answer == "likelihood")
        has_their_limits = not (model.thinks or settings.reasoning)
        self._stop = protocol.stop if protocol and has_their_limits else ()
        if protocol and protocol.max_tokens and has_their_limits:
            self.models = {**self.models, "model": copy(self.models["model"])}  # a judge may be the same model
            self.models["model"].reply_tokens = protocol.max_tokens
        settings.max_tokens = settings.max_tokens or self.models["model"].reply_tokens
        if self.data.with_regions:
            settings.box_format = settings.box_format or self.models["model"].box_format
        if not self.data.with_video:  # where `all` means the others
            settings.controls = [control for control in settings.controls if control != SINGLE_FRAME]
        self._choose_grader(settings.grader)
        if settings.answer == "likelihood":
            self.require_scores()
        if settings.repeats > 1 and (sampling := self.models["model"].sampling) and not sampling.temperature:
            raise InputError(
                f"Greedy decoding would give the same reply {settings.repeats} times. With repeats, "
                "give --set temperature=T, or decoding=model if the checkpoint samples."
            )

    def _choose_grader(self, given: str | None) -> str:
        name = given or self.data.benchmark.get("grader") or STANDARD
        check_grader(name)
        refuse_for_regions(self.data, {"grader": name})
        settings = self.settings
        if name == EXACT and settings.answer == "generate" and (settings.controls or settings.judge):
            raise InputError(
                "Controls and a judge do not go with the grader 'exact'. Run with --set grader=standard; "
                "stored replies are kept, and graded again."
            )
        if name == EXACT and settings.answer == "generate" and settings.reasoning:
            raise InputError(
                "The grader 'exact' cannot find an answer after reasoning. Run with --set grader=standard."
            )
        settings.grader = name
        return name

    def recall(self, database: Database, run: Run) -> None:
        before = run.settings.get("grader", EXACT)
        if before != self.settings.grader and self.settings.answer == "generate":
            log.warning(f"Run '{run.name}' changes its grader from '{before}' to '{self.settings.grader}'.")

    def code(self) -> Mapping[str, str]:
        return grader_code(self.settings.grader or STANDARD)

    def stages(self) -> list[Stage]:
        if not self.settings.judge:
            return [Stage()]
        asked = ("answer", "blind", "mirror", SINGLE_FRAME, f"{ROTATION}*[0-9]", f"{_REPEAT}*[0-9]")
        return [Stage(roles=asked), Stage(JUDGE, model=JUDGE)]

    def plan(self, item: Item, results: Results) -> list[Step]:
        steps, settings = [], self.settings
        shots = (
            self._examples.drawn_for(item, self._wording, settings.shots, settings.shots_seed) if self._examples else []
        )
        for role, asking in self._askings(item):
            (view, prompt), history = self._turn(item, role, asking), self._history(shots, role)
            if settings.reasoning:
                prompt = settings.prompts["reasoning"].format(prompt=prompt)
            if self.settings.answer == "likelihood":
                steps.append(self.score(role, view, prompt, asking.options, asking.continuations(), history=history))
            else:
                repeat = int(role.removeprefix(_REPEAT)) - 1 if role.startswith(_REPEAT) else 0
                step = self.generate(role, view, prompt, settings.max_tokens, repeat, history=history, stop=self._stop)
                steps += [step, *self._grade(step, item, asking, results)]
        return steps

    def _grade(self, step: Step, item: Item, asking: Asking, results: Results) -> list[Step]:
        """Give the step its reading, once it has a reply. Returns the judge's step, if it needs one."""
        if not (self._grader and (result := results.get(step))):
            return []
        step.reading, words = self._read(self._grader, item, step.role, asking, result)
        if not words:
            return []
        question = judge_prompt(self.settings.prompts[JUDGE], asking, words)
        judging = self.generate(judge_role(step.role), None, question)
        judged = results.get(judging)
        step.reading = verdict(asking, judged) if judged else None
        return [judging]

    def prompts_used(self, items: Iterable[Item]) -> Iterator[str]:
        asked_for = {JUDGE: self.settings.judge, "reasoning": self.settings.reasoning, "example": self.settings.shots}
        yield from (name for name, is_used in asked_for.items() if is_used)
        for item in items:
            yield from Asking.of(item, self._wording).templates()

    def take_grader(self, name: str | None) -> str:
        if self.settings.answer == "likelihood":
            raise InputError("it scores options, and so has no replies to grade.")
        own = None if self.settings.grader == EXACT else self.settings.grader
        return self._choose_grader(name or own)

    def readings(self, item: Item, replies: Mapping[str, Result]) -> Iterator[Regraded]:
        for role, asking in self._askings(item):
            if not (self._grader and (result := replies.get(role))):
                yield Regraded(role, None, is_settled=not self._grader)
                continue
            reading, words = self._read(self._grader, item, role, asking, result)
            if not words:
                yield Regraded(role, reading)
                continue
            judged = replies.get(judge_role(role))
            yield Regraded(judge_role(role), None)
            yield Regraded(role, verdict(asking, judged) if judged else None, is_settled=bool(judged))

    def _askings(self, item: Item) -> Iterator[tuple[str, Asking]]:
        asking = Asking.of(item, self._own_wording)
        yield "answer", asking
        yield from ((f"{_REPEAT}{number}", asking) for number in range(2, self.settings.repeats + 1))
        controls = self.settings.controls
        if "circular" in controls:
            yield from (
                (f"{ROTATION}{by}", rotated)
                for by, rotated in asking.rotations(required_control(self.data) == "circular")
            )
        if "blind" in controls:
            yield "blind", asking
        if "mirror" in controls:
            yield (
                "mirror",
                mirrored(asking, scene_exchanged if item.asks_for else exchanged) if item.picture else asking,
            )
        if SINGLE_FRAME in controls:
            yield SINGLE_FRAME, asking

    def _view(self, item: Item, role: str) -> View | None:
        if role == "blind" or item.picture is None:
            return None
        frames = self.settings.frames
        if role == SINGLE_FRAME and item.picture.n_frames:
            return as_placed(item, recipes.middle_frame(item.picture, frames))
        if role != "mirror":
            return whole_view(item, frames)
        if item.picture.n_frames:
            return as_placed(item, recipes.video(item.picture, frames, mirrored=True))
        if item.pictures:
            return recipes.several([recipes.mirrored(each) for each in item.pictures])
        return recipes.mirrored(item.picture, item.crop)

    def _turn(self, item: Item, role: str, asking: Asking) -> tuple[View | None, str]:
        view, prompt = self._view(item, role), asking.prompt()
        return view, "".join(map(str, laid_out(prompt, 0))) if item.pictures and not view else prompt

    def _history(self, shots: list[Shot], role: str) -> list[Message]:
        """Examples are the same under every control, but the blind one hides their images too."""
        history = [Message("system", self._system)] if self._system else []
        for shot in shots:
            view, prompt = self._turn(shot.item, "blind" if role == "blind" else "answer", shot.asking)
            history += [Message("user", view, prompt), Message("assistant", shot.reply(self._example_reply))]
        return history

    @property
    def _system(self) -> str | None:
        return self.settings.system or self._wording.form.system

    @cached_property
    def _example_reply(self) -> str:
        """In the form that the benchmark's instruction asks for, while that is the one given."""
        wording, own = self._wording, self.settings.prompts["example"]
        is_theirs = wording.instruction is None or wording.form.allows(wording.instruction)
        return wording.form.reply if is_theirs and not wording.scores and own == PROMPTS["example"].text else own

    @cached_property
    def _own_wording(self) -> Wording:
        """The sample's, and not its examples'. A benchmark's instruction asks for a bare answer, which forbids reasoning."""
        wording = self._wording
        gives_a_format = self.data.with_regions  # for points or a box
        is_dropped = self.settings.reasoning and wording.protocol and wording.instruction is None and not gives_a_format
        return replace(wording, instruction="") if is_dropped else wording

    @cached_property
    def _wording(self) -> Wording:
        settings = self.settings
        scores = settings.answer == "likelihood"
        return Wording(self.data.protocol, settings.instruction, settings.prompts, settings.force_binary, scores)

    @cached_property
    def _grader(self) -> Grader | None:
        return None if self.settings.grader == EXACT else find_grader(self.settings.grader or STANDARD)

    def _read(
        self, grader: Grader, item: Item, role: str, asking: Asking, result: Result
    ) -> tuple[Reading, str | None]:
        """The reading, and the reply's words if a judge is to see them."""
        settings = self.settings
        reply = Reply(
            result.reply or "", asking.words, asking.lettered, item.numeric, bool(result.cut_off), asking.question
        )
        if item.asks_for and settings.grader == STANDARD:
            return self._located(item, role, asking, result), None
        said, rule = reading = grader(reply)
        if has_failed(reading):
            return reading, None
        if item.asks_for:  # a user's grader gives the part of the reply that is its answer
            return self._located(item, role, asking, replace(result, reply=said)) if said else reading, None
        is_forced = settings.force_binary and asking.words == YES_NO and settings.grader == STANDARD
        if said is None and is_forced and (word := whole_word_yes_no(reply)):
            said, rule = word, "force_binary"
        for_judge = words_to_judge(asking, result) if said is None and settings.judge else None
        return Reading(asking.meant(said), rule), for_judge

    def _located(self, item: Item, role: str, asking: Asking, result: Result) -> Reading:
        settings = self.settings
        if settings.reasoning and result.cut_off:  # the points in its steps are no answer
            result = replace(result, reply=None)
        asked = f"{self._system or ''}\n{asking.prompt()}"
        return located(item, asked, self._view(item, role), result, settings.box_format or "thousandths")
