"""The settings and prompts of question answering."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from seerdb.core.extensions import loadable_reference
from seerdb.core.settings import Added, parse_names
from seerdb.grading.graders import EXACT, check_grader
from seerdb.methods import asking
from seerdb.methods.prompts import PromptedSettings, Template

CONTROLS = ("circular", "blind", "mirror")
_JUDGE = (
    "Someone was asked the question below. Say which option their reply gives. Do not answer the question yourself.\n\n"
    "Question: {question}\n{options}\n\nTheir reply: {reply}\n\n"
    "Write only that option's letter, or UNCLEAR if the reply settles on no single option."
)
PROMPTS = {**asking.PROMPTS, "judge": Template(_JUDGE, ("question", "options", "reply"), added=True)}


class QaSettings(PromptedSettings):
    answer: Literal["generate", "likelihood"] = "generate"
    max_tokens: int | None = Field(None, ge=1)
    force_binary: bool = False
    instruction: Annotated[str | None, Added(None)] = None
    grader: Annotated[str | None, Added(EXACT)] = None  # the dataset's own, else the standard one
    judge: Annotated[str | None, Added(None)] = Field(None, min_length=1)
    controls: Annotated[list[str], Added([])] = Field(default_factory=list)
    repeats: Annotated[int, Added(1)] = Field(1, ge=1, le=1000)

    templates: ClassVar[Mapping[str, Template]] = PROMPTS
    additive: ClassVar[frozenset[str]] = frozenset({"controls", "grader", "repeats"})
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
        return (
            parse_names(given, CONTROLS, "control", {"mirrored": "mirror"})
            if isinstance(given, str | list | tuple)
            else given
        )

    def idle(self) -> dict[str, str]:
        return dict.fromkeys(("max_tokens", "grader"), "answer=generate") if self.answer == "likelihood" else {}

    @classmethod
    def grown(cls, name: str, stored: Any, given: Any) -> Any:
        return (given or stored) if name == "grader" else super().grown(name, stored, given)
