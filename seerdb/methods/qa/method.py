"""Question answering: a reply or the options' scores for each sample, and again for each control."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from seerdb.core.datasets import DatasetProfile
from seerdb.core.errors import InputError
from seerdb.core.extensions import loadable_reference
from seerdb.core.markup import laid_out
from seerdb.core.messages import Message
from seerdb.core.models import BoxFormat
from seerdb.core.plans import Reading, Run, Stage, Step
from seerdb.core.requests import Result, View
from seerdb.core.samples import LETTERS, YES_NO, Item
from seerdb.core.settings import Added, parse_names
from seerdb.evidence import recipes
from seerdb.grading.graders import EXACT, STANDARD, Grader, check_grader, find_grader, grader_code, has_failed
from seerdb.grading.replies import Reply, run_on, spoken
from seerdb.grading.standard import read_reply, whole_word_yes_no
from seerdb.methods.asking import PROMPTS as ASKING_PROMPTS
from seerdb.methods.asking import (
    ROTATION,
    Asking,
    Wording,
    as_placed,
    check_rotations,
    lettered_lines,
    required_control,
    whole_view,
)
from seerdb.methods.base import Method, Regraded, Results
from seerdb.methods.examples import Examples, Shot
from seerdb.methods.pointing import located, refuse_for_regions
from seerdb.methods.prompts import PromptedSettings, Template
from seerdb.methods.qa.mirroring import exchanged, mirrored, scene_exchanged
from seerdb.queries import QUERIES
from seerdb.store.database import Database

log = logging.getLogger("seerdb")

SINGLE_FRAME = "single_frame"
CONTROLS = ("circular", "blind", "mirror", SINGLE_FRAME)
JUDGE = "judge"
_REPEAT = "repeat_"
_JUDGE_PROMPT = (
    "Someone was asked the question below. Say which option their reply gives. Do not answer the question yourself.\n\n"
    "Question: {question}\n{options}\n\nTheir reply: {reply}\n\n"
    "Write only that option's letter, or UNCLEAR if the reply settles on no single option."
)
_REASONING_PROMPT = (
    '{prompt}\nBefore you answer, reason step by step. End with a line that has only "Answer:" and your answer.'
)
PROMPTS = {
    **ASKING_PROMPTS,
    "judge": Template(_JUDGE_PROMPT, ("question", "options", "reply"), added=True),
    "reasoning": Template(_REASONING_PROMPT, ("prompt",), added=True),
    "example": Template("{answer}", ("answer", "option"), added=True),
}


class QaSettings(PromptedSettings):
    answer: Literal["generate", "likelihood"] = Field(
        "generate",
        description="`generate` asks for a reply. `likelihood` scores the options instead, or their letters if they have any.",
    )
    max_tokens: int | None = Field(
        None,
        ge=1,
        description="The longest reply. Default: the benchmark's limit, else 4,096; 40,960 if the model thinks.",
    )
    force_binary: bool = Field(
        False,
        description="Ask yes/no questions for a yes or a no. Where no rule reads a reply, take the one of the two that it has.",
    )
    instruction: Annotated[str | None, Added(None)] = Field(
        None,
        description="The words that say how to answer, in place of the benchmark's. On other datasets, the prompt's last line.",
    )
    grader: Annotated[str | None, Added(EXACT)] = Field(
        None,
        description="What reads the replies: `standard`, `exact` or `module:function`. Default: the benchmark's, else `standard`.",
    )
    judge: Annotated[str | None, Added(None)] = Field(
        None, min_length=1, description="A model that says which option a reply gives, where the grader cannot tell."
    )
    controls: Annotated[list[str], Added([])] = Field(
        default_factory=list,
        description="Further ways to ask each sample: `circular` rotates its options, `blind` hides its image, `mirror` "
        "flips it and `single_frame` shows one frame of a video; or `all` or `none`. Default: any that the benchmark requires.",
    )
    frames: Annotated[int, Added(recipes.FRAMES)] = Field(
        recipes.FRAMES, ge=1, le=4096, description="How many evenly spaced frames of a video to show."
    )
    repeats: Annotated[int, Added(1)] = Field(
        1, ge=1, le=1000, description="How many replies to sample for each question."
    )
    system: Annotated[str | None, Added(None)] = Field(None, min_length=1, description="A system prompt.")
    shots: Annotated[int, Added(0)] = Field(
        0, ge=0, le=1000, description="How many solved examples come before each question, as earlier turns."
    )
    shots_from: Annotated[str | None, Added(None)] = Field(
        None, min_length=1, description="The dataset that each sample's examples are drawn from."
    )
    shots_seed: Annotated[int, Added(0)] = Field(0, description="Another seed draws other examples.")
    reasoning: Annotated[bool, Added(False)] = Field(
        False, description="Ask for steps and then an answer, under the model's limit and not the benchmark's."
    )
    box_format: Annotated[BoxFormat | None, Added(None)] = Field(
        None,
        description="How the model writes points and boxes where the prompt asks for no format. Default: as its family does.",
    )

    templates: ClassVar[Mapping[str, Template]] = PROMPTS
    additive: ClassVar[frozenset[str]] = frozenset({"controls", "grader", "repeats"})
    inferred: ClassVar[frozenset[str]] = frozenset({"box_format"})
    limits: ClassVar[frozenset[str]] = frozenset({"max_tokens"})

    @field_validator("grader", mode="before")
    @classmethod
    def _known_grader(cls, given: Any) -> Any:
        if isinstance(given, str):
            check_grader(given)
        return loadable_reference("grader", given) if callable(given) else given

    @field_validator("controls", mode="before")
    @classmethod
    def _known_controls(cls, given: Any) -> Any:
        if isinstance(given, str | list | tuple):
            return parse_names(given, CONTROLS, "control", {"mirrored": "mirror"})
        return given

    def idle(self) -> dict[str, str]:
        of_replies = ("max_tokens", "grader", "reasoning") if self.answer == "likelihood" else ()
        of_shots = () if "shots" in self.model_fields_set else ("shots_from", "shots_seed")  # a sweep may begin at 0
        return dict.fromkeys(of_replies, "answer=generate") | dict.fromkeys(of_shots, "shots=N")

    @classmethod
    def grown(cls, name: str, stored: Any, given: Any) -> Any:
        return (given or stored) if name == "grader" else super().grown(name, stored, given)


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
        if settings.system or settings.shots:
            self.require_conversations(scored=settings.answer == "likelihood")
        if protocol and protocol.max_tokens and not (model.thinks or settings.reasoning):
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
                step = self.generate(role, view, prompt, settings.max_tokens, repeat, history=history)
                steps += [step, *self._grade(step, item, asking, results)]
        return steps

    def _grade(self, step: Step, item: Item, asking: Asking, results: Results) -> list[Step]:
        """Give the step its reading, once it has a reply. Returns the judge's step, if it needs one."""
        if not (self._grader and (result := results.get(step))):
            return []
        step.reading, words = self._read(self._grader, item, step.role, asking, result)
        if not words:
            return []
        question = _judge_prompt(self.settings.prompts[JUDGE], asking, words)
        judging = self.generate(_judge_role(step.role), None, question)
        judged = results.get(judging)
        step.reading = _verdict(asking, judged) if judged else None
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
            judged = replies.get(_judge_role(role))
            yield Regraded(_judge_role(role), None)
            yield Regraded(role, _verdict(asking, judged) if judged else None, is_settled=bool(judged))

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
        history = [Message("system", self.settings.system)] if self.settings.system else []
        for shot in shots:
            view, prompt = self._turn(shot.item, "blind" if role == "blind" else "answer", shot.asking)
            history += [Message("user", view, prompt), Message("assistant", shot.reply(self._example_reply))]
        return history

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
        for_judge = _words_to_judge(asking, result) if said is None and settings.judge else None
        return Reading(asking.meant(said), rule), for_judge

    def _located(self, item: Item, role: str, asking: Asking, result: Result) -> Reading:
        settings = self.settings
        if settings.reasoning and result.cut_off:  # the points in its steps are no answer
            result = replace(result, reply=None)
        asked = f"{settings.system or ''}\n{asking.prompt()}"
        return located(item, asked, self._view(item, role), result, settings.box_format or "thousandths")


# Asking a second model which option an unparsed reply gives. It sees neither the image nor the right answer.


def _judge_role(role: str) -> str:
    return f"{role}_{JUDGE}"


def _words_to_judge(asking: Asking, result: Result) -> str | None:
    """None for a reply that is empty or unfinished, about which a judge could only guess."""
    ran = run_on(result.reply or "", asking.question)
    said = spoken(ran.own if ran and ran.is_surely_over else result.reply or "")
    if not said or result.cut_off or not 0 < len(asking.words) <= len(LETTERS):
        return None
    return said.text or None


def _judge_prompt(template: str, asking: Asking, words: str) -> str:
    return template.format(question=asking.question, options=lettered_lines(asking.words).rstrip(), reply=words)


def _verdict(asking: Asking, result: Result) -> Reading:
    letters = tuple(LETTERS[: len(asking.words)])
    letter = read_reply(Reply(result.reply or "", letters, lettered=True, cut_off=bool(result.cut_off))).prediction
    return Reading(asking.options[letters.index(letter)] if letter else None, JUDGE)
