"""The oracle for every fast path: one ordinary forward pass per continuation. It shares no code with seerdb."""

from itertools import count, cycle

import torch
from PIL import Image
from qwen_vl_utils import fetch_image
from transformers import AutoModelForImageTextToText, AutoProcessor

from tests.support.plain_spellings import Spelled


def _content(part):
    return {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}


def _answered(text, answer):
    return text + ("\n</think>\n\n" if text.endswith("<think>\n") else "") + answer


class PlainLoop:
    def __init__(self, name):
        self.model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32).eval()
        self.type = self.model.config.model_type
        self.space = " " if self.type in ("idefics3", "smolvlm", "llava", "llava_next") else ""  # before an answer
        untiled = {"do_image_splitting": False} if self.type in ("idefics3", "smolvlm") else {}
        self.processor = AutoProcessor.from_pretrained(name, **untiled)

    def inputs(self, image, prompt, answer=None):
        """The prompt is a text that follows the image, or with no `image` a list of texts and images in their order.

        A conversation is a list of pairs: a role, and such a list.
        """
        if isinstance(prompt[0], tuple):
            return self._conversation_inputs(prompt, answer)
        parts = [part for part in [image, *([prompt] if isinstance(prompt, str) else prompt)] if part is not None]
        images = [self._sized(part) for part in parts if not isinstance(part, str)]
        start = next((place for place, part in enumerate(parts) if isinstance(part, str)), len(parts))
        if self.type.startswith("llava"):  # its template would move the images in the text to the front
            parts[start:] = ["".join(part if isinstance(part, str) else "<image>" for part in parts[start:])]
        if self.type == "molmo2":  # it takes its images first, and the text names them
            numbers = count(start + 1)
            named = (part if isinstance(part, str) else f"image {next(numbers)}" for part in parts[start:])
            parts = [*images, "".join(named)]
        content = list(map(_content, parts))
        return self._processed(self._asked(content) if answer is None else self.answer_text(content, answer), images)

    def _conversation_inputs(self, conversation, answer):
        """Each image opens its turn."""
        images = [self._sized(part) for _, parts in conversation for part in parts if not isinstance(part, str)]
        if self.type == "molmo2":  # it has no system role, and takes all images first
            numbers = count(1)
            texts = [
                "".join(
                    p if isinstance(p, str) else f"Image {next(numbers)}\n" if len(images) > 1 else "" for p in parts
                )
                for _, parts in conversation
            ]
            if conversation[0][0] == "system":
                texts[:2] = [texts[1].replace(conversation[1][1][-1], f"{texts[0]}\n\n{conversation[1][1][-1]}")]
            conversation = [(role, [text]) for role, text in zip(cycle(["user", "assistant"]), texts)]
            conversation[0][1][:0] = images
        messages = [{"role": role, "content": list(map(_content, parts))} for role, parts in conversation]
        text = self.processor.apply_chat_template(messages, add_generation_prompt=True)
        return self._processed(text if answer is None else _answered(text, answer), images)

    def _processed(self, text, images):
        options = {"images": [images]} if images else {}
        if images and self.type.startswith("qwen"):
            options["do_resize"] = False
        if text.startswith("<bos>"):  # Gemma's template writes it, and Gemma 3's tokenizer would add another
            options["add_special_tokens"] = False
        return self.processor(text=[text], return_tensors="pt", **options)

    def answer_text(self, content, answer):
        return _answered(self._asked(content), answer)

    def _asked(self, content):
        messages = [{"role": "user", "content": content}]
        return self.processor.apply_chat_template(messages, add_generation_prompt=True)

    @property
    def opening(self):
        """The open thought that the generation prompt ends in, if any. `reply` goes on from it."""
        return "<think>\n" if self._asked([{"type": "text", "text": "?"}]).endswith("<think>\n") else ""

    def _sized(self, image):
        settings = self.processor.image_processor
        if self.type.startswith("qwen"):
            limits = {"min_pixels": settings.size["shortest_edge"], "max_pixels": settings.size["longest_edge"]}
            return fetch_image({"image": image, **limits}, image_patch_size=settings.patch_size)
        if self.type == "llava":
            side = max(image.size)
            square = Image.new("RGB", (side, side), tuple(int(255 * mean) for mean in settings.image_mean))
            square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
            return square
        return image

    @torch.inference_mode()
    def logprobs(self, image, prompt, continuation, prompt_length=None):
        start = prompt_length or self.inputs(image, prompt, "")["input_ids"].shape[1]
        inputs = self.inputs(image, prompt, continuation)
        logprobs = self.model(**inputs).logits[0, start - 1 : -1].log_softmax(-1)
        return [logprobs[place, token].item() for place, token in enumerate(inputs["input_ids"][0, start:])]

    def nll(self, image, prompt, continuation):
        values = self.logprobs(image, prompt, continuation)
        return -sum(values) / len(values)

    def nlls(self, image, prompt, options):
        """By the default rule."""
        return Spelled(self, image, prompt, options).nll

    @torch.inference_mode()
    def reply(self, image, prompt, max_tokens, begun=None):
        inputs = self.inputs(image, prompt, begun)
        output = self.model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)
        tokens = output[0, inputs["input_ids"].shape[1] :]
        ended = tokens[-1] in torch.tensor(self.model.generation_config.eos_token_id)
        decode = self.processor.tokenizer.decode
        if begun:
            return decode(output[0, :-1] if ended else output[0]).removeprefix(decode(inputs["input_ids"][0]))
        return decode(tokens[:-1] if ended else tokens)
