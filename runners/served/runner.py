"""The runner for served models. It prepares requests as the local one does, and shares the passes among the servers."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from PIL import Image

from seerdb.core.errors import InputError, RequestError, SeerdbError
from seerdb.core.hashing import seeded
from seerdb.core.requests import (
    OPENING_TOKENS,
    Frame,
    Generate,
    Job,
    Request,
    Result,
    Score,
    is_framed,
    layout_of_frames,
)
from seerdb.runners.hosted.retries import Dispatcher, TryAgain
from seerdb.runners.local.batching import (
    context_of,
    fitted_images,
    in_sharing_order,
    options_of,
    split_off_unaskable,
    too_long,
)
from seerdb.runners.local.families import fit
from seerdb.runners.served.launch import Launched
from seerdb.runners.served.model import ServedModel
from seerdb.runners.served.server import Prompt, ReplyOptions, Server, following, is_same_checkpoint, prompts_of
from seerdb.runners.served.sglang import Sglang
from seerdb.runners.served.vllm import Vllm

log = logging.getLogger("seerdb")

_KINDS: dict[str, type[Server]] = {"vllm": Vllm, "sglang": Sglang}
_PROBE_SIZE = (320, 240)
_SECONDS_LEFT_ALONE = 30.0  # after which a server that is down is tried again


class _Prepared:
    """A job's prompts. The first thread that needs one makes them all, so that the view is drawn and processed once."""

    def __init__(self, model: ServedModel, job: Job) -> None:
        self._model, self._job, self._lock = model, job, threading.Lock()
        self._prompts: dict[str, Prompt] = {}
        self.frame: Frame | None = None

    def prompt(self, request: Request) -> Prompt:
        with self._lock:
            if not self._prompts:
                model, requests = self._model, in_sharing_order(self._job.requests)
                images, self.frame = fitted_images(
                    self._job.view, model.family, model.processor.image_processor, model.settings.max_pixels
                )
                prompts = prompts_of(
                    model.chat, images, [(layout_of_frames(each), options_of(each)) for each in requests]
                )
                self._prompts = {each.key: prompt for each, prompt in zip(requests, prompts, strict=True)}
        return self._prompts[request.key]


class ServedRunner:
    def __init__(self, model: ServedModel) -> None:
        self._model, self._stop_ids = model, model.stop_ids()
        self._context = context_of(model.config)
        gradient = Image.linear_gradient("L").resize(_PROBE_SIZE).convert("RGB")
        image, _ = fit(gradient, model.family, model.processor.image_processor, model.settings.max_pixels)
        [probe] = prompts_of(model.chat, [image], [([0, "Where is the dark side?"], ["at the top"])])
        self._launched = launched = Launched(model, model.installed) if model.installed else None
        try:
            addresses, own_key = (launched.addresses, launched.key) if launched else (model.addresses, None)
            servers = [_KINDS[model.kind](address, model, own_key) for address in addresses]
            self._fleet = _Fleet(servers, probe, launched)
        except BaseException:
            if launched:
                launched.close()
            raise
        in_all = model.settings.model_copy(update={"concurrency": model.settings.concurrency * len(servers)})
        self._dispatcher = Dispatcher(self._attempt, in_all)
        self._prepared: dict[str, _Prepared] = {}
        self._refused: list[Result] = []

    @property
    def capacity(self) -> int:
        return self._dispatcher.capacity

    def submit(self, job: Job) -> None:
        askable, failures = split_off_unaskable(self._model.chat, job.requests)
        self._refused += failures
        sendable = Job(job.view, askable)
        self._prepared |= dict.fromkeys((each.key for each in sendable.requests), _Prepared(self._model, sendable))
        self._dispatcher.submit(sendable)

    def collect(self) -> list[Result]:
        results, self._refused = self._refused or self._dispatcher.collect(), []
        for result in results:
            self._prepared.pop(result.key, None)
        return results

    def close(self) -> None:
        self._dispatcher.close()
        if self._launched:
            self._launched.close()

    def _attempt(self, request: Request, result: Result) -> None:
        prepared, view = self._prepared[request.key], request.view
        prompt = prepared.prompt(request)

        def send(server: Server) -> None:
            length = len(prompt.tokens) + max((len(option.tokens) for option in prompt.options), default=1)
            if length > (context := min(self._context, server.context or self._context)):
                raise RequestError(
                    too_long(request, length, context, "model" if context == self._context else "server")
                )
            if isinstance(request, Generate):
                self._generate(server, request, prompt, result)
            else:
                self._score(server, request, prompt, result)

        self._fleet.ask(view.picture.sha256 + view.recipe if view else request.prompt, send)
        result.frame = prepared.frame if is_framed(request) else None
        result.input_tokens, result.cost = len(prompt.tokens), 0.0  # an unknown cost would stop a run under max_cost

    def _score(self, server: Server, request: Score, prompt: Prompt, result: Result) -> None:
        chat = self._model.chat
        search = chat.search(request.continuations, [option.tokens for option in prompt.options], request.conversation)
        while wanted := search.wanted(stepwise=True):
            next_tokens = defaultdict(list)  # by the tokens before them. Those of one place share a request
            for each in wanted:
                if search.knows(each.tokens[:-1]):
                    next_tokens[each.tokens[:-1]].append(each.tokens[-1])
            for begun, tokens in next_tokens.items():
                so_far = following(chat, prompt, begun)
                # Some servers take only text, which cannot end within a character. Those are scored whole, below.
                found = server.next_logprobs(prompt, so_far, tokens) if so_far.joins_cleanly else {}
                for token in found.keys() & tokens:
                    search.learn((*begun, token), [found[token]])
            for each in wanted:
                if not search.knows(each.tokens):
                    whole = following(chat, prompt, each.text.tokens, each.text.text)
                    search.learn(each.text.tokens, server.logprobs(prompt, whole))
        search.fill_in(result)

    def _generate(self, server: Server, request: Generate, prompt: Prompt, result: Result) -> None:
        limit = min(request.max_tokens, self._context - len(prompt.tokens))
        room = (server.context or self._context) - len(prompt.tokens)
        sampling = request.sampling._replace(seed=request.seed(request.sampling.seed))
        tokens, has_ended = server.reply(prompt, ReplyOptions(min(limit, room), sampling, self._stop_ids, request.stop))
        if not has_ended and len(tokens) < limit:  # stored, it would pass for the model's own failure to finish
            raise RequestError(
                f"the server cut the reply off before its limit of {request.max_tokens:,} tokens; start it with a longer "
                "context (--max-model-len or --context-length) and no limit of its own, or lower max_tokens"
            )
        if request.wants_opening:
            with suppress(RequestError):  # not every way of asking can score every text
                opening = following(self._model.chat, prompt, tokens[:OPENING_TOKENS])
                result.opening = list(zip(map(str, opening.tokens), server.logprobs(prompt, opening), strict=True))
        if has_ended and tokens and (not request.stop or tokens[-1] in self._stop_ids):
            tokens = tokens[:-1]
        result.reply, has_stopped = self._model.chat.reply(request, prompt.bare, tokens)
        result.cut_off, result.output_tokens = not (has_ended or has_stopped), len(tokens)


@dataclass
class _Member:
    server: Server
    fault: str | None = "not checked yet"  # None while it is up
    checked_at: float = float("-inf")
    lock: threading.Lock = field(default_factory=threading.Lock)


class _Fleet:
    """The servers of one model. Each is checked at the start and after its faults, since it may come back with another."""

    def __init__(self, servers: Sequence[Server], probe: Prompt, launched: Launched | None) -> None:
        self._members, self._probe, self._launched = [_Member(server) for server in servers], probe, launched
        self._loaded: tuple[str, str] | None = None  # the address and model of the first that passed
        with ThreadPoolExecutor(len(servers)) as pool:
            list(pool.map(self._check, self._members))
        down = [member for member in self._members if member.fault]
        if len(down) == len(servers):
            if launched:
                raise InputError(f"vLLM failed its first request: {launched.why_all_stopped() or down[0].fault}")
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
        remedy = "When it is back, run the command again, with its new base_url if it has one."
        if self._launched:
            remedy = "To go on, run the command again."
            if cause := self._launched.why_all_stopped():
                raise SeerdbError(f"vLLM has stopped: {cause} Finished work is saved. {remedy}")
        stopped = SeerdbError(f"{self._none_answers()} Finished work is saved. {remedy}")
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
