"""Asking vLLM: in tokens where it was started to take them, else through chat completions."""

import json
from functools import cached_property
from typing import Any

from seerdb.core.errors import InputError, RequestError, SeerdbError
from seerdb.core.markup import Layout, turns
from seerdb.core.requests import GREEDY, Sampling
from seerdb.runners.served.server import NOTHING, Option, Prompt, ReplyOptions, Server
from seerdb.runners.served.vllm_command import TAKES_TOKENS_FROM, minor_release

_TOKENS, _CHAT = "/inference/v1/generate", "/v1/chat/completions"
_SKIPS_PROMPTS_FROM = (0, 36)  # before it, the log-probabilities of a prompt are those of all of it
_MOST_CANDIDATES = 19  # with one to spare, the default of --max-logprobs
_MOST_CHAT_CANDIDATES = 128  # to which that does not apply
_TAKE_TOKENS = "vLLM 0.32 or later with --enable-scale-out"
_SENTINEL = "WHERE THE TEXT BEGINS"


class Vllm(Server):
    _takes_tokens = _skips_prompts = False

    def next_logprobs(self, prompt: Prompt, begun: Option, tokens: list[int]) -> dict[int, float]:
        ends_in_space = begun.text[-1].isspace() if begun.text else prompt.goes_on and prompt.text[-1].isspace()
        if not self._takes_tokens and ((ends_in_space and self._trims) or not begun.joins_cleanly):
            return {}
        most, found = _MOST_CANDIDATES if self._takes_tokens else _MOST_CHAT_CANDIDATES, dict[int, float]()
        for start in range(0, len(tokens), most):
            found |= self._candidates(prompt, begun, tokens[start : start + most])
        return found

    @cached_property
    def _trims(self) -> bool:
        """Whether the chat template drops the white space that an open turn ends in."""
        template = self._model.chat.template
        return template.rendered(["? "]) == template.rendered(["?"])

    def _candidates(self, prompt: Prompt, begun: Option, tokens: list[int]) -> dict[int, float]:
        params = {**_explicit(GREEDY, 1), "logprob_token_ids": tokens}
        if self._takes_tokens:
            # It lists as many as were asked for, and the likeliest token takes one of those places.
            params |= {"logprob_token_ids": [*tokens, tokens[-1]], "logprobs": len(tokens) + 1}
            first = _first_token(self._in_tokens(prompt, begun.tokens, params))
            return {entry["token_id"]: entry["logprob"] for entry in first["top_logprobs"]}
        params |= {"logprobs": True, "return_tokens_as_token_ids": True}
        first = _first_token(self._in_chat(prompt, params, begun))
        return {int(entry["token"].removeprefix("token_id:")): entry["logprob"] for entry in first["top_logprobs"]}

    def logprobs(self, prompt: Prompt, option: Option) -> list[float]:
        start, params = len(prompt.tokens), {**_explicit(GREEDY, 1), "prompt_logprobs": 0}
        if not self._takes_tokens:
            answer = self._in_open_turn(prompt, option, params)
        elif self._skips_prompts:
            from_cache = {"prompt_logprob_start": start - 1, "skip_reading_prefix_cache": False}
            answer = self._in_tokens(prompt, option.tokens, params | from_cache)
        elif self._has_logits(prompt):
            answer = self._in_tokens(prompt, option.tokens, params)
        else:
            steps = [(option._replace(tokens=option.tokens[:n]), token) for n, token in enumerate(option.tokens)]
            return [self._candidates(prompt, begun, [token])[token] for begun, token in steps]
        rows = answer["prompt_logprobs"]
        return [rows[place][str(token)]["logprob"] for place, token in enumerate(option.tokens, start)]

    def _has_logits(self, prompt: Prompt) -> bool:
        """Molmo2's image tokens lie past its vocabulary."""
        return bool(max(prompt.tokens) < self._model.config.get_text_config().vocab_size)

    def reply(self, prompt: Prompt, options: ReplyOptions) -> tuple[list[int], bool]:
        params = {**_explicit(options.sampling, options.max_tokens), **options.stops()}
        answer = self._in_tokens(prompt, [], params) if self._takes_tokens else self._in_chat(prompt, params)
        choice = answer["choices"][0]
        return list(choice["token_ids"]), self._has_ended(choice["finish_reason"])

    def _in_tokens(self, prompt: Prompt, more: list[int], params: dict[str, Any]) -> Any:
        images = [{"type": "image_url", "url": url} for url in prompt.images_in_order]
        body = {"token_ids": prompt.bare + more, "content_parts": images or None, "sampling_params": params}
        answer = self._ask(_TOKENS, body)
        self._verify(answer["prompt_token_ids"], prompt.tokens + more)
        return answer

    def _in_chat(self, prompt: Prompt, params: dict[str, Any], begun: Option = NOTHING) -> Any:
        more = begun.text if begun.text or prompt.goes_on else None
        answer = self._ask(_CHAT, self._conversation(prompt, more) | params)
        self._verify(answer["prompt_token_ids"], prompt.tokens + begun.tokens)
        return answer

    def _in_open_turn(self, prompt: Prompt, option: Option, params: dict[str, Any]) -> Any:
        if not option.joins_cleanly:
            raise RequestError(f"as text, the option {option.text!r} merges with the prompt's end; use {_TAKE_TOKENS}")
        if not self._has_logits(prompt):
            raise RequestError(
                f"chat completions would score the image's tokens, which have no logits; use {_TAKE_TOKENS}"
            )
        # A special token at the end keeps the option's own white space from being trimmed.
        more = option.text + self._model.chat.tokenizer.eos_token
        answer = self._ask(_CHAT, self._conversation(prompt, more) | params)
        self._verify(answer["prompt_token_ids"][:-1], prompt.tokens + option.tokens)
        return answer

    def _conversation(self, prompt: Prompt, more: str | None) -> dict[str, Any]:
        """With `more`, the turn is left open and holds all the rest of the text."""
        chat = self._model.chat
        layout = prompt.layout if more is None else self._as_open_turn(prompt, more)
        return {
            "messages": [
                {"role": speaker.value, "content": [_part(part, prompt) for part in content]}
                for speaker, content in turns(layout)
            ],
            "add_generation_prompt": more is None,
            "continue_final_message": more is not None,
            "add_special_tokens": chat.tokenizer_options(prompt.text)["add_special_tokens"],
            "chat_template_kwargs": chat.template.switches(prompt.is_past_thought),
        }

    def _as_open_turn(self, prompt: Prompt, more: str) -> Layout:
        """Messages whose last, the user's, once templated and left open, makes them the prompt's whole text and `more`.

        An assistant's turn would not do: templates begin it otherwise than the generation prompt.
        """
        before = list(prompt.layout[:-1] if isinstance(prompt.layout[-1], str) else prompt.layout)
        start = self._model.chat.template.rendered([*before, _SENTINEL], prompt.is_past_thought).rindex(_SENTINEL)
        return [*before, prompt.text[start:] + more]

    def _ask(self, path: str, body: dict[str, Any]) -> Any:
        return self._post(path, {"model": self._model.served_name, "return_token_ids": True, **body})

    def _identify(self, card: dict[str, Any]) -> str:
        version, installed = "", self._model.installed
        try:
            version = self._lister.get("/version")["version"]
            release, one_token = minor_release(version), {"token_ids": [0], "sampling_params": {"max_tokens": 1}}
            self._takes_tokens = release >= TAKES_TOKENS_FROM and bool(self._ask(_TOKENS, one_token))
            self._skips_prompts = release >= _SKIPS_PROMPTS_FROM
        except SeerdbError:  # the route is off, or a proxy passes on only /v1
            self._takes_tokens = False
        if installed and version.partition("+")[0] != installed.release:  # under which its answers would be stored
            raise InputError(
                f"{installed.command} started vLLM {version}, and not the {installed.release} that is installed beside it. "
                "Put the folder of the vllm that you mean first on the PATH, and run the command again."
            )
        return card["root"]

    def _how_to_match(self) -> str:
        options = self._model.family.processor_options
        images = f"--mm-processor-kwargs '{json.dumps(options)}'" if options else "no --mm-processor-kwargs"
        template = "" if self._takes_tokens else f". If it is the template that differs, use {_TAKE_TOKENS}"
        return f"Start it with {images}{self._how_to_size()}{template}"


def _part(part: str | int, prompt: Prompt) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": prompt.images[part]}}


def _explicit(sampling: Sampling, max_tokens: int) -> dict[str, Any]:
    """Whatever is left out, the server fills in from the checkpoint's generation config."""
    neutral = {"min_p": 0.0, "frequency_penalty": 0.0}
    return {**sampling._asdict(), **neutral, "max_tokens": max_tokens}


def _first_token(answer: Any) -> Any:
    return answer["choices"][0]["logprobs"]["content"][0]
