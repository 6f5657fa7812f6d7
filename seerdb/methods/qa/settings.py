"""The settings and prompts of question answering."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from seerdb.core.extensions import loadable_reference
from seerdb.core.models import BoxFormat
from seerdb.core.settings import Added, parse_names
from seerdb.evidence import recipes
from seerdb.grading.graders import EXACT, check_grader
from seerdb.methods.asking import PROMPTS as ASKING_PROMPTS
from seerdb.methods.prompts import PromptedSettings, Template

SINGLE_FRAME = "single_frame"
CONTROLS = ("circular", "blind", "mirror", SINGLE_FRAME)
JUDGE = "judge"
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
