"""From prompts and options to token ids, through the model's own chat template."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from seerdb.core.errors import RequestError
from seerdb.runners.local.families import Family
from seerdb.runners.local.rows import PER_TOKEN_INPUTS, Question, Row

_PROBE = "PLACEHOLDER"
_OPEN_THOUGHT, _CLOSE_THOUGHT = "<think>", "</think>"
_WHOLE = {"padding": False, "truncation": False}


@dataclass(frozen=True)
class Join:
    """How a chat template goes from the generation prompt to an answer, and on from it."""

    opening: str  # belongs to the prompt: it closes an open thinking block
    lead: str  # belongs to the answer: the space that some templates put before it
    closing: str  # the end of the turn


class Chat:
    def __init__(self, processor: Any, family: Family, authors_tokens: bool = False) -> None:
        self._processor, self._family, self._authors_tokens = processor, family, authors_tokens
        self.tokenizer = processor.tokenizer
        asked = self._render(_PROBE, has_image=False)
        self.thinks = asked.rstrip().endswith(_OPEN_THOUGHT)
        self._join = self._find_join(asked)
        self._controls = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        self._ids(asked)  # settles the tokenizer's padding state, which threads may then share

    def continuation(self, option: str) -> str:
        """The exact text that is scored for an option."""
        if self._authors_tokens:
            return f"{self._join.lead} {option}{self._join.closing}"
        return self._join.lead + option

    def check_is_text(self, text: str) -> None:
        for control in self._controls:
            if control in text:
                raise RequestError(f"the text contains {control}, which this model reads as a control token; remove it")

    def rows(self, image: Image.Image | None, asks: Sequence[tuple[str, Sequence[str]]]) -> list[Row]:
        """Encode (prompt, options) pairs on one image; a pair without options is for generating.

        The image is processed once, for the first prompt, wherever the others can be spliced in behind it.
        """
        rows: list[Row] = []
        bare_head: list[int] = []
        head: list[int] = []
        for prompt, options in asks:
            text = self._render(prompt, image is not None) + (self._join.opening if options else "")
            bare = self._ids(text)
            continuations = [self._continuation_ids(text, bare, option) for option in options]
            if rows and (image is None or (head and bare[: len(bare_head)] == bare_head)):
                rows[-1].questions.append(Question(head + bare[len(bare_head) :], continuations))
            elif image is None:
                rows.append(Row([Question(bare, continuations)]))
            else:
                rows.append(self._process(image, text, continuations))
                bare_head, head = self._heads(bare, rows[-1].questions[0].prompt)
        return rows

    def _process(self, image: Image.Image, text: str, continuations: list[list[int]]) -> Row:
        options = {"do_resize": False} if self._family.sizing == "qwen" else {}  # or it is resized twice
        inputs = dict(
            self._processor(text=[text], images=[image], return_tensors="pt", **self._options(text), **options)
        )
        prompt = inputs.pop("input_ids")[0].tolist()
        inputs.pop("attention_mask", None)
        inputs.pop("labels", None)
        per_token = {name: inputs.pop(name) for name in PER_TOKEN_INPUTS if name in inputs}
        return Row([Question(prompt, continuations)], inputs, per_token)

    def _heads(self, bare: list[int], expanded: list[int]) -> tuple[list[int], list[int]]:
        """The tokens up to the end of the image, before and after the processor expanded its placeholder."""
        if self._family.packs and self._processor.image_token_id in bare:
            end = bare.index(self._processor.image_token_id) + 1
            tail = bare[end:]
            if tail and expanded[-len(tail) :] == tail:
                return bare[:end], expanded[: -len(tail)]
        return [], []

    def _continuation_ids(self, text: str, prompt_ids: list[int], option: str) -> list[int]:
        continuation = self.continuation(option)
        together = self._ids(text + continuation)
        # In context is best: on its own, SentencePiece would add a space. But a token may span the join.
        if together[: len(prompt_ids)] == prompt_ids:
            ids = together[len(prompt_ids) :]
        else:
            ids = self.tokenizer(continuation, add_special_tokens=False, **_WHOLE)["input_ids"]
        if not ids:
            raise RequestError(f"the option {option!r} has no tokens")
        return ids

    def _options(self, text: str) -> dict[str, bool]:
        start = self.tokenizer.bos_token
        return {**_WHOLE, "add_special_tokens": not (start and text.startswith(start))}

    def _ids(self, text: str) -> list[int]:
        return self.tokenizer(text, **self._options(text))["input_ids"]

    def _render(self, prompt: str, has_image: bool, answer: str | None = None) -> str:
        if not self._processor.chat_template:
            placeholder = str(getattr(self._processor, "image_token", "")) if has_image else ""
            return placeholder + prompt + (f" {answer}" if answer else "")
        content = [{"type": "image"}] if has_image else []
        messages = [{"role": "user", "content": [*content, {"type": "text", "text": prompt}]}]
        if answer:
            messages.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
        return self._processor.apply_chat_template(messages, tokenize=False, add_generation_prompt=not answer)

    def _find_join(self, asked: str) -> Join:
        before, _, closing = self._render(_PROBE, has_image=False, answer=_PROBE).rpartition(_PROBE)
        if self.thinks:
            return Join(f"\n{_CLOSE_THOUGHT}\n\n", "", closing)
        if not before.startswith(asked):
            return Join("", "" if asked[-1].isspace() else " ", closing)
        between = before[len(asked) :]
        opening = between.rstrip(" ")
        return Join(opening, between[len(opening) :], closing)

    def decode(self, ids: list[int]) -> str:
        """A reply's text. Special tokens stay, since InternVL's <box> is one, and so does the open thought."""
        text = self.tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)
        return f"{_OPEN_THOUGHT}\n{text}" if self.thinks else text
