"""The runner for served models. It prepares requests as the local one does, and leaves only the passes to the servers."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from PIL import Image

from seerdb.core.errors import RequestError
from seerdb.core.markup import up_to_last_image
from seerdb.core.requests import OPENING_TOKENS, Frame, Generate, Job, Request, Result, Score, layout_of, shown_images
from seerdb.evidence.draw import draw
from seerdb.runners.hosted.retries import Dispatcher
from seerdb.runners.local.families import fit
from seerdb.runners.served.model import ServedModel
from seerdb.runners.served.prompts import Prompt
from seerdb.runners.served.server import Fleet, ReplyOptions, Server
from seerdb.runners.served.sglang import Sglang
from seerdb.runners.served.vllm import Vllm

_KINDS: dict[str, type[Server]] = {"vllm": Vllm, "sglang": Sglang}
_PROBE_SIZE = (320, 240)


class _Prepared:
    """A job's prompts. The first thread that needs one makes them all, so that the view is drawn and processed once."""

    def __init__(self, model: ServedModel, job: Job) -> None:
        self._model, self._job, self._lock = model, job, threading.Lock()
        self._prompts: dict[str, Prompt] = {}
        self.frame: Frame | None = None

    def prompt(self, request: Request) -> Prompt:
        with self._lock:
            if not self._prompts:
                requests = sorted(self._job.requests, key=lambda each: repr(up_to_last_image(layout_of(each))))
                fitted = [_fitted(self._model, draw(view)) for view in shown_images(self._job.view)]
                asks = [(layout_of(each), _options(each)) for each in requests]
                prompts = self._model.chat.prompts([image for image, _ in fitted], asks)
                self._prompts = {each.key: prompt for each, prompt in zip(requests, prompts, strict=True)}
                self.frame = fitted[0][1] if len(fitted) == 1 else None
        return self._prompts[request.key]


class ServedRunner:
    def __init__(self, model: ServedModel) -> None:
        self._model, self._stop_ids = model, model.stop_ids()
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 1 << 30
        servers = [_KINDS[model.kind](address, model) for address in model.addresses]
        image, _ = _fitted(model, Image.linear_gradient("L").resize(_PROBE_SIZE).convert("RGB"))
        [probe] = model.chat.prompts([image], [([0, "Where is the dark side?"], ["at the top"])])
        self._fleet = Fleet(servers, probe)
        in_all = model.settings.model_copy(update={"concurrency": model.settings.concurrency * len(servers)})
        self._dispatcher = Dispatcher(self._attempt, in_all)
        self._prepared: dict[str, _Prepared] = {}
        self._refused: list[Result] = []

    @property
    def capacity(self) -> int:
        return self._dispatcher.capacity

    def submit(self, job: Job) -> None:
        sendable = Job(job.view, [])
        for request in job.requests:
            try:
                for text in (request.prompt, *_options(request)):
                    self._model.chat.check_is_text(text)
                sendable.requests.append(request)
            except RequestError as error:
                self._refused.append(Result(request.key, str(error)))
        self._prepared |= dict.fromkeys((each.key for each in sendable.requests), _Prepared(self._model, sendable))
        self._dispatcher.submit(sendable)

    def collect(self) -> list[Result]:
        results, self._refused = self._refused or self._dispatcher.collect(), []
        for result in results:
            self._prepared.pop(result.key, None)
        return results

    def close(self) -> None:
        self._dispatcher.close()

    def _attempt(self, request: Request, result: Result) -> None:
        prepared, view = self._prepared[request.key], request.view
        prompt = prepared.prompt(request)

        def send(server: Server) -> None:
            length = len(prompt.tokens) + max((len(option.tokens) for option in prompt.options), default=1)
            if length > (context := min(self._context, server.context or self._context)):
                whose = "model" if context == self._context else "server"
                raise RequestError(
                    f"the prompt takes {length:,} tokens and the {whose}'s context holds {context:,}; "
                    "shorten it, or lower max_pixels"
                )
            if isinstance(request, Generate):
                self._generate(server, request, prompt, result)
                result.frame = prepared.frame
            else:
                self._score(server, request, prompt, result)

        self._fleet.ask(view.picture.sha256 + view.recipe if view else request.prompt, send)
        result.input_tokens, result.cost = len(prompt.tokens), 0.0  # an unknown cost would stop a run under max_cost

    def _score(self, server: Server, request: Score, prompt: Prompt, result: Result) -> None:
        chat = self._model.chat
        search = chat.search(request.continuations, [option.tokens for option in prompt.options])
        while wanted := search.wanted(stepwise=True):
            next_tokens = defaultdict(list)  # by the tokens before them. Those of one place share a request
            for each in (each for each in wanted if search.knows(each.tokens[:-1])):
                next_tokens[each.tokens[:-1]].append(each.tokens[-1])
            for begun, tokens in next_tokens.items():
                so_far = chat.following(prompt, begun)
                # Some servers take only text, which cannot end within a character. Those are scored whole, below.
                found = server.next_logprobs(prompt, so_far, tokens) if so_far.joins_cleanly else {}
                for token in found.keys() & tokens:
                    search.learn((*begun, token), [found[token]])
            for each in wanted:
                if not search.knows(each.tokens):
                    whole = chat.following(prompt, each.text.tokens, each.text.text)
                    search.learn(each.text.tokens, server.logprobs(prompt, whole))
        search.fill_in(result)

    def _generate(self, server: Server, request: Generate, prompt: Prompt, result: Result) -> None:
        limit = min(request.max_tokens, self._context - len(prompt.tokens))
        room = (server.context or self._context) - len(prompt.tokens)
        sampling = request.sampling._replace(seed=request.seed(request.sampling.seed))
        tokens, has_ended = server.reply(prompt, ReplyOptions(min(limit, room), sampling, self._stop_ids))
        if not has_ended and len(tokens) < limit:  # stored, it would pass for the model's own failure to finish
            raise RequestError(
                f"the server cut the reply off before its limit of {request.max_tokens:,} tokens; start it with a longer "
                "context (--max-model-len or --context-length) and no limit of its own, or lower max_tokens"
            )
        if request.wants_opening:
            with suppress(RequestError):  # not every way of asking can score every text
                opening = self._model.chat.following(prompt, tokens[:OPENING_TOKENS])
                result.opening = list(zip(map(str, opening.tokens), server.logprobs(prompt, opening), strict=True))
        tokens = tokens[:-1] if has_ended else tokens
        result.reply, result.cut_off, result.output_tokens = self._model.chat.decode(tokens), not has_ended, len(tokens)


def _fitted(model: ServedModel, image: Image.Image) -> tuple[Image.Image, Frame]:
    return fit(image, model.family, model.processor.image_processor, model.settings.max_pixels)


def _options(request: Request) -> Sequence[str]:
    return request.continuations if isinstance(request, Score) else ()
