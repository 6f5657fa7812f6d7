"""From prompts and options to token ids, through the model's own chat template."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

from PIL import Image

from seerdb.core.errors import InputError, RequestError
from seerdb.core.markup import Layout, up_to_last_image, users_parts
from seerdb.runners import spellings
from seerdb.runners.local.families import Family
from seerdb.runners.local.rows import PER_TOKEN_INPUTS, Question, Row
from seerdb.runners.spellings import AnswerTokens, Search, Speller, Text, Tokens

_PROBE = "PLACEHOLDER"
_SWITCH = "enable_thinking"
_WHOLE = {"padding": False, "truncation": False}
_MENTION = re.compile(r"(?<=\b[Ii]mage )\d+\b")


@dataclass(frozen=True)
class Join:
    """How a chat template goes from the generation prompt to an answer, and on from it."""

    opening: str  # belongs to the prompt: it closes an open thought
    lead: str  # belongs to the answer: the space that some templates put before it
    closing: str  # the end of the turn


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
        self._reply_switch, self._score_switch = switch, False if self.opens_own_thought else switch
        self.join = self._find_join(self._score_switch)
        # Whether the switch is all that keeps options from being scored where reasoning begins.
        scored = self.rendered([_PROBE], scoring=True) + self.join.opening
        self.scores_by_switch = scored != asked + self._find_join(switch).opening

    def rendered(self, layout: Layout, scoring: bool = False) -> str:
        """A user's turn and the generation prompt, as the template writes them."""
        return self._render(layout, self._score_switch if scoring else self._reply_switch)

    def ending(self, scoring: bool = False) -> str:
        """What follows that, so that an option, or a reply with thinking off, is never where reasoning begins."""
        return self.join.opening if scoring else self._ending

    def switches(self, scoring: bool = False) -> dict[str, bool]:
        """The keywords that the template gets."""
        return self._keywords(self._score_switch if scoring else self._reply_switch)

    def arranged(self, layout: Layout) -> Layout:
        """The prompt as the model takes it. Its images keep their order."""
        images = [part for part in layout if isinstance(part, int)]
        if not (images and self._family.images_lead):
            return layout
        rest = layout[len(_leading_images(layout)) :]
        text = "".join(part if isinstance(part, str) else f"image {part + 1}" for part in rest)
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
            return self._as_one_text(layout) + (f" {answer}" if answer else "")
        leading = _leading_images(layout)
        if len(rest := layout[len(leading) :]) > 1 and self._moves_images:
            layout = [*leading, self._as_one_text(rest)]
        tokenizer = self._processor.tokenizer
        start = (tokenizer.bos_token or tokenizer.eos_token) if self._family.processor_adds_bos else ""
        return start + self._templated(layout, switch, answer).removeprefix(start)

    def _templated(self, layout: Layout, switch: bool | None = None, answer: str | None = None) -> str:
        content = [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in layout]
        messages = [{"role": "user", "content": content}]
        if answer:
            messages.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
        return self._processor.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=not answer, **self._keywords(switch)
        )

    def _keywords(self, switch: bool | None) -> dict[str, bool]:
        """A processor warns of one that its template does not use."""
        return {_SWITCH: switch} if switch is not None and _SWITCH in str(self._processor.chat_template) else {}

    @cached_property
    def _moves_images(self) -> bool:
        """LLaVA's templates put every image before all of the text, wherever it was placed."""
        return self._templated([_PROBE, 0]) == self._templated([0, _PROBE])

    def _as_one_text(self, layout: Layout) -> str:
        token = str(getattr(self._processor, "image_token", ""))
        if not token and any(isinstance(part, int) for part in layout[1:]):
            raise RequestError("this model's processor has no way to place an image in the text")
        return "".join(part if isinstance(part, str) else token for part in layout)


def _leading_images(layout: Layout) -> Layout:
    return list(takewhile(lambda part: isinstance(part, int), layout))


class Chat:
    """The tokens of prompts, options and replies."""

    def __init__(
        self, processor: Any, family: Family, answer_tokens: AnswerTokens = "option", thinking: str | None = None
    ) -> None:
        self._processor, self._family, self._authors_tokens = processor, family, answer_tokens == "authors"
        self.tokenizer = processor.tokenizer
        self.template = template = ChatTemplate(processor, family, thinking)
        self.thinks = bool(template.open_thought) or template.opens_own_thought  # whether replies begin with reasoning
        self._controls = {
            token.content: id for id, token in self.tokenizer.added_tokens_decoder.items() if token.special
        }
        # Its part of the model's identity: where it scores other tokens than the first release did, which were wrong.
        self.identity: dict[str, Any] = {}
        if self._authors_tokens and template.join.lead:
            self.identity["space_before_answer"] = "one"
        if thinking is None and template.scores_by_switch:
            self.identity["scored_with"] = "thinking off"
        self.ids(self.text(["?"]))  # settles the tokenizer's padding state, which threads may then share
        self._speller: Speller | None = None
        if answer_tokens == "spellings":
            self.identity["spellings"] = spellings.VERSION
            asked = self.text(["?"], scoring=True)  # how an answer is tokenised rests only on how the prompt ends
            self._speller = Speller(partial(self.ids_after, asked, self.ids(asked)))

    def text(self, layout: Layout, scoring: bool = False) -> str:
        """The prompt with one placeholder for each image, up to where a reply begins or, for scoring, an option."""
        return self.template.rendered(self.template.arranged(layout), scoring) + self.template.ending(scoring)

    def continuation(self, option: str) -> str:
        """The exact text that is scored for an option."""
        join = self.template.join
        return f" {option}{join.closing}" if self._authors_tokens else join.lead + option

    def search(self, options: Sequence[str], continuations: Sequence[list[int]]) -> Search:
        """For the options' scores, given the tokens of each as it is written."""
        written = map(Text, map(self.continuation, options), map(tuple, continuations))
        return Search(options, list(written), self._speller)

    def stop_ids(self, configured: int | list[int] | None) -> list[int]:
        """The tokens that end a reply: those of the generation config, the tokenizer's and the family's."""
        listed = configured if isinstance(configured, list) else [configured]
        stops = {*listed, self.tokenizer.eos_token_id, *map(self._controls.get, self._family.stop_tokens)}
        return sorted(token for token in stops if token is not None)

    def check_is_text(self, text: str) -> None:
        for part in users_parts(text):
            for control in self._controls:
                if control in part:
                    raise RequestError(
                        f"the text contains {control}, which this model reads as a control token; remove it"
                    )

    def rows(self, images: Sequence[Image.Image], asks: Sequence[tuple[Layout, Sequence[str]]]) -> list[Row]:
        """Encode (prompt, options) pairs on the same images; a pair without options is for generating.

        The images are processed once, for the first prompt, wherever the next ones can be spliced in behind them.
        """
        rows: list[Row] = []
        opening: Layout = ()
        bare_head: list[int] = []
        head: list[int] = []
        for layout, options in asks:
            text, leading = self.text(layout, bool(options)), up_to_last_image(self.template.arranged(layout))
            bare = self.ids(text)
            continuations = [self._continuation_ids(text, bare, option) for option in options]
            # Equal tokens are not enough: they do not say which image stands where.
            shares_head = head and leading == opening and bare[: len(bare_head)] == bare_head
            if rows and (not images or shares_head):
                rows[-1].questions.append(Question(head + bare[len(bare_head) :], continuations))
            elif not images:
                rows.append(Row([Question(bare, continuations)]))
            else:
                in_order = [images[part] for part in layout if isinstance(part, int)]
                rows.append(self._process(in_order, text, continuations))
                opening = leading
                bare_head, head = self._heads(bare, rows[-1].questions[0].prompt)
                rows[-1].head = len(head)
        return rows

    def _process(self, images: list[Image.Image], text: str, continuations: list[list[int]]) -> Row:
        options = {"do_resize": False} if self._family.sizing == "qwen" else {}  # or it is resized twice
        of_one_text = [images] if len(images) > 1 else images  # OneVision tiles a flat list's, as if each came alone
        inputs = dict(
            self._processor(
                text=[text], images=of_one_text, return_tensors="pt", **self.tokenizer_options(text), **options
            )
        )
        prompt = inputs.pop("input_ids")[0].tolist()
        inputs.pop("attention_mask", None)
        inputs.pop("labels", None)
        per_token = {name: inputs.pop(name) for name in PER_TOKEN_INPUTS if name in inputs}
        return Row([Question(prompt, continuations)], inputs, per_token, len(images))

    def _heads(self, bare: list[int], expanded: list[int]) -> tuple[list[int], list[int]]:
        """The tokens up to the end of the last image, before and after the processor expanded the placeholders."""
        if self._family.packs and self._processor.image_token_id in bare:
            end = len(bare) - bare[::-1].index(self._processor.image_token_id)
            tail = bare[end:]
            if tail and expanded[-len(tail) :] == tail:
                return bare[:end], expanded[: -len(tail)]
        return [], []

    def _continuation_ids(self, text: str, prompt_ids: list[int], option: str) -> list[int]:
        continuation = self.continuation(option)
        # In context is best: on its own, SentencePiece would add a space. But a token may span the join.
        if (ids := self.ids_after(text, prompt_ids, continuation)) is None:
            ids = self.tokenizer(continuation, add_special_tokens=False, **_WHOLE)["input_ids"]
        if not ids:
            raise RequestError(f"the option {option!r} has no tokens")
        return list(ids)

    def ids_after(self, text: str, ids: list[int], more: str) -> Tokens | None:
        """The tokens of `more`, unless one spans the join."""
        together = self.ids(text + more)
        return tuple(together[len(ids) :]) if together[: len(ids)] == ids else None

    def tokenizer_options(self, text: str) -> dict[str, bool]:
        start = self.tokenizer.bos_token
        return {**_WHOLE, "add_special_tokens": not (start and text.startswith(start))}

    def ids(self, text: str) -> list[int]:
        return self.tokenizer(text, **self.tokenizer_options(text))["input_ids"]

    def decode(self, ids: list[int]) -> str:
        """A reply's text. Special tokens stay, since InternVL's <box> is one, and so does the open thought."""
        return self.template.open_thought + self.text_of(ids)

    def text_of(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)
