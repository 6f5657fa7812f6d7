"""What vLLM and SGLang have in common: the forms of a prompt, and the checks that a server computes as the local runner.

A new kind of server is a subclass of `Server` in a file of its own, named in `model.SERVERS` and in `runner._KINDS`.
"""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from PIL import Image

from seerdb.core.errors import InputError, RequestError, described, first_few
from seerdb.core.markup import Layout, split_off_begun
from seerdb.core.requests import HIGHEST_LOGPROB, Sampling
from seerdb.runners.hosted.endpoint import Endpoint, data_url
from seerdb.runners.hosted.model import key_in
from seerdb.runners.hosted.retries import TryAgain
from seerdb.runners.local.chat import Chat
from seerdb.runners.served.model import SERVERS, ServedModel

_LISTING_SECONDS = 20.0
_HUB_CACHE = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/")


class Option(NamedTuple):
    """What follows a prompt."""

    text: str
    tokens: list[int]
    joins_cleanly: bool  # whether its text after the prompt's gives these tokens, with none that spans the two


NOTHING = Option("", [], True)


@dataclass
class Prompt:
    """A request in each form that a server may take, with the tokens that the local runner would give its model."""

    layout: Layout  # without a begun answer
    images: Sequence[str]  # data URLs, by their index in the layout
    text: str  # through the chat template, with one placeholder an image
    bare: list[int]  # the tokens of that text
    tokens: list[int]  # what the model must get, with each image's own
    options: list[Option]  # as they are written
    is_past_thought: bool  # whether the template is asked as it is for scores
    goes_on: bool  # whether its text goes on past the template's generation prompt

    @property
    def images_in_order(self) -> list[str]:
        return [self.images[part] for part in self.layout if isinstance(part, int)]


def prompts_of(chat: Chat, images: Sequence[Any], asks: Sequence[tuple[Layout, Sequence[str]]]) -> list[Prompt]:
    """For (prompt, options) pairs on the same images; a pair without options is for generating."""
    questions = [question for row in chat.rows(images, asks) for question in row.questions]
    urls, prompts = [_as_png(image) for image in images], []
    for (layout, options), question in zip(asks, questions, strict=True):
        text = chat.text(layout, bool(options))
        bare, (messages, begun) = chat.ids(text), split_off_begun(layout)
        written = [chat.continuation(option, begun) for option in options]
        scored = [
            Option(continuation, tokens, chat.ids(text + continuation) == bare + tokens)
            for continuation, tokens in zip(written, question.continuations, strict=True)
        ]
        arranged, is_past_thought = (
            chat.template.arranged(messages),
            chat.template.is_past_thought(layout, bool(options)),
        )
        goes_on = bool(begun or chat.template.ending(is_past_thought))
        prompts.append(Prompt(arranged, urls, text, bare, question.prompt, scored, is_past_thought, goes_on))
    return prompts


def _as_png(image: Image.Image) -> str:
    """The server must get these very pixels."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1, icc_profile=None, transparency=None)
    return data_url(buffer.getvalue(), "image/png")


def following(chat: Chat, prompt: Prompt, tokens: Sequence[int], text: str | None = None) -> Option:
    if not tokens:
        return NOTHING
    if text is None:
        text = chat.text_after(prompt.bare, tokens)
    return Option(text, list(tokens), chat.ids_after(prompt.text, prompt.bare, text) == tuple(tokens))


class ReplyOptions(NamedTuple):
    max_tokens: int
    sampling: Sampling  # with the request's own seed
    stop_ids: list[int]
    stop: tuple[str, ...] = ()

    def stops(self) -> dict[str, Any]:
        """Both servers have these names."""
        return {"stop_token_ids": self.stop_ids, **({"stop": list(self.stop)} if self.stop else {})}


class Server(ABC):
    def __init__(self, address: str, model: ServedModel, own_key: str | None = None) -> None:
        """`own_key` is that of a server that seerdb has started."""
        self.address, self._model = address, model
        self.context: int | None = None  # the most tokens in a prompt and its reply
        self.loaded = ""  # the Hub id or path that it was started with
        key, timeout = own_key or key_in(model.key_variable), model.settings.timeout
        self.endpoint, self._lister = (
            Endpoint(
                address,
                model=model.served_name,
                timeout=seconds,
                key=key,
                key_variable=model.key_variable,
                is_direct=bool(own_key),
            )
            for seconds in (timeout, min(timeout, _LISTING_SECONDS))
        )

    @abstractmethod
    def next_logprobs(self, prompt: Prompt, begun: Option, tokens: list[int]) -> dict[int, float]:
        """Of the token after the prompt and what has `begun` its answer. It may leave any out, and add others."""

    @abstractmethod
    def logprobs(self, prompt: Prompt, option: Option) -> list[float]: ...

    @abstractmethod
    def reply(self, prompt: Prompt, options: ReplyOptions) -> tuple[list[int], bool]:
        """The new tokens, and whether the reply ended before its limit."""

    @abstractmethod
    def _identify(self, card: dict[str, Any]) -> str:
        """Learn how to ask this server for the model of this card. Returns what it loaded."""

    @abstractmethod
    def _how_to_match(self) -> str:
        """How to start it so that it makes the same tokens."""

    def check(self, probe: Prompt) -> None:
        """Raises TryAgain if it does not answer, and InputError if it is not fit for the model."""
        kind = self._model.kind
        try:
            self.loaded = self._identify(self._find_card())
            self._check_loaded()
            values = self.next_logprobs(probe, NOTHING, probe.options[0].tokens[:1]).values()
            if max([*values, *self.logprobs(probe, probe.options[0])]) > HIGHEST_LOGPROB:
                raise InputError(
                    f"{self.address} gives logits for log-probabilities. Start it without --logprobs-mode."
                )
        except RequestError as error:
            raise InputError(f"The server at {self.address} fails a test request: {error}.") from None
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"The server at {self.address} does not answer as {kind} does ({described(error)}). "
                "Check base_url, or upgrade the server; for any other kind of server, use openai:NAME."
            ) from None

    def _find_card(self) -> dict[str, Any]:
        name = self._model.served_name
        cards = {card["id"]: card for card in self._lister.get("/v1/models")["data"]}
        if name not in cards:
            raise InputError(
                f"The server at {self.address} serves {first_few(map(repr, cards)) or 'nothing'}, not '{name}'. "
                "Correct the model's name or base_url."
            )
        if (owner := cards[name].get("owned_by")) in SERVERS and owner != self._model.kind:
            raise InputError(f"The server at {self.address} is {owner}. Write the model as {owner}:{name}.")
        self.context = cards.get(cards[name].get("parent"), cards[name]).get("max_model_len")
        return cards[name]

    def _check_loaded(self) -> None:
        """A server can give any model any name, and answers are stored under the checkpoint's."""
        model = self._model
        is_vouched_for = model.installed or model.settings.version is not None
        if not is_vouched_for and not is_same_checkpoint(self.loaded, model.checkpoint):
            raise InputError(
                f"The server at {self.address} serves {self.loaded} as '{model.served_name}', not {model.checkpoint}. "
                "Correct base_url or --set checkpoint. If it is a copy or fine-tune that cannot be read here, "
                "name it with --set version=TEXT."
            )

    def _verify(self, theirs: list[int], ours: list[int]) -> None:
        """Other tokens would give another score, with nothing to show it."""
        if theirs == ours:
            return
        place = next((i for i, (a, b) in enumerate(zip(theirs, ours, strict=False)) if a != b), None)
        if place is None:
            raise self._mismatch(len(theirs), len(ours))
        there, here = (self._model.chat.tokenizer.decode(each[place : place + 3]) for each in (theirs, ours))
        raise self._mismatch(len(theirs), len(ours), f", with {there!r} in place of {here!r}")

    def _mismatch(self, theirs: int, ours: int, detail: str = "") -> RequestError:
        return RequestError(
            f"the server makes other tokens of the prompt than the checkpoint does ({theirs:,} against {ours:,}{detail}). "
            + self._how_to_match()
        )

    def _how_to_size(self) -> str:
        """Qwen's views are sized here, and the server's processor must find nothing to change."""
        if self._model.family.sizing != "qwen":
            return ""
        size = self._model.processor.image_processor.size
        limits = f"{size['shortest_edge']:,} and {size['longest_edge']:,}"
        return f", and keep max_pixels well between the processor's limits, {limits}"

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        answer = self.endpoint.post(path, body)
        if isinstance(answer, dict) and answer.get("error"):
            raise self.endpoint.inner_fault(answer["error"])
        return answer

    @staticmethod
    def _has_ended(finish_reason: str) -> bool:
        if finish_reason not in ("stop", "length"):
            raise TryAgain(f"the server gave the request up ({finish_reason})")
        return finish_reason == "stop"


def is_same_checkpoint(loaded: str, checkpoint: str) -> bool:
    """As far as names can tell. The server may be on a machine where the folder has another path."""
    loaded, checkpoint = _hub_id_or_path(loaded), _hub_id_or_path(checkpoint)
    theirs, ours = PurePosixPath(loaded.lower()), PurePosixPath(checkpoint.lower())
    if theirs.is_absolute() and Path(loaded).is_dir() and Path(checkpoint).is_dir():
        return Path(loaded).samefile(checkpoint)
    # Every training run has a checkpoint-500, and any owner on the Hub may have a model of the same name.
    is_generic = re.fullmatch(r"checkpoint-\d+|(final|best|last|merged|model|output)s?", ours.name)
    are_hub_ids = all(not name.is_absolute() and len(name.parts) == 2 for name in (theirs, ours))
    length = 2 if is_generic or are_hub_ids else 1
    return theirs.parts[-length:] == ours.parts[-length:]


def _hub_id_or_path(name: str) -> str:
    in_cache = _HUB_CACHE.search(name)
    return "/".join(in_cache.groups()) if in_cache else name
