"""What both stand-ins have: a model that takes one sequence at a time, and a JSON server."""

import base64
import copy
import hashlib
import io
import json
import threading
from itertools import pairwise

import torch
import transformers as tf
from PIL import Image

_PER_TOKEN = ("input_ids", "token_type_ids", "mm_token_type_ids")
_ONE_AT_A_TIME = threading.Lock()  # torch's random numbers are the whole process's


class Refusal(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def require(condition, message, status=400):
    if not condition:
        raise Refusal(message, status)


def image_from(url):
    require(url.startswith("data:image/"), "The stand-in fetches nothing.")
    return Image.open(io.BytesIO(base64.b64decode(url.partition("base64,")[2]))).convert("RGB")


def remember_images(encoder):
    """Equal pixels are encoded once. Both servers have such a cache."""
    encode, encoded = encoder.forward, {}

    def forward(pixel_values, **more):
        key = hashlib.sha256(pixel_values.numpy().tobytes()).digest()
        if key not in encoded:
            encoded[key] = encode(pixel_values, **more)
        return copy.copy(encoded[key])

    encoder.forward = forward


class PresencePenalty(tf.LogitsProcessor):
    """Taken once from each token that the reply has."""

    def __init__(self, penalty, prompt_length):
        self._penalty, self._start = penalty, prompt_length

    def __call__(self, input_ids, scores):
        return scores - torch.zeros_like(scores).scatter(1, input_ids[:, self._start :], float(self._penalty))


class Engine:
    def __init__(self, path, **processor_options):
        self.path = str(path)
        self.model = tf.AutoModelForImageTextToText.from_pretrained(path, dtype=torch.float32).eval()
        self.processor = tf.AutoProcessor.from_pretrained(path, **processor_options)
        self.tokenizer = self.processor.tokenizer
        if self.model.config.model_type == "idefics3":  # real SmolVLM spends nearly all of a pass there
            remember_images(self.model.model.vision_model)
        text_config = self.model.config.get_text_config()
        self.context, self.vocabulary = text_config.max_position_embeddings, text_config.vocab_size
        ends = self.model.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}

    def from_text(self, text, images, add_special_tokens):
        if not images:
            return self.from_ids(self.tokenizer(text, add_special_tokens=add_special_tokens)["input_ids"], [])
        found = text.count(str(self.processor.image_token))
        require(found == len(images), f"Expected {len(images)} image placeholders in the prompt, but found {found}.")
        inputs = self.processor(
            text=[text], images=[images], add_special_tokens=add_special_tokens, return_tensors="pt"
        )
        return {name: value for name, value in inputs.items() if name not in ("attention_mask", "labels")}

    def from_ids(self, ids, images):
        """Each placeholder gives way to its image's tokens. The others stay as they came."""
        if not images:
            return {"input_ids": torch.tensor([ids])}
        placeholder, gap = str(self.processor.image_token), self.tokenizer.eos_token
        wanted = self.tokenizer.convert_tokens_to_ids(placeholder)
        require(ids.count(wanted) == len(images), f"Expected {len(images)} image placeholders in the prompt.")
        inputs = self.from_text(gap + (placeholder + gap) * len(images), images, False)
        gaps = (inputs["input_ids"][0] == self.tokenizer.eos_token_id).nonzero().flatten().tolist()
        for name in set(_PER_TOKEN) & inputs.keys():
            spans = iter([inputs[name][0, start + 1 : end].tolist() for start, end in pairwise(gaps)])
            pieces = [next(spans) if token == wanted else [token if name == "input_ids" else 0] for token in ids]
            inputs[name] = torch.tensor([[value for piece in pieces for value in piece]])
        return self._with_newlines_merged(inputs) if self.model.config.model_type == "gemma3" else inputs

    def _with_newlines_merged(self, inputs):
        """Gemma 3's image begins and ends with two, which make one token with those beside them."""
        tokens, places = inputs["input_ids"][0], []
        for place in range(len(tokens)):
            places.append(place)
            if (pair := self.tokenizer.decode(tokens[places[-2:]])) in ("\n" * 3, "\n" * 4):
                merged = self.tokenizer.encode(pair, add_special_tokens=False)
                places[-2:] = places[-2:][: len(merged)]
                tokens[places[-len(merged) :]] = torch.tensor(merged)
        return inputs | {name: inputs[name][:, places] for name in _PER_TOKEN if name in inputs}

    def logits(self, inputs, start=0):
        """Row i is for the token after position start + i."""
        with _ONE_AT_A_TIME, torch.inference_mode():
            self.model.base_model.rope_deltas = None
            return self.model(**inputs).logits[0, start:].float()

    def has_stopped(self, tokens, stop):
        return any(text in self.tokenizer.decode(tokens, skip_special_tokens=True) for text in stop)

    def generate(
        self, inputs, limit, ends, *, temperature, top_p, top_k, penalty, presence, seed, penalised_from=0, stop=()
    ):
        """The new tokens, with the one that ended them."""
        start = inputs["input_ids"].shape[1]
        steps = [tf.RepetitionPenaltyLogitsProcessor(float(penalty), prompt_ignore_length=penalised_from or None)]
        steps.append(PresencePenalty(presence, inputs["input_ids"].shape[1]))
        drawn = {"temperature": temperature, "top_p": top_p, "top_k": max(top_k, 0)} if temperature else {}
        with _ONE_AT_A_TIME, torch.inference_mode():
            self.model.base_model.rope_deltas = None
            if seed is None:
                torch.seed()
            else:
                torch.manual_seed(seed)
            tokens = self.model.generate(
                **inputs,
                attention_mask=torch.ones_like(inputs["input_ids"]),
                max_new_tokens=limit,
                stopping_criteria=[lambda ids, _: torch.tensor([self.has_stopped(ids[0, start:], stop)])],
                eos_token_id=sorted(ends),
                do_sample=bool(temperature),
                repetition_penalty=1.0,
                logits_processor=steps,
                **drawn,
            )
        return tokens[0, inputs["input_ids"].shape[1] :].tolist()


class JsonServer:
    """A handler for `serving`. A subclass has `routes`, by method and path, and `error`."""

    def __init__(self, engine, name, key=None, context=None, adapters=None):
        """`adapters` has an engine for each LoRA adapter's name."""
        self.engine, self.name, self.key = engine, name or engine.path, key
        self.context, self.adapters = context or engine.context, adapters or {}
        self.bodies = []  # of each POST, with its path
        self.lives = float("inf")  # how many more it answers. Then it drops every connection.

    def __call__(self, request):
        if self.lives <= 0:
            return
        body = json.loads(request.body) if request.command == "POST" else None
        if body is not None:
            self.lives -= 1
            self.bodies.append((request.path, body))
        route = self.routes.get((request.command, request.path))
        if self.key and self.guards(request.path) and request.headers["Authorization"] != f"Bearer {self.key}":
            status, reply = 401, {"error": "Unauthorized"}
        elif not route:
            status, reply = 404, {"detail": "Not Found"}
        else:
            try:
                status, reply = 200, route(body)
            except Refusal as refusal:
                status, reply = refusal.status, self.error(refusal)
        request.reply(status, json.dumps(reply).encode())

    def guards(self, path):
        return True
