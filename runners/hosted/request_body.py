"""The body of a chat completion: its messages, their images' size, and which parameters the service takes."""

import io
import logging
import math
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from PIL import Image

from seerdb.core.errors import InputError, RequestError
from seerdb.core.markup import CLOSES_THOUGHT, Content, Speaker, split_off_begun, turns
from seerdb.core.requests import Frame, Generate, Request, View, layout_of_frames
from seerdb.evidence.draw import draw, encoded
from seerdb.evidence.video import clip
from seerdb.runners.hosted.completion import NO_SCORES
from seerdb.runners.hosted.endpoint import data_url
from seerdb.runners.hosted.model import OPENROUTER, HostedSettings, Service
from seerdb.runners.hosted.retries import NoProvider, Rejected
from seerdb.runners.local.families import size_within

log = logging.getLogger("seerdb")

# Qwen2.5-VL's side of a token, and its checkpoints' limits in pixels.
_QWEN_TOKEN = 28
_QWEN_LEAST, _QWEN_MOST = 4 * _QWEN_TOKEN**2, 16384 * _QWEN_TOKEN**2
_LARGEST_PNG = 1280 * _QWEN_TOKEN**2  # pixels. Far beyond, a photograph as PNG is more than services take
_JPEG_QUALITY = 90
_TOP_LOGPROBS, _FEWER_LOGPROBS = 20, 5  # the most that any service gives, and that some models do
_MOST_STOPS = 4  # that OpenAI takes
_SEEDS = 2**31  # some services take only a signed 32-bit seed
_SAMPLING = ("top_p", "top_k", "repetition_penalty", "presence_penalty")
_REFUSES = re.compile(
    r"unsupported|not support|unknown|unrecogni[sz]ed|deprecated|not (permitted|allowed)|invalid|mandatory|may only|must be",
    re.I,
)
_TOO_MANY_TOKENS = re.compile(
    r"max_\w*tokens.{0,80}(too large|>|exceed|must be|less than)|context (length|window)", re.I
)

Size = tuple[int, int]


def chat_messages(request: Request, urls: list[str]) -> list[dict[str, Any]]:
    """`urls` has one for each image shown. Not every service takes parts in other messages than the user's."""
    spoken, begun = split_off_begun(layout_of_frames(request))
    messages: list[dict[str, Any]] = []
    for speaker, content in turns(spoken):
        if speaker is Speaker.USER:
            messages.append({"role": speaker.value, "content": _parts(content, urls)})
        elif speaker is Speaker.SYSTEM:
            messages.append({"role": speaker.value, "content": content[0]})
        else:
            messages.append({"role": speaker.value, "content": _without_thought(str(content[0]))})
    return [*messages, {"role": Speaker.ASSISTANT.value, "content": begun}] if begun else messages


def _parts(content: Content, urls: list[str]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    for part in content:
        if isinstance(part, int):
            parts.append({"type": "image_url", "image_url": {"url": urls[part]}})
        elif part.strip() or len(content) == 1:  # some services refuse a blank part, as between two images
            parts.append({"type": "text", "text": part})
    return parts


def _without_thought(reply: str) -> str:
    """As the chat templates of models that think write an earlier turn."""
    *thoughts, answer = CLOSES_THOUGHT.split(reply)
    return answer.lstrip() if thoughts else answer


class SentImage(NamedTuple):
    """An image as the model is sent it. Its size must be known, so that boxes can be mapped back."""

    url: str
    frame: Frame | None  # None where the model is taken to see the view as it is


def sent_images(view: View, max_pixels: int | None, is_qwen: bool) -> list[SentImage]:
    """An image, or a video's frames. Those go as JPEG, since so many PNGs are more than services take."""
    if not view.frames:
        return [_sent_image(view, max_pixels, is_qwen)]
    frames = clip(view).frames
    size = _size_to_send(frames[0].size, max_pixels, is_qwen)
    return [SentImage(_resized(frame, size, "jpeg", quality=_JPEG_QUALITY), Frame.whole(*size)) for frame in frames]


def _sent_image(view: View, max_pixels: int | None, is_qwen: bool) -> SentImage:
    if not max_pixels and not is_qwen:
        return SentImage(_as_its_own_file(view), None)
    size = (view.width, view.height) if view.width and view.height else draw(view).size
    wanted = _size_to_send(size, max_pixels, is_qwen)
    leave_to_server = is_qwen and math.prod(wanted) > _LARGEST_PNG and wanted == _as_qwen_resizes(size, _QWEN_MOST)
    if wanted == size or leave_to_server:
        return SentImage(_as_its_own_file(view), Frame.whole(*wanted))
    return SentImage(_resized(draw(view), wanted, "png", compress_level=3), Frame.whole(*wanted))


def _size_to_send(size: Size, max_pixels: int | None, is_qwen: bool) -> Size:
    """Qwen2.5-VL writes pixels of its resized input, so it gets the size that its server would give the image."""
    if not is_qwen:
        return size_within(size, max_pixels or math.prod(size))
    # Twice, since a low limit can round the image down to less than the server's least.
    return _as_qwen_resizes(_as_qwen_resizes(size, max_pixels or _QWEN_MOST), _QWEN_MOST)


def _resized(image: Image.Image, size: Size, kind: str, **options: int) -> str:
    file = io.BytesIO()
    image.resize(size, Image.Resampling.BICUBIC).save(file, kind, **options)
    return data_url(file.getvalue(), f"image/{kind}")


def check_seen_whole(frame: Frame, prompt_tokens: float | None) -> None:
    """A server with a lower limit than Qwen's own shrinks the image, which shows only in its count of tokens."""
    if prompt_tokens and prompt_tokens < frame.width * frame.height / _QWEN_TOKEN**2:
        raise RequestError(
            f"the server shrank the image, so boxes in its pixels cannot be placed; set max_pixels={_LARGEST_PNG} "
            "or less in a new run"
        )


def _as_its_own_file(view: View) -> str:
    data, media_type, _ = encoded(view)
    return data_url(data, media_type)


def _as_qwen_resizes(size: Size, most: int) -> Size:
    """qwen-vl-utils would do this too, but it imports PyTorch, which a hosted model does not need."""
    tokens = [round(side / _QWEN_TOKEN) for side in size]
    area = math.prod(tokens) * _QWEN_TOKEN**2
    if area > most:
        tokens = [math.floor(side / math.sqrt(math.prod(size) / most) / _QWEN_TOKEN) for side in size]
    elif area < _QWEN_LEAST:
        tokens = [math.ceil(side * math.sqrt(_QWEN_LEAST / math.prod(size)) / _QWEN_TOKEN) for side in size]
    return max(1, tokens[0]) * _QWEN_TOKEN, max(1, tokens[1]) * _QWEN_TOKEN


@dataclass(frozen=True)
class _Form:
    """What seerdb chose, and so may change."""

    limit: str
    top_logprobs: int = _TOP_LOGPROBS
    why_no_temperature: str | None = None
    takes_default_limit: bool = True  # if not, the service's own is lower, and serves in its place
    is_seeded: bool = False  # though no seed was given
    gives_openings: bool = True
    takes_stop: bool = True  # if not, the reply is cut here


class Parameters:
    """Those of a request. What a service refuses is changed or left out, unless the user asked for it."""

    def __init__(self, slug: str, settings: HostedSettings, service: Service, thinks: bool) -> None:
        self._slug, self._settings, self._service = slug, settings, service
        # A server would also stop within reasoning that it then withholds.
        self._form = _Form(service.limit, is_seeded=thinks and settings.decoding == "model", takes_stop=not thinks)
        self._accepted: set[str] = set()  # once a parameter is, a complaint that names it is about one request only
        self._lock = threading.Lock()
        for name in service.ignores:
            if getattr(settings, name) is not None:
                raise InputError(
                    f"By its documentation, the service at {settings.base_url} ignores {name}. Leave it out."
                )

    @property
    def lost_temperature(self) -> bool:
        return bool(self._form.why_no_temperature)

    @property
    def is_sampled(self) -> bool:
        return bool(self._settings.temperature or self._settings.decoding == "model" or self.lost_temperature)

    def negotiate(self, request: Request, limit: int, send: Callable[[dict[str, Any]], Any]) -> Any:
        """What `send` returns for the first parameters that the service takes. Later requests start from those."""
        first = form = self._form
        while True:
            parameters = self._parameters(request, limit, form)
            try:
                reply = send(parameters)
                break
            except Rejected as rejection:
                form = self._adjusted(form, rejection, parameters, _has_default_limit(request))
        with self._lock:
            self._accepted |= parameters.keys()
            if form.why_no_temperature and not self._form.why_no_temperature:
                log.warning(
                    f"'{self._slug}' refuses temperature 0 ({form.why_no_temperature}), so none is sent: its replies are "
                    "sampled at its own temperature, and are not greedy. --set decoding=model says so in a run's settings."
                )
            if form != first:
                self._form = form
        return reply

    def _parameters(self, request: Request, limit: int, form: _Form) -> dict[str, Any]:
        settings, given = self._settings, self._given(request)
        own: dict[str, Any] = {form.limit: limit} if form.takes_default_limit or not _has_default_limit(request) else {}
        if not isinstance(request, Generate):
            own |= {"logprobs": True, "top_logprobs": form.top_logprobs}
        elif request.wants_opening and form.gives_openings:
            own["logprobs"] = True
        if isinstance(request, Generate) and 0 < len(request.stop) <= _MOST_STOPS and form.takes_stop:
            own["stop"] = list(request.stop)
        if split_off_begun(request.conversation)[1]:
            own |= self._service.continuing or {}
        if settings.decoding == "greedy" and not form.why_no_temperature:
            own["temperature"] = settings.temperature
        if form.is_seeded and isinstance(request, Generate):
            own["seed"] = request.seed(0) % _SEEDS
        needed = given.keys() - ({"thinking"} if settings.thinking == "off" else set())  # replies show that one
        if self._service is OPENROUTER and (needed or "logprobs" in own):
            own["provider"] = {"require_parameters": True}  # or it may route to a provider that ignores them
        for part in given.values():
            own = _merged(own, part)
        if settings.chat_template_kwargs:
            own = _merged(own, {"chat_template_kwargs": settings.chat_template_kwargs})
        return _merged(own, settings.extra_body or {})

    def _given(self, request: Request) -> dict[str, dict[str, Any]]:
        """The parameters that each of the user's settings of sampling and thinking stands for."""
        settings = self._settings
        given: dict[str, dict[str, Any]] = {}
        if settings.temperature:
            given["temperature"] = {"temperature": settings.temperature}
        if isinstance(request, Generate):  # these could distort scores
            given |= {name: {name: value} for name in _SAMPLING if (value := getattr(settings, name)) is not None}
            if settings.sampling_seed is not None:
                given["sampling_seed"] = {"seed": request.seed(settings.sampling_seed) % _SEEDS}
        if settings.thinking:
            given["thinking"] = self._service.thinking(settings.thinking == "on")
        if effort := settings.reasoning_effort:
            is_nested = self._service is OPENROUTER
            given["reasoning_effort"] = {"reasoning": {"effort": effort}} if is_nested else {"reasoning_effort": effort}
        return given

    def _adjusted(self, form: _Form, rejection: Rejected, sent: dict[str, Any], has_default_limit: bool) -> _Form:
        """The form to try next. What the user asked for is never left out."""
        at_fault = self._parameters_at_fault(rejection, sent)
        if has_default_limit and form.takes_default_limit and _TOO_MANY_TOKENS.search(str(rejection)):
            return replace(form, takes_default_limit=False)
        if "max_tokens" in at_fault and "max_completion_tokens" in str(rejection):
            return replace(form, limit="max_completion_tokens")
        if "temperature" in at_fault and not self._settings.temperature:
            return replace(form, why_no_temperature=str(rejection))
        if "stop" in at_fault and form.takes_stop:
            return replace(form, takes_stop=False)
        if "seed" in at_fault and form.is_seeded:
            return replace(form, is_seeded=False)
        if at_fault == ["top_logprobs"] and form.top_logprobs > _FEWER_LOGPROBS:
            return replace(form, top_logprobs=_FEWER_LOGPROBS)
        is_optional = "logprobs" in sent.keys() - self._accepted and "top_logprobs" not in sent
        if is_optional and ("logprobs" in at_fault or not at_fault):  # not every server names what it lacks
            return replace(form, gives_openings=False)
        if "logprobs" in at_fault or "top_logprobs" in at_fault:
            raise InputError(
                f"The service refuses to give log-probabilities for '{self._slug}' ({rejection}), and this run scores "
                f"options by them. {NO_SCORES}"
            )
        if settings := self._settings_behind(at_fault):
            raise InputError(
                f"The service refuses the setting {' or '.join(settings)} for '{self._slug}' ({rejection}). "
                "Change it or leave it out."
            )
        raise rejection

    def _parameters_at_fault(self, rejection: Rejected, sent: dict[str, Any]) -> list[str]:
        untried = [name for name in sent if name not in self._accepted]
        if isinstance(rejection, NoProvider):
            return [name for name in untried if name != "provider"]
        if rejection.parameter:
            return [name for name in untried if name == rejection.parameter.partition(".")[0]]
        said = str(rejection)
        return [name for name in untried if _REFUSES.search(said) and re.search(rf"\b{re.escape(name)}\b", said, re.I)]

    def _settings_behind(self, parameters: list[str]) -> list[str]:
        settings = self._settings
        sources = self._given(Generate("", None, "", 1)) | {"extra_body": settings.extra_body or {}}
        if settings.chat_template_kwargs:
            sources["chat_template_kwargs"] = {"chat_template_kwargs": settings.chat_template_kwargs}
        return [name for name, part in sources.items() if part.keys() & set(parameters)]


def _has_default_limit(request: Request) -> bool:
    return isinstance(request, Generate) and request.has_default_limit


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = [name for name in over if isinstance(base.get(name), dict) and isinstance(over[name], dict)]
    return {**base, **over, **{name: _merged(base[name], over[name]) for name in both}}
