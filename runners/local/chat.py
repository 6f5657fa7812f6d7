"""From prompts and options to token ids, through the model's own chat template."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from PIL import Image

from seerdb.core.errors import RequestError
from seerdb.core.markup import Layout, up_to_last_image, users_parts
from seerdb.runners import spellings
from seerdb.runners.local.families import Family
from seerdb.runners.local.rows import PER_TOKEN_INPUTS, Question, Row
from seerdb.runners.local.template import ChatTemplate
from seerdb.runners.spellings import AnswerTokens, Search, Speller, Text, Tokens

_WHOLE = {"padding": False, "truncation": False}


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
