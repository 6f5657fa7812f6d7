"""SGLang 1.0, after its srt/managers, srt/multimodal/processors and srt/sampling/sampling_params.py."""

from tests.support.stand_ins.engine import JsonServer, image_from, require

_DEFAULTS = {
    "max_new_tokens": 128,
    "stop_token_ids": (),
    "stop": (),
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": -1,
    "min_p": 0.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "repetition_penalty": 1.0,
    "sampling_seed": None,
    "skip_special_tokens": True,
}
# Any other but LLaVA-1.5 goes through its transformers back end, whose processor takes only text.
_WITH_OWN_PROCESSOR = ("qwen", "gemma")


class Sglang(JsonServer):
    def __init__(self, engine, name=None, *, preferred_sampling_params=None, is_old=False, **options):
        """An old release reports no prompt tokens, and puts the last five of them before the new ones."""
        super().__init__(engine, name, **options)
        self._preferred, self._is_old = preferred_sampling_params or {}, is_old
        self.routes = {
            ("GET", "/v1/models"): self._models,
            ("GET", "/model_info"): lambda _: {"model_path": self.engine.path, "served_model_name": self.name},
            ("POST", "/generate"): self._generate,
        }

    def error(self, refusal):
        return {"error": {"message": str(refusal)}}

    def _models(self, _):
        base = {"id": self.name, "root": self.name, "parent": None, "max_model_len": self.context}  # not its path
        adapters = [
            {"id": name, "root": engine.path, "parent": self.name, "max_model_len": None}
            for name, engine in self.adapters.items()
        ]
        return {"object": "list", "data": [card | {"owned_by": "sglang"} for card in (base, *adapters)]}

    def _generate(self, body):
        """It takes no model's name, and so answers for whichever it has."""
        require(body.get("lora_path") in (None, *self.adapters), "Got LoRA adapter that has never been loaded.")
        engine = self.adapters.get(body.get("lora_path"), self.engine)
        params = _verified(self._preferred | body.get("sampling_params", {}))
        inputs, reported = self._tokenized(engine, body)
        prompt, limit = inputs["input_ids"][0].tolist(), params["max_new_tokens"]
        require(len(prompt) <= self.context - 5, f"Input length ({len(prompt)} tokens) exceeds the maximum allowed.")
        require(
            len(prompt) + limit <= self.context, "Requested token count exceeds the model's maximum context length."
        )
        ends, meta = engine.ends | set(params["stop_token_ids"]), {"prompt_tokens": len(prompt)}
        if body.get("return_logprob"):
            require(limit <= 1, "The stand-in gives log-probabilities of one new token only.", 501)
            tokens = self._score(engine, inputs, body, params, meta)[:limit]
        else:
            tokens = limit and engine.generate(
                inputs,
                limit,
                ends,
                **{name: params[name] for name in ("temperature", "top_p", "top_k")},
                penalty=params["repetition_penalty"],
                presence=params["presence_penalty"],
                penalised_from=len(prompt),
                seed=params["sampling_seed"],
                stop=params["stop"],
            )
        tokens = tokens or []
        ended = tokens and (tokens[-1] in ends or engine.has_stopped(tokens, params["stop"]))
        meta["finish_reason"] = (
            {"type": "stop", "matched": tokens[-1]} if ended else {"type": "length", "length": limit}
        )
        text = engine.tokenizer.decode(tokens, skip_special_tokens=params["skip_special_tokens"])
        answer = {"text": text, "output_ids": tokens, "meta_info": meta | {"completion_tokens": len(tokens)}}
        if self._is_old:
            return answer | {"output_ids": prompt[-5:] + tokens}
        return answer | ({"prompt_token_ids": reported} if body.get("return_prompt_token_ids") else {})

    def _tokenized(self, engine, body):
        """The model's inputs, and the prompt's tokens as they are reported."""
        text, ids, model_type = body.get("text"), body.get("input_ids"), engine.model.config.model_type
        require(text or ids, "Either text, input_ids or input_embeds should be provided.")
        images = [image_from(url) for url in body.get("image_data") or []]
        has_own_processor = model_type.startswith(_WITH_OWN_PROCESSOR) or model_type == "llava"
        if ids:
            require(has_own_processor or not images, "Invalid input text. Please provide a string.")
            inputs = engine.from_ids(ids, images)
        else:
            has_start = text.startswith(engine.tokenizer.bos_token or "\0")
            inputs = engine.from_text(text, images, not (images and has_own_processor and has_start))
        if model_type == "llava":  # whose placeholders are expanded later, in the scheduler
            return inputs, ids or engine.tokenizer(text)["input_ids"]
        return inputs, inputs["input_ids"][0].tolist()

    def _score(self, engine, inputs, body, params, meta):
        prompt, start = inputs["input_ids"][0].tolist(), body.get("logprob_start_len", -1)
        require(-1 <= start <= len(prompt), "logprob_start_len is higher than the number of input tokens.")
        start = len(prompt) if start == -1 else start
        logits = engine.logits(inputs, min(start, len(prompt) - 1))
        values = [None, *(row[t].item() for row, t in zip(logits.log_softmax(-1), prompt[start + 1 :], strict=False))]
        shown = [token if token < engine.vocabulary - 1 else 0 for token in prompt[start:]]  # the last id too
        meta["input_token_logprobs"] = [[value, token, None] for value, token in zip(values, shown, strict=False)]
        after = (logits[-1] / (params["temperature"] or 1)).log_softmax(-1)  # a new token's are tempered
        if wanted := body.get("token_ids_logprob"):
            meta["output_token_ids_logprobs"] = [[[after[token].item(), token, None] for token in wanted]]
        return [after.argmax().item()]


def _verified(given):
    require(not given.keys() - _DEFAULTS.keys(), f"Unexpected keyword argument {given.keys() - _DEFAULTS.keys()}")
    params = _DEFAULTS | given
    require(
        params["top_k"] == -1 or params["top_k"] >= 1 or not params["temperature"], "top_k must be -1 or at least 1."
    )
    require(params["temperature"] >= 0 and 0 < params["top_p"] <= 1, "temperature or top_p is out of range.")
    require(0 < params["repetition_penalty"] <= 2, "repetition_penalty must be in (0, 2].")
    require(params["max_new_tokens"] >= 0, "max_new_tokens must be at least 0.")
    require(-(2**63) <= (params["sampling_seed"] or 0) < 2**63, "sampling_seed must be in [-2**63, 2**63 - 1].")
    unmodelled = [name for name in ("min_p", "frequency_penalty") if params[name]]
    require(not unmodelled, f"The stand-in does not apply {unmodelled}.", 501)
    return params
