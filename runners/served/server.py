"""The servers of a served model: checking each against the local runner, and sharing requests among them."""

import logging
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from seerdb.core.errors import InputError, RequestError, SeerdbError, described, first_few
from seerdb.core.hashing import seeded
from seerdb.core.requests import HIGHEST_LOGPROB, Sampling
from seerdb.runners.hosted.endpoint import Endpoint, TryAgain
from seerdb.runners.hosted.model import key_in
from seerdb.runners.served.model import SERVERS, ServedModel
from seerdb.runners.served.prompts import NOTHING, Option, Prompt

# One server: what vLLM and SGLang have in common, and the checks that it computes what the local runner would.

_LISTING_SECONDS = 20.0
_HUB_CACHE = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/")


class ReplyOptions(NamedTuple):
    """How a reply is to be made."""

    max_tokens: int
    sampling: Sampling  # with the request's own seed
    stop_ids: list[int]


class Server(ABC):
    def __init__(self, address: str, model: ServedModel) -> None:
        self.address, self._model = address, model
        self.context: int | None = None  # the most tokens in a prompt and its reply
        self.loaded = ""  # the Hub id or path that it was started with
        key, timeout = key_in(model.key_variable), model.settings.timeout
        self.endpoint, self._lister = (
            Endpoint(address, model=model.served_name, timeout=seconds, key=key, key_variable=model.key_variable)
            for seconds in (timeout, min(timeout, _LISTING_SECONDS))
        )

    @abstractmethod
    def next_logprobs(self, prompt: Prompt, begun: Option, tokens: list[int]) -> dict[int, float]:
        """Of the token after the prompt and what has `begun` its answer. It may leave any out, and add others."""

    @abstractmethod
    def logprobs(self, prompt: Prompt, option: Option) -> list[float]: ...

    @abstractmethod
    def reply(self, prompt: Prompt, options: ReplyOptions) -> tuple[list[int], bool]:
        """The new tokens, and whether the last is one that ends a reply."""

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
        if model.settings.version is None and not is_same_checkpoint(self.loaded, model.checkpoint):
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
    loaded, checkpoint = (
        "/".join(found.groups()) if (found := _HUB_CACHE.search(name)) else name for name in (loaded, checkpoint)
    )
    theirs, ours = PurePosixPath(loaded.lower()), PurePosixPath(checkpoint.lower())
    if theirs.is_absolute() and Path(loaded).is_dir() and Path(checkpoint).is_dir():
        return Path(loaded).samefile(checkpoint)
    # Every training run has a checkpoint-500, and any owner on the Hub may have a model of the same name.
    is_generic = re.fullmatch(r"checkpoint-\d+|(final|best|last|merged|model|output)s?", ours.name)
    are_hub_ids = all(not name.is_absolute() and len(name.parts) == 2 for name in (theirs, ours))
    length = 2 if is_generic or are_hub_ids else 1
    return theirs.parts[-length:] == ours.parts[-length:]


# Several servers of one model: which takes a request, and going on without one that has died.

log = logging.getLogger("seerdb")

_SECONDS_LEFT_ALONE = 30.0  # after which a server that is down is tried again


@dataclass
class _Member:
    server: Server
    fault: str | None = "not checked yet"  # None while it is up
    checked_at: float = float("-inf")
    lock: threading.Lock = field(default_factory=threading.Lock)


class Fleet:
    """A server is checked at the start and after each of its faults, since it may come back with another model."""

    def __init__(self, servers: Sequence[Server], probe: Prompt) -> None:
        self._members, self._probe = [_Member(server) for server in servers], probe
        self._loaded: tuple[str, str] | None = None  # the address and model of the first that passed
        with ThreadPoolExecutor(len(servers)) as pool:
            list(pool.map(self._check, self._members))
        down = [member for member in self._members if member.fault]
        if len(down) == len(servers):
            raise InputError(f"{self._none_answers()} Start it and wait until it is ready, or correct base_url.")
        for member in down:
            self._tell_of(member)

    def ask(self, affinity: str, send: Callable[[Server], None]) -> None:
        """Requests of one affinity go to one server, which has their prefix cached. Only a dead server's move."""
        began = time.monotonic()
        ranked = sorted(self._members, key=lambda member: seeded(affinity, member.server.address))
        for member in ranked:
            if member.fault and not self._is_back(member, began):
                continue
            try:
                return send(member.server)
            except TryAgain as error:
                if self._is_up_since(member, time.monotonic()):
                    raise TryAgain(str(error), error.wait) from None
        stopped = SeerdbError(
            f"{self._none_answers()} Finished work is saved. When it is back, run the command again, with its new "
            "base_url if it has one."
        )
        raise TryAgain("no server answers", if_lasting=stopped)

    def _is_back(self, member: _Member, began: float) -> bool:
        if all(each.fault for each in self._members):
            return self._is_up_since(member, began)
        is_due = began - member.checked_at > _SECONDS_LEFT_ALONE
        return is_due and not member.lock.locked() and self._is_up_since(member, began)

    def _is_up_since(self, member: _Member, moment: float) -> bool:
        """One check serves all the threads that waited for it."""
        with member.lock:
            if member.checked_at < moment:
                was_up = not member.fault
                self._check(member)
                if was_up and member.fault and not all(each.fault for each in self._members):
                    self._tell_of(member)
            return not member.fault

    def _check(self, member: _Member) -> None:
        server = member.server
        member.fault = member.fault or "being checked"  # it gets no request meanwhile, nor after a refusal
        try:
            server.check(self._probe)
            first = self._loaded = self._loaded or (server.address, server.loaded)
            if not is_same_checkpoint(server.loaded, first[1]):
                raise InputError(
                    f"The server at {server.address} serves {server.loaded}, and the one at {first[0]} served "
                    f"{first[1]}. Give only servers of one model."
                )
            member.fault = None
        except TryAgain as error:
            member.fault = str(error)
        member.checked_at = time.monotonic()

    def _none_answers(self) -> str:
        return f"No server answers at {' or '.join(f'{m.server.address} ({m.fault})' for m in self._members)}."

    def _tell_of(self, member: _Member) -> None:
        log.warning(
            f"The server at {member.server.address} does not answer ({member.fault}). The others take its share."
        )
