"""A request in each form that a server may take, with the tokens that the local runner would give its model."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from PIL import Image

from seerdb.core.markup import Layout
from seerdb.runners.local.chat import Chat

_SENTINEL = "WHERE THE TEXT BEGINS"


class Option(NamedTuple):
    """What follows a prompt."""

    text: str
    tokens: list[int]
    joins_cleanly: bool  # whether its text after the prompt's gives these tokens, with none that spans the two


NOTHING = Option("", [], True)


@dataclass
class Prompt:
    layout: Layout
    images: Sequence[str]  # data URLs, by their index in the layout
    text: str  # through the chat template, with one placeholder an image
    bare: list[int]  # the tokens of that text
    tokens: list[int]  # what the model must get, with each image's own
    options: list[Option]  # as they are written
    closes_thought: bool  # whether its text goes on past the template's generation prompt

    @property
    def images_in_order(self) -> list[str]:
        return [self.images[part] for part in self.layout if isinstance(part, int)]


class ServedChat(Chat):
    def prompts(self, images: Sequence[Image.Image], asks: Sequence[tuple[Layout, Sequence[str]]]) -> list[Prompt]:
        """For (prompt, options) pairs on the same images; a pair without options is for generating."""
        questions = [question for row in self.rows(images, asks) for question in row.questions]
        urls, prompts = [_data_url(image) for image in images], []
        for (layout, options), question in zip(asks, questions, strict=True):
            text = self.text(layout, bool(options))
            bare = self._ids(text)
            scored = [
                Option(continuation, tokens, self._ids(text + continuation) == bare + tokens)
                for continuation, tokens in zip(map(self.continuation, options), question.continuations, strict=True)
            ]
            arranged, closes_thought = self.template.arranged(layout), bool(self.template.ending(bool(options)))
            prompts.append(Prompt(arranged, urls, text, bare, question.prompt, scored, closes_thought))
        return prompts

    def following(self, prompt: Prompt, tokens: Sequence[int], text: str | None = None) -> Option:
        """Without their `text`, the tokens are decoded after the prompt's last, since a space may belong to either."""
        if not tokens:
            return NOTHING
        if text is None:
            last = prompt.bare[-1:]
            text = self._text_of([*last, *tokens]).removeprefix(self._text_of(last))
        return Option(text, list(tokens), self._ids_after(prompt.text, prompt.bare, text) == tuple(tokens))

    def template_options(self, prompt: Prompt) -> dict[str, Any]:
        """For a server that applies the template itself."""
        return {
            "add_special_tokens": self._options(prompt.text)["add_special_tokens"],
            "chat_template_kwargs": self.template.switches(bool(prompt.options)),
        }

    def as_open_turn(self, prompt: Prompt, more: str) -> Layout:
        """A user's turn that, templated and left open, is the prompt's whole text and `more`.

        An assistant's turn would not do: templates begin it otherwise than the generation prompt.
        """
        before = list(prompt.layout[:-1] if isinstance(prompt.layout[-1], str) else prompt.layout)
        start = self.text([*before, _SENTINEL], bool(prompt.options)).rindex(_SENTINEL)
        return [*before, prompt.text[start:] + more]


def _data_url(image: Image.Image) -> str:
    """PNG, since the server must get these very pixels."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1, icc_profile=None, transparency=None)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
