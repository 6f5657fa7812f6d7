"""Asking SGLang, through its own /generate."""

import json
from typing import Any

from seerdb.core.errors import RequestError
from seerdb.core.requests import GREEDY, Sampling
from seerdb.runners.served.server import NOTHING, Option, Prompt, ReplyOptions, Server


class Sglang(Server):
    _adapter: str | None = None

    def next_logprobs(self, prompt: Prompt, begun: Option, tokens: list[int]) -> dict[int, float]:
        meta = self._ask(prompt, begun, _explicit(GREEDY, 0), return_logprob=True, token_ids_logprob=tokens)
        return {token: logprob for logprob, token, _ in meta["meta_info"]["output_token_ids_logprobs"][0]}

    def logprobs(self, prompt: Prompt, option: Option) -> list[float]:
        # All before the start comes from the prefix cache, and the token at the start has no log-probability.
        start = len(prompt.tokens) - 1
        answer = self._ask(prompt, option, _explicit(GREEDY, 0), return_logprob=True, logprob_start_len=start)
        scored = answer["meta_info"]["input_token_logprobs"][1:]
        # It reports the vocabulary's last token as 0.
        tokens = [token or ours for (_, token, _), ours in zip(scored, option.tokens, strict=False)]
        if tokens != option.tokens or len(scored) != len(tokens):
            raise RequestError(f"the server scored other tokens than those of the option {option.text!r}")
        return [logprob for logprob, _, _ in scored]

    def reply(self, prompt: Prompt, options: ReplyOptions) -> tuple[list[int], bool]:
        params = {**_explicit(options.sampling, options.max_tokens), **options.stops()}
        answer = self._ask(prompt, NOTHING, params)
        meta, tokens = answer["meta_info"], answer["output_ids"]
        # Some 0.5 releases put the prompt's last tokens first.
        return tokens[max(len(tokens) - meta["completion_tokens"], 0) :], self._has_ended(meta["finish_reason"]["type"])

    def _ask(self, prompt: Prompt, option: Option, params: dict[str, Any], **more: Any) -> Any:
        images, bare, ours = prompt.images_in_order, prompt.bare + option.tokens, prompt.tokens + option.tokens
        # With images, some of its processors take only text. Without, text would get a second start token.
        given = {"text": prompt.text + option.text} if images and option.joins_cleanly else {"input_ids": bare}
        body = {"image_data": images or None, "sampling_params": params, "lora_path": self._adapter}
        answer = self._post("/generate", {**given, **body, **more, "return_prompt_token_ids": True})
        self._has_ended(answer["meta_info"]["finish_reason"]["type"])
        # LLaVA's tokens are reported before its placeholders are expanded, and older releases report only the count.
        if (theirs := answer.get("prompt_token_ids")) not in (None, bare):
            self._verify(theirs, ours)
        if (count := answer["meta_info"]["prompt_tokens"]) != len(ours):
            raise self._mismatch(count, len(ours))
        return answer

    def _identify(self, card: dict[str, Any]) -> str:
        """/generate takes no model's name, and a whole model's card gives its alias as its root."""
        self._adapter = card["id"] if card.get("parent") else None
        return card["root"] if self._adapter else self._lister.get("/model_info")["model_path"]

    def _how_to_match(self) -> str:
        if options := self._model.family.processor_options:
            return f"Serve a copy of the checkpoint whose image processor's config has {json.dumps(options)}"
        return f"Start it with no --mm-process-config{self._how_to_size()}"


def _explicit(sampling: Sampling, max_tokens: int) -> dict[str, Any]:
    """Whatever is left out, the server fills in from its --preferred-sampling-params."""
    return {
        "max_new_tokens": max_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or -1,
        "repetition_penalty": sampling.repetition_penalty,
        "sampling_seed": sampling.seed,
        "min_p": 0.0,
        "presence_penalty": sampling.presence_penalty,
        "frequency_penalty": 0.0,
    }
