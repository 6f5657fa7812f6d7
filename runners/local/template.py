"""What a model's own chat template makes of a prompt, and how thoughts and answers go on from that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any

from jinja2 import TemplateError

from seerdb.core.errors import InputError, RequestError
from seerdb.core.markup import Content, Layout, Speaker, split_off_begun, turns
from seerdb.runners.local.families import Family

_PROBE = "PLACEHOLDER"
_SWITCH = "enable_thinking"
_MENTION = re.compile(r"(?<=\b[Ii]mage )\d+\b")


@dataclass(frozen=True)
class Join:
    """How a chat template goes from the generation prompt to an answer, and on from it."""

    opening: str  # belongs to the prompt: it closes an open thought
    lead: str  # belongs to the answer: the space that some templates put before it
    closing: str  # the end of the turn


class VideoIndex(int):
    """In a layout, the index of a video that the model takes as one."""


class ChatTemplate:
    """The text that the template makes of a prompt, and how thoughts and answers go on from it."""

    def __init__(self, processor: Any, family: Family, thinking: str | None = None) -> None:
        self._processor, self._family = processor, family
        switch = None if thinking is None else thinking == "on"
        asked, on, off = (self._render([_PROBE], value) for value in (switch, True, False))
        is_open = self._ends_in_thought(asked)
        self.opens_own_thought = not is_open and asked == on != off  # as Gemma 4 does when it is told to think
        if switch and not (is_open or self.opens_own_thought):
            raise InputError(
                "Setting thinking=on needs a model that can think, and this one's chat template has no such switch. "
                "Leave it out, or choose a Thinking checkpoint."
            )
        # A checkpoint that only thinks ignores the switch, so its thought is closed for it.
        self._ending = family.thought.closing if is_open and switch is False else ""
        self.open_thought = family.thought.opening if is_open and not self._ending else ""
        self.thinks = bool(self.open_thought) or self.opens_own_thought  # whether replies begin with reasoning
        self._reply_switch, self._score_switch = switch, False if self.opens_own_thought else switch
        self.join = self._find_join(self._score_switch)
        # Whether the switch is all that keeps options from being scored where reasoning begins.
        scored = self.rendered([_PROBE], scoring=True) + self.join.opening
        self.scores_by_switch = scored != asked + self._find_join(switch).opening

    def text(self, layout: Layout, scoring: bool = False) -> str:
        """With one placeholder for each image, up to where a reply goes on or, for scoring, an option."""
        messages, begun = split_off_begun(layout)
        is_past_thought = self.is_past_thought(layout, scoring)
        asked = self.rendered(self.arranged(messages), is_past_thought) + self.ending(is_past_thought)
        if not begun:
            return asked
        if not is_past_thought:
            return asked.removesuffix(self.open_thought) + begun
        return asked + self.join.lead + begun

    def is_past_thought(self, layout: Layout, scoring: bool) -> bool:
        """Whether any thought is closed for the model. It is not where the begun answer has its own."""
        if begun := split_off_begun(layout)[1]:
            return not (self.thinks and begun.startswith(self._family.thought.opening.rstrip()))
        return scoring

    def rendered(self, layout: Layout, scoring: bool = False) -> str:
        """The messages and the generation prompt, as the template writes them."""
        return self._render(layout, self._score_switch if scoring else self._reply_switch)

    def ending(self, scoring: bool = False) -> str:
        """What follows that, so that an option, or a reply with thinking off, is never where reasoning begins."""
        return self.join.opening if scoring else self._ending

    def switches(self, scoring: bool = False) -> dict[str, bool]:
        """The keywords that the template gets."""
        return self._keywords(self._score_switch if scoring else self._reply_switch)

    def arranged(self, layout: Layout) -> Layout:
        """The prompt as the model takes it. Its images keep their order."""
        if layout[0] is Speaker.SYSTEM and not self._takes_system:
            system, rest = layout[1], layout[3:]
            leading = _leading_images(rest)
            layout = [Speaker.USER, *leading, *_joined([f"{system}\n\n", *rest[len(leading) :]])]
        images = [part for part in layout if isinstance(part, int)]
        if not (images and self._family.images_lead):
            return layout
        if layout[0] in (Speaker.SYSTEM, Speaker.USER):
            return _with_images_first(layout, images)
        rest = layout[len(_leading_images(layout)) :]
        text = "".join(f"image {part + 1}" if isinstance(part, int) else str(part) for part in rest)
        places = {str(image + 1): str(place + 1) for place, image in enumerate(images)}  # as its template numbers them
        return [*images, _MENTION.sub(lambda number: places.get(number[0], number[0]), text)]

    def _ends_in_thought(self, text: str) -> bool:
        return text.rstrip().endswith(self._family.thought.opening.rstrip())

    def _find_join(self, switch: bool | None) -> Join:
        asked, thought = self._render([_PROBE], switch), self._family.thought
        before, _, closing = self._render([_PROBE], switch, answer=_PROBE).rpartition(_PROBE)
        closing = closing or "".join(self._family.stop_tokens[:1])  # Molmo2's template leaves the last turn open
        if self._ends_in_thought(asked):
            return Join(thought.closing, "", closing)
        if not before.startswith(asked):
            return Join("", "" if asked[-1].isspace() or asked.endswith(thought.closing) else " ", closing)
        between = before[len(asked) :]
        opening = between.rstrip(" ")
        return Join(opening, between[len(opening) :], closing)

    def _render(self, layout: Layout, switch: bool | None, answer: str | None = None) -> str:
        if not self._processor.chat_template:
            [(_, content)] = turns(layout)
            return self._as_one_text(content) + (f" {answer}" if answer else "")
        tokenizer = self._processor.tokenizer
        start = (tokenizer.bos_token or tokenizer.eos_token) if self._family.processor_adds_bos else ""
        messages = [(speaker, self._kept_in_place(content)) for speaker, content in turns(layout)]
        return start + self._templated(messages, switch, answer).removeprefix(start)

    def _kept_in_place(self, content: Content) -> Content:
        leading = _leading_images(content)
        if len(rest := content[len(leading) :]) > 1 and self._moves_images:
            return [*leading, self._as_one_text(rest)]
        return content

    def _templated(
        self, spoken: Sequence[tuple[Speaker, Content]], switch: bool | None = None, answer: str | None = None
    ) -> str:
        answered = [*spoken, (Speaker.ASSISTANT, [answer])] if answer else spoken
        messages = [{"role": speaker.value, "content": list(map(_part, content))} for speaker, content in answered]
        return self._processor.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=not answer, **self._keywords(switch)
        )

    def _keywords(self, switch: bool | None) -> dict[str, bool]:
        """A processor warns of one that its template does not use."""
        return {_SWITCH: switch} if switch is not None and _SWITCH in str(self._processor.chat_template) else {}

    @cached_property
    def _moves_images(self) -> bool:
        """LLaVA's templates put every image before all of the text, wherever it was placed."""
        return self._templated(turns([_PROBE, 0])) == self._templated(turns([0, _PROBE]))

    @cached_property
    def _takes_system(self) -> bool:
        """Some templates refuse a system message, and some leave it out."""
        try:
            return _PROBE in self._templated(turns([Speaker.SYSTEM, _PROBE, Speaker.USER, "?"]))
        except TemplateError:
            return False

    def _as_one_text(self, layout: Content) -> str:
        token = str(getattr(self._processor, "image_token", ""))
        if not token and any(isinstance(part, int) for part in layout[1:]):
            raise RequestError("this model's processor has no way to place an image in the text")
        of_video = str(getattr(self._processor, "video_token", ""))
        tokens = {"image": token, "video": of_video}
        return "".join(part if isinstance(part, str) else tokens[_kind(part)] for part in layout)


def _part(part: str | int) -> dict[str, str]:
    return {"type": "text", "text": part} if isinstance(part, str) else {"type": _kind(part)}


def _kind(index: int) -> str:
    return "video" if isinstance(index, VideoIndex) else "image"


def _leading_images(layout: Layout) -> list[int]:
    return [part for part in takewhile(lambda part: isinstance(part, int), layout) if isinstance(part, int)]


def _joined(layout: Layout) -> list[str | int | Speaker]:
    """Texts that follow each other as one, since templates may put something between two."""
    joined: list[str | int | Speaker] = []
    for are_texts, group in groupby(layout, lambda part: isinstance(part, str)):
        parts = list(group)
        joined += ["".join(map(str, parts))] if are_texts else parts
    return joined


def _with_images_first(conversation: Layout, images: list[int]) -> Layout:
    """They open the user's first turn. If there are several, each is named where it stood."""
    named: list[str | int | Speaker] = []
    for speaker, content in turns(conversation):
        leading = _leading_images(content)
        labels = [f"Image {image + 1}\n" for image in leading if len(images) > 1]
        rest = [f"image {part + 1}" if isinstance(part, int) else part for part in content[len(leading) :]]
        named += [speaker, "".join(labels + rest)]
    first = named.index(Speaker.USER) + 1
    return [*named[:first], *images, *named[first:]]
