"""vLLM 0.32 and 0.36, after their entrypoints/openai/chat_completion, entrypoints/scale_out and sampling_params.py."""

from tests.support.stand_ins.engine import JsonServer, image_from, require

_NEUTRAL = {
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}


class Vllm(JsonServer):
    def __init__(
        self,
        engine,
        name=None,
        *,
        scale_out=False,
        version="0.36.0",
        chat_template=None,
        generation_config=None,
        logprobs_mode="raw_logprobs",
        **options,
    ):
        """An older `version` ignores the fields that it does not know, as any does."""
        super().__init__(engine, name, **options)
        self._scale_out, self._is_old, self._gives_logits = scale_out, version < "0.32", "logits" in logprobs_mode
        self._skips_prompts = version >= "0.36"
        self._template = chat_template or engine.processor.chat_template
        self._defaults = engine.model.generation_config.to_diff_dict() | (generation_config or {})
        self._most_tokens = (generation_config or {}).get("max_new_tokens", self.context)
        self.routes = {
            ("GET", "/health"): lambda _: None,
            ("GET", "/version"): lambda _: {"version": version},
            ("GET", "/v1/models"): self._models,
            ("POST", "/v1/chat/completions"): self._chat,
            ("POST", "/inference/v1/generate"): self._tokens,
        }

    def guards(self, path):
        return path.startswith(("/v1", "/inference"))

    def error(self, refusal):
        return {"error": {"message": str(refusal), "type": "BadRequestError", "param": None, "code": refusal.status}}

    def _models(self, _):
        base = {"id": self.name, "root": self.engine.path, "parent": None, "max_model_len": self.context}
        adapters = [
            {"id": name, "root": engine.path, "parent": self.name, "max_model_len": None}
            for name, engine in self.adapters.items()
        ]
        return {"object": "list", "data": [card | {"owned_by": "vllm"} for card in (base, *adapters)]}

    def _engine_for(self, body):
        name = body.get("model") or self.name
        require(name == self.name or name in self.adapters, f"The model `{name}` does not exist.", 404)
        return self.adapters.get(name, self.engine)

    def _chat(self, body):
        engine = self._engine_for(body)
        if self._is_old:
            body = {name: value for name, value in body.items() if name != "logprob_token_ids"}
        require(not body.get("chat_template"), "Chat template is passed with request, but it is not trusted.")
        require(not body.get("mm_processor_kwargs"), "Per-request mm_processor_kwargs are disabled by default.")
        require(body.get("logprobs") or not body.get("logprob_token_ids"), "`logprobs` must be set to true.")
        continues, opens = body.get("continue_final_message", False), body.get("add_generation_prompt", True)
        require(not (continues and opens), "Cannot set both `continue_final_message` and `add_generation_prompt`.")
        parts = [part for message in body["messages"] for part in message["content"]]
        images = [image_from(part["image_url"]["url"]) for part in parts if part["type"] == "image_url"]
        messages = [
            message
            | {"content": [part if part["type"] == "text" else {"type": "image"} for part in message["content"]]}
            for message in body["messages"]
        ]
        text = engine.tokenizer.apply_chat_template(
            messages,
            chat_template=self._template,
            tokenize=False,
            add_generation_prompt=opens,
            continue_final_message=continues,
            **body.get("chat_template_kwargs") or {},
        )
        bare = engine.tokenizer(text, add_special_tokens=body.get("add_special_tokens", False))["input_ids"]
        asked = body.get("max_completion_tokens") or body.get("max_tokens") or self.context - len(bare)
        require(len(bare) + asked <= self.context, f"This model's maximum context length is {self.context} tokens.")
        params = {name: self._defaults.get(name, value) for name, value in _NEUTRAL.items()}
        params |= {name: value for name, value in body.items() if value is not None and name != "prompt_logprob_start"}
        params |= {"max_tokens": min(asked, self._most_tokens), "logprobs": 0 if body.get("logprobs") else None}
        if body.get("logprob_token_ids"):
            params["logprobs"] = len(body["logprob_token_ids"])
        prompt, tokens, reason, candidates, prompt_logprobs = self._run(engine, bare, images, params)

        def entry(token, logprob):
            shown = f"token_id:{token}" if body.get("return_tokens_as_token_ids") else engine.tokenizer.decode([token])
            return {"token": shown, "logprob": logprob}

        listed = list(candidates.items())[: None if body.get("logprob_token_ids") else body.get("top_logprobs", 0)]
        first = candidates and entry(tokens[0], candidates[tokens[0]]) | {"top_logprobs": [entry(*e) for e in listed]}
        content = engine.tokenizer.decode(tokens, skip_special_tokens=body.get("skip_special_tokens", True))
        choice = {
            "message": {"role": "assistant", "content": content.rpartition("</think>")[2]},  # a reasoning parser's
            "logprobs": {"content": [first]} if first else None,
            "finish_reason": reason,
            "token_ids": tokens if body.get("return_token_ids") else None,
        }
        return _response(body, choice, prompt, tokens, prompt_logprobs)

    def _tokens(self, body):
        disabled = "Scale-out endpoints are disabled. Restart vllm serve with --enable-scale-out to enable them."
        require(self._scale_out, disabled, 403)
        require(not self._is_old, "The stand-in does not know how an older release would misread this.", 500)
        engine = self._engine_for(body)
        require(not body.get("mm_processor_kwargs"), "Per-request mm_processor_kwargs are disabled by default.")
        parts = body.get("content_parts") or []
        require(all(part["type"] == "image_url" for part in parts), "Unsupported content_parts type.")
        params = _NEUTRAL | {"max_tokens": self._most_tokens} | body["sampling_params"]
        require((params.get("logprobs") or 0) <= 20, "Requested sample logprobs greater than max allowed: 20")
        can_skip = self._skips_prompts or params.get("prompt_logprob_start") is None
        require(can_skip, "prompt_logprob_start requires prompt_logprob_token_ids.")
        images = [image_from(part["url"]) for part in parts]
        prompt, tokens, reason, candidates, prompt_logprobs = self._run(engine, body["token_ids"], images, params)
        listed = [{"token_id": token, "logprob": logprob} for token, logprob in candidates.items()]
        logprobs = {"content": [listed[0] | {"top_logprobs": listed[: max(params["logprobs"], 1)]}]} if listed else None
        choice = {"logprobs": logprobs, "finish_reason": reason, "token_ids": tokens}
        return _response(body, choice, prompt, tokens, prompt_logprobs)

    def _run(self, engine, bare, images, params):
        _verify(params)
        if images and engine.model.config.model_type == "molmo2" and bare[0] != engine.tokenizer.bos_token_id:
            bare = [engine.tokenizer.bos_token_id, *bare]  # a prompt with no image never meets that processor
        inputs = engine.from_ids(bare, images)
        prompt = inputs["input_ids"][0].tolist()
        require(len(prompt) < self.context, f"The decoder prompt is longer than the maximum of {self.context}.")
        start = params.get("prompt_logprob_start") or 0
        require(not start or start < len(prompt) - 1, "prompt_logprob_start must be less than prompt_len - 1.")
        ends, candidates, prompt_logprobs = engine.ends | set(params.get("stop_token_ids", ())), {}, None
        if params.get("logprobs") is None and params.get("prompt_logprobs") is None:
            tokens = engine.generate(
                inputs,
                min(params["max_tokens"], self.context - len(prompt)),
                ends,
                **{name: params.get(name) for name in ("temperature", "top_p", "top_k", "seed")},
                penalty=params["repetition_penalty"],
                presence=params["presence_penalty"],
                stop=params.get("stop", ()),
            )
        else:
            require(params["max_tokens"] == 1, "The stand-in gives log-probabilities of one new token only.", 501)
            rows = engine.logits(inputs, start)
            rows = rows if self._gives_logits else rows.log_softmax(-1)
            tokens = [rows[-1].argmax().item()]
            if params.get("logprobs") is not None:
                candidates = {token: rows[-1, token].item() for token in tokens + params.get("logprob_token_ids", [])}
            if params.get("prompt_logprobs") is not None:
                scored = zip(rows, prompt[start + 1 :], strict=False)
                prompt_logprobs = [None] * (start + 1) + [{t: {"logprob": row[t].item()}} for row, t in scored]
        has_ended = tokens[-1] in ends or engine.has_stopped(tokens, params.get("stop", ()))
        return prompt, tokens, "stop" if has_ended else "length", candidates, prompt_logprobs


def _verify(params):
    require(params["max_tokens"] >= 1, "max_tokens must be at least 1.")
    require(0 <= params["temperature"] <= 2 and 0 < params["top_p"] <= 1, "temperature or top_p is out of range.")
    require(params["top_k"] >= -1 and params["repetition_penalty"] > 0, "top_k or repetition_penalty is out of range.")
    require(-(2**63) <= params.get("seed", 0) < 2**63, "seed is out of range.")
    unmodelled = [name for name in ("min_p", "frequency_penalty") if params[name]]
    require(not unmodelled, f"The stand-in does not apply {unmodelled}.", 501)
    if wanted := params.get("logprob_token_ids"):
        require(len(wanted) <= 128, "Requested logprob_token_ids of a length greater than max allowed: 128")
        require(params.get("logprobs") in (None, len(wanted)), "logprobs must equal len(logprob_token_ids).")
    if params.get("prompt_logprob_start") is not None:
        require(params.get("prompt_logprobs") is not None, "prompt_logprob_start requires prompt_logprobs.")


def _response(body, choice, prompt, tokens, prompt_logprobs):
    return {
        "choices": [{"index": 0, **choice}],
        "usage": {"prompt_tokens": len(prompt), "completion_tokens": len(tokens)},
        "prompt_logprobs": prompt_logprobs,
        "prompt_token_ids": prompt if body.get("return_token_ids") else None,
    }
