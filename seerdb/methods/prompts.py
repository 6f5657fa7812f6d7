"""Named prompt templates that a run may override, and the wording of relations."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from string import Formatter
from typing import Any, ClassVar, Protocol, runtime_checkable

from pydantic import Field, field_validator

from seerdb.core.errors import InputError, unknown
from seerdb.core.samples import Item
from seerdb.core.settings import Settings

_OPTION_WORDS = {"left_of": "left", "right_of": "right", "in_front_of": "front"}
_PHRASES = {
    "left_of": "is to the left of",
    "right_of": "is to the right of",
    "in_front_of": "is in front of",
    "far": "is far from",
}
_VERBS = ("contains", "consists ", "has ")


@dataclass(frozen=True)
class Template:
    text: str
    fields: tuple[str, ...]  # all that it may mention. A grounding prompt has none for relations or options.
    added: bool = False  # since the first release. Its text must then give the behaviour from before it.


class PromptedSettings(Settings):
    """A method's settings, with the texts of all its `templates`."""

    prompts: dict[str, str] = Field(
        default_factory=dict,
        validate_default=True,
        description="Texts of your own for the method's prompt templates, each set as `prompt.NAME=TEXT`.",
    )

    templates: ClassVar[Mapping[str, Template]] = {}

    @field_validator("prompts")
    @classmethod
    def _all_prompts(cls, given: dict[str, str]) -> dict[str, str]:
        return _resolve_prompts(given, cls.templates)

    @classmethod
    def as_it_ran(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        values = super().as_it_ran(stored)
        if "prompts" in stored:
            added = {name: template.text for name, template in cls.templates.items() if template.added}
            values["prompts"] = added | stored["prompts"]
        return values

    @classmethod
    def without_additions(cls, values: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> dict[str, Any]:
        rest = super().without_additions(values, stored)
        if "prompts" in rest:
            known = stored["prompts"] if stored else [name for name, own in cls.templates.items() if not own.added]
            texts = rest["prompts"].items()
            rest["prompts"] = {name: text for name, text in texts if name in known or text != cls.templates[name].text}
        return rest


@runtime_checkable
class UsesPrompts(Protocol):
    def prompts_used(self, items: Iterable[Item]) -> Iterator[str]:
        """The names of the templates that its requests for these samples can have."""


def _resolve_prompts(given: Mapping[str, str], templates: Mapping[str, Template]) -> dict[str, str]:
    """The defaults, overridden by the given texts once those are checked."""
    for name, text in given.items():
        if name not in templates:
            raise unknown("prompt", name, templates)
        allowed = templates[name].fields
        try:
            wrong = [field for _, field, _, _ in Formatter().parse(text) if field not in (None, *allowed)]
            if not wrong:
                text.format(**dict.fromkeys(allowed, ""))
        except (ValueError, KeyError) as error:
            raise InputError(f"Prompt '{name}' is not valid: {error}. Write a literal brace twice.") from None
        if wrong:
            fields = ", ".join(f"{{{field}}}" for field in allowed)
            raise InputError(f"Prompt '{name}' cannot use {{{wrong[0]}}}. Its fields are {fields}.")
    return {name: given.get(name, template.text) for name, template in templates.items()}


def option_word(option: str) -> str:
    return _OPTION_WORDS.get(option, option)


def statement(subject: str, relation: str, object: str) -> str:
    """Such as "the cat is to the left of the dog"."""
    phrase = _PHRASES.get(relation) or (relation if relation.startswith(_VERBS) else f"is {relation}")
    return f"the {subject} {phrase} the {object}"
