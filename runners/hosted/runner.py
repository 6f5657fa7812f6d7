"""Answering requests by chat completions."""

import logging
from dataclasses import replace
from typing import Any

from seerdb.core.errors import InputError, RequestError, first_few
from seerdb.core.markup import CLOSES_THOUGHT, split_off_begun
from seerdb.core.models import THINKING_TOKENS
from seerdb.core.requests import Generate, Request, Result, Score, is_framed, shown_images
from seerdb.runners.hosted.completion import (
    NO_SCORES,
    SPELLED_TOKENS,
    Ask,
    Completion,
    Meter,
    Thinking,
    score_as_written,
    score_spellings,
)
from seerdb.runners.hosted.endpoint import Endpoint, check_served, listed_models
from seerdb.runners.hosted.model import OPENROUTER, OTHER, HostedModel, service_at
from seerdb.runners.hosted.request_body import Parameters, chat_messages, check_seen_whole, sent_images
from seerdb.runners.hosted.retries import Dispatcher, NoSuchModel, Refused, Rejected, TryAgain

log = logging.getLogger("seerdb")

_LONGEST_NAME = 200
_OUT_OF_TOKENS = "the model used all of its tokens before answering; "
_RAISE_LIMIT = "resume with a higher max_tokens, or grounding_max_tokens for boxes"
_RAISE_CAP = "raise max_output_tokens, in a run of a new --name"
_OPENAIS_OUT_OF_TOKENS = "max_tokens or model output limit was reached"  # in a 400


class HostedRunner(Dispatcher):
    def __init__(self, model: HostedModel, key: str) -> None:
        settings = model.settings
        service = OPENROUTER if model.service == "openrouter" else service_at(model.base_url)
        headers = {"HTTP-Referer": settings.http_referer, "X-Title": settings.x_title}
        self._endpoint = Endpoint(
            model.base_url,
            model=model.slug,
            timeout=settings.timeout,
            key=key,
            key_variable=model.key_variable,
            headers={name: value for name, value in headers.items() if value},
        )
        self._model, self._writes_pixels = model, model.info.box_format == "pixels"
        self._may_serve_another = service is OTHER  # until its first reply has been checked
        self._has_warned_of_limit = self._needs_room = False
        self._parameters = Parameters(model.slug, settings, service, model.info.thinks)
        self._thinking = Thinking(model.slug, settings.asks_to_think(), model.info.thinks)
        self._meter = Meter(settings.input_price, settings.output_price)
        # Under a cap nothing waits in line, so that the overshoot is at most the requests already sent.
        super().__init__(self._fill_in, settings, queued=settings.max_cost is None)

    def _fill_in(self, request: Request, result: Result) -> None:
        max_pixels = self._model.settings.max_pixels
        sent = [
            each for view in shown_images(request.view) for each in sent_images(view, max_pixels, self._writes_pixels)
        ]
        result.frame = sent[-1].frame if sent and is_framed(request) else None
        urls = [image.url for image in sent]
        if isinstance(request, Generate):
            self._generate(request, urls, result)
        else:
            self._score(request, urls, result)

    def _generate(self, request: Generate, urls: list[str], result: Result) -> None:
        try:
            completion = self._with_room_to_think(request, urls, result)
        except Refused as refusal:
            result.reply, result.cut_off, result.refusal = "", False, _storable(str(refusal))
            return
        if (stopped := request.before_stop(completion.text)) is not None:
            completion = replace(completion, text=stopped, cut_off=False)
        may_be_empty = request.stop or split_off_begun(request.conversation)[1]
        if not (completion.text.strip() or completion.cut_off or may_be_empty):
            raise TryAgain("the reply is empty")
        if not completion.text.strip() and completion.cut_off:
            completion = self._as_unfinished_thought(completion)
        if self._writes_pixels and result.frame and ("bbox_2d" in request.prompt or "point_2d" in completion.text):
            check_seen_whole(result.frame, completion.prompt_tokens)
        reply = self._thinking.reply_of(completion, self._aside(result))
        result.reply = _storable(reply)
        result.cut_off, result.opening = completion.cut_off, completion.opening if request.wants_opening else None

    def _with_room_to_think(self, request: Generate, urls: list[str], result: Result) -> Completion:
        """Many models reason unasked, and that counts towards the limit. Once one has run out so, a default gives way."""
        cap = result.max_tokens = self._model.settings.max_output_tokens
        may_grow = request.has_default_limit and request.max_tokens < THINKING_TOKENS
        if not (may_grow and self._needs_room):
            completion = self._complete(request, urls, cap or request.max_tokens, result)
            could_use_more = may_grow and completion.cut_off
            if not (could_use_more and self._thinking.spent_on_reasoning(completion, self._aside(result))):
                return completion
            self._needs_room = True
        return self._complete(request, urls, THINKING_TOKENS, result)

    def _as_unfinished_thought(self, completion: Completion) -> Completion:
        """A sampled one is kept. As a failure, each resume would draw it again, until only short thoughts were left."""
        problem = _OUT_OF_TOKENS + (_RAISE_CAP if self._model.settings.max_output_tokens else _RAISE_LIMIT)
        if not self._parameters.is_sampled:
            raise RequestError(problem)
        if not self._has_warned_of_limit:
            self._has_warned_of_limit = True
            log.warning(f"In a reply, {problem}. Until then such replies are stored as cut off, and count as wrong.")
        return replace(completion, text=f"<think>\n{CLOSES_THOUGHT.sub('', completion.reasoning)}")

    def _score(self, request: Score, urls: list[str], result: Result) -> None:
        if self._model.settings.asks_to_think():
            raise self._thinking.refuse_to_score()
        is_spelled = self._model.settings.answer_tokens == "spellings"
        completion = self._complete(request, urls, SPELLED_TOKENS if is_spelled else 1, result)
        self._thinking.check_first_token(completion, self._aside(result))
        if not completion.tokens:
            raise InputError(
                f"The server gives no log-probabilities for '{self._model.slug}', and this run scores options by them. "
                + NO_SCORES
            )
        score = score_spellings if is_spelled else score_as_written
        score(result, request.continuations, completion.tokens)

    def _aside(self, bill: Result) -> Ask:
        return lambda question: self._complete(question, [], question.max_tokens, bill)

    def _complete(self, request: Request, urls: list[str], limit: int, result: Result) -> Completion:
        """`result` gets the tokens and cost."""
        body = {"model": self._model.slug, "messages": chat_messages(request, urls)}
        try:
            reply = self._parameters.negotiate(request, limit, lambda chosen: self._send(body | chosen, result))
        except NoSuchModel as error:
            if self._may_serve_another and (listed := listed_models(self._endpoint)):
                raise InputError(f"{error} It serves {first_few(listed)}.") from None
            raise
        except Rejected as rejection:
            if _OPENAIS_OUT_OF_TOKENS not in str(rejection):
                raise
            if isinstance(request, Score):
                raise self._thinking.refuse_to_score() from None
            return Completion("", "", reasoning_tokens=True, cut_off=True, tokens=[], prompt_tokens=None)
        if self._may_serve_another:
            check_served(self._endpoint, self._model.settings.served_as or self._model.slug, reply.get("model"))
            self._may_serve_another = False
        if who := " at ".join(str(reply[name])[:_LONGEST_NAME] for name in ("model", "provider") if reply.get(name)):
            sampled = ", at its own temperature" if self._parameters.lost_temperature else ""
            result.answered_by = _storable(f"{self._model.slug}: {who}{sampled}")
        return Completion.read(reply["choices"][0], reply.get("usage") or {}, limit)

    def _send(self, body: dict[str, Any], result: Result) -> Any:
        """A reply that has a choice and no error."""
        reply = self._endpoint.post("/chat/completions", body)
        try:
            self._meter.add(reply.get("usage") or {}, result)
            choice = (reply.get("choices") or [{}])[0]
            problem = reply.get("error") or choice.get("error")
            if not problem and choice.get("finish_reason") == "error":
                problem = "the provider failed"
        except (AttributeError, TypeError, KeyError):
            raise TryAgain("the reply is not a chat completion") from None
        if problem:
            raise self._endpoint.inner_fault(problem)
        if not choice:
            raise TryAgain("the reply has no choices")
        return reply


def _storable(text: str) -> str:
    """JSON can hold half of a character, and UTF-8 cannot."""
    return text.encode(errors="replace").decode()
