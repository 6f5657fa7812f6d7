"""From prompts and options to token ids, through the model's own chat template."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any

from jinja2 import TemplateError
from PIL import Image

from seerdb.core.errors import RequestError
from seerdb.core.markup import (
    CLOSES_THOUGHT,
    OPENS_THOUGHT,
    Layout,
    Speaker,
    split_off_begun,
    turns,
    up_to_last_image,
    users_parts,
)
from seerdb.core.requests import Generate
from seerdb.evidence.video import Clip
from seerdb.runners import spellings
from seerdb.runners.local.families import Family
from seerdb.runners.local.rows import PER_TOKEN_INPUTS, LaterTurn, Question, Row, shared_start
from seerdb.runners.local.template import ChatTemplate, VideoIndex
from seerdb.runners.local.video import received_frame, video_options
from seerdb.runners.spellings import AnswerTokens, Search, Speller, Text, Tokens

_WHOLE = {"padding": False, "truncation": False}
_ENDING = 32  # the characters of a begun answer that can bear on how an option is tokenised after it
_TWO_TURNS = (Speaker.USER, "?", Speaker.ASSISTANT, "x", Speaker.USER, "?")

Visual = Image.Image | Clip
_Splice = Callable[[str, list[int]], list[int] | None]  # from a prompt's text and its tokens to those with its images'


def _with_videos(layout: Layout, shown: Sequence[Visual]) -> Layout:
    return [VideoIndex(part) if isinstance(part, int) and isinstance(shown[part], Clip) else part for part in layout]


class Chat:
    """The tokens of prompts, options and replies."""

    def __init__(
        self, processor: Any, family: Family, answer_tokens: AnswerTokens = "option", thinking: str | None = None
    ) -> None:
        self._processor, self._family, self._authors_tokens = processor, family, answer_tokens == "authors"
        self.tokenizer = processor.tokenizer
        self.template = template = ChatTemplate(processor, family, thinking)
        self.thinks = template.thinks
        self.takes_video = family.video != "no" and self._has_place_for_video()
        self.takes_conversations = bool(processor.chat_template)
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
        self._is_spelled = answer_tokens == "spellings"
        self._speller = lru_cache(maxsize=256)(self._speller_after)
        if self._is_spelled:
            self.identity["spellings"] = spellings.VERSION

    def _has_place_for_video(self) -> bool:
        """A fine-tune may have been saved with a processor or a template for images alone."""
        token = getattr(self._processor, "video_token", None)
        has_processor = getattr(self._processor, "video_processor", None) is not None
        try:
            return bool(token and has_processor and str(token) in self.text([VideoIndex(0), "?"]))
        except TemplateError:
            return False

    def text(self, layout: Layout, scoring: bool = False) -> str:
        return self.template.text(layout, scoring)

    def continuation(self, option: str, begun: str = "") -> str:
        """The exact text that is scored for an option."""
        join = self.template.join
        if begun:
            lead = " " if begun[-1].isalnum() or begun[-1] in ":,.;" else ""
        else:
            lead = " " if self._authors_tokens else join.lead
        return lead + option + (join.closing if self._authors_tokens else "")

    def search(self, options: Sequence[str], continuations: Sequence[list[int]], layout: Layout = ()) -> Search:
        """For the options' scores, given the tokens of each as it is written."""
        begun = split_off_begun(layout)[1]
        written = [
            Text(self.continuation(option, begun), tuple(tokens))
            for option, tokens in zip(options, continuations, strict=True)
        ]
        return Search(options, written, self._speller(begun[-_ENDING:]) if self._is_spelled else None)

    def _speller_after(self, begun: str) -> Speller:
        """How an answer is tokenised rests only on how the prompt ends."""
        asked = self.text([Speaker.USER, "?", Speaker.ASSISTANT, begun] if begun else ["?"], scoring=True)
        return Speller(partial(self.ids_after, asked, self.ids(asked)))

    def stop_ids(self, configured: int | list[int] | None) -> list[int]:
        """The tokens that end a reply: those of the generation config, the tokenizer's and the family's."""
        listed = configured if isinstance(configured, list) else [configured]
        stops = {*listed, self.tokenizer.eos_token_id, *map(self._controls.get, self._family.stop_tokens)}
        return sorted(token for token in stops if token is not None)

    def check_is_text(self, layout: Layout) -> None:
        """The assistant's turns may hold the tokens that the model writes itself, such as InternVL's <box>."""
        for speaker, content in turns(layout):
            controls = self._structural_controls if speaker is Speaker.ASSISTANT else self._controls
            texts = [part for each in content if isinstance(each, str) for part in users_parts(each)]
            if found := next((control for text in texts for control in controls if control in text), None):
                raise RequestError(f"the text contains {found}, which this model reads as a control token; remove it")

    @cached_property
    def _structural_controls(self) -> list[str]:
        """Those that bound a turn, or stand for an image."""
        written = self.text([Speaker.USER, 0, *_TWO_TURNS[1:]])
        return [
            control
            for control, token in self._controls.items()
            if (control in written or token in self._media_ids)
            and not (OPENS_THOUGHT.match(control + "thought") or CLOSES_THOUGHT.match(control))
        ]

    @cached_property
    def _media_ids(self) -> set[int]:
        ids = {
            getattr(holder, f"{kind}_token_id", None)
            for holder in (self._processor, self.tokenizer)
            for kind in ("image", "video")
        }
        return {
            token for token in (*ids, *(getattr(self._processor, "image_token_ids", None) or ())) if token is not None
        }

    def rows(self, images: Sequence[Visual], asks: Sequence[tuple[Layout, Sequence[str]]]) -> list[Row]:
        """Encode (prompt, options) pairs on the same images; a pair without options is for generating.

        The images are processed once, for the first prompt, wherever the next ones can be spliced in behind them.
        """
        rows: list[Row] = []
        opening: Layout = ()
        splice: _Splice | None = None
        for given, options in asks:
            layout = _with_videos(given, images)
            messages, begun = split_off_begun(layout)
            text, leading = self.text(layout, bool(options)), up_to_last_image(self.template.arranged(messages))
            bare = self.ids(text)
            continuations = [self._continuation_ids(text, bare, self.continuation(option, begun)) for option in options]
            if not images:
                rows = rows or [Row([])]
                rows[-1].questions.append(Question(bare, continuations))
            elif (
                splice and leading == opening and (prompt := splice(text, bare))
            ):  # tokens do not say which image is where
                rows[-1].questions.append(Question(prompt, continuations))
            else:
                in_order = [images[part] for part in layout if isinstance(part, int)]
                rows.append(row := self._process(in_order, text, continuations))
                find_head = self._head_of_video if isinstance(in_order[-1], Clip) else self._head_of_images
                opening, (row.head, splice) = leading, find_head(text, bare, row.questions[0].prompt)
            if Speaker.ASSISTANT in messages and not self._family.images_lead:
                vision_from = cache(partial(self._vision_from, images, rows[-1].questions[0].prompt))
                rows[-1].later_turn = LaterTurn(vision_from, self._unsettled_tokens)
        return rows

    def _vision_from(
        self, images: Sequence[Visual], prompt: list[int], image: int, start: int
    ) -> dict[str, Any] | None:
        """The inputs for a prompt's images from one on, whose tokens come after `start`.

        None if they are processed otherwise without the earlier ones: OneVision tiles an image that comes alone.
        """
        rest = images[image:]
        row = self._process(rest, self.text(_with_videos([*range(len(rest)), "?"], rest)), [])
        own, wanted = (
            [token for token in tokens if token in self._media_ids]
            for tokens in (row.questions[0].prompt, prompt[start:])
        )
        return row.vision if own == wanted else None

    @cached_property
    def _unsettled_tokens(self) -> int:
        """Those at a prompt's end that the template writes otherwise once another turn follows."""
        first, second = (self.ids(self.text(layout)) for layout in (["?"], _TWO_TURNS))
        return len(first) - len(shared_start([first, second]))

    def _process(self, shown: Sequence[Visual], text: str, continuations: list[list[int]]) -> Row:
        clips = [each for each in shown if isinstance(each, Clip)]
        if clips and len(shown) > 1 and self._family.video == "alone":
            raise RequestError(f"{self._family.name} takes a video only with no other video or image beside it")
        options = video_options(clips) if clips else {}
        if images := [each for each in shown if not isinstance(each, Clip)]:
            options["images"] = [images] if len(images) > 1 else images  # OneVision tiles a flat list's, one by one
            if self._family.sizing == "qwen":
                options["images_kwargs"] = {"do_resize": False}  # or it is resized twice
        inputs = dict(self._processor(text=[text], return_tensors="pt", **self.tokenizer_options(text), **options))
        prompt = inputs.pop("input_ids")[0].tolist()
        inputs.pop("attention_mask", None)
        inputs.pop("labels", None)
        per_token = {name: inputs.pop(name) for name in PER_TOKEN_INPUTS if name in inputs}
        frame = received_frame(clips[-1], inputs, self._processor) if clips else None
        return Row([Question(prompt, continuations)], inputs, per_token, len(shown), video_frame=frame)

    def _head_of_images(self, text: str, bare: list[int], expanded: list[int]) -> tuple[int, _Splice | None]:
        """The number of tokens up to the end of the last image, and how to set another prompt behind them."""
        if not self._family.packs or self._processor.image_token_id not in bare:
            return 0, None
        end = len(bare) - bare[::-1].index(self._processor.image_token_id)
        if not (tail := bare[end:]) or expanded[-len(tail) :] != tail:
            return 0, None
        head = expanded[: -len(tail)]
        return len(head), lambda _, other: head + other[end:] if other[:end] == bare[:end] else None

    def _head_of_video(self, text: str, bare: list[int], expanded: list[int]) -> tuple[int, _Splice | None]:
        """Likewise. A processor may write text after the last frame, which is tokenised together with the prompt's."""
        last = max(place for place, token in enumerate(expanded) if token in self._media_ids)
        opening = "".join(text.rpartition(str(self._processor.video_token))[:2])
        closing = self.text_of(expanded[last:]).removesuffix(text.removeprefix(opening))

        def splice(other: str, _: list[int]) -> list[int] | None:
            rest = self.tokenizer(closing + other.removeprefix(opening), add_special_tokens=False, **_WHOLE)
            return expanded[:last] + rest["input_ids"] if other.startswith(opening) else None

        return last + 1, splice if splice(text, bare) == expanded else None

    def _continuation_ids(self, text: str, prompt_ids: list[int], continuation: str) -> list[int]:
        # In context is best: on its own, SentencePiece would add a space. But a token may span the join.
        if (ids := self.ids_after(text, prompt_ids, continuation)) is None:
            ids = self.tokenizer(continuation, add_special_tokens=False, **_WHOLE)["input_ids"]
        if not ids:
            raise RequestError(f"the option {continuation!r} has no tokens")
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

    def reply(self, request: Generate, prompt: list[int], tokens: list[int]) -> tuple[str, bool]:
        """Its text, and whether a stop string ended it.

        Special tokens stay, since InternVL's <box> is one, and so does the open thought.
        """
        begun = split_off_begun(request.conversation)[1]
        text = self.text_after(prompt, tokens) if begun else self.text_of(tokens)
        stopped = request.before_stop(text)
        return ("" if begun else self.template.open_thought) + (
            text if stopped is None else stopped
        ), stopped is not None

    def has_stopped(self, request: Generate, prompt: list[int], tokens: list[int]) -> bool:
        """Whether the last token completes a stop string. A token has at least one byte."""
        longest = max(len(stop.encode()) for stop in request.stop)
        return self.reply(request, prompt, tokens[-longest - 1 :])[1]

    def text_after(self, before: list[int], tokens: Sequence[int]) -> str:
        """They are decoded after the last token before them, since a space may belong to either."""
        return self.text_of([*before[-1:], *tokens]).removeprefix(self.text_of(before[-1:]))

    def text_of(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)
