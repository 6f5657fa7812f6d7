"""The default scoring rule as the manual states it, by plain forward passes. It shares no code with seerdb."""

import math
from itertools import product

import torch

LEAD_INS = ["Answer:", "**Answer:**", "**Answer:", "<answer>"]
LEAD_INS += [f"The {what} is{colon}" for what in ("answer", "correct answer", "correct option") for colon in ("", ":")]
LEAD_INS += [text + "\n" * n for text in ("", *LEAD_INS) for n in (1, 2) if text.endswith((":", ":**")) or not text]
LEAD_INS = [text for text in LEAD_INS if not text.startswith("**Answer:\n")]
LEAST = 0.01


class Spelled:
    """`probability` has each option's, `texts` its spellings, and `nll` its score."""

    def __init__(self, plain, image, prompt, options):
        self._plain, self._inputs, self._logprobs = plain, plain.inputs(image, prompt, ""), {}
        self._asked = plain.answer_text([{"type": "text", "text": "?"}], "")
        own = [{self._tokens(plain.space + option, must=True): plain.space + option} for option in options]
        lengths = [len(*spellings) for spellings in own]
        likely = {"": ()} | {s + text: self._tokens(s + text) for text in LEAD_INS for s in ("", " ")}
        likely = {text: tokens for text, tokens in likely.items() if tokens is not None and self._is_likely(tokens)}
        for lead_in, start in likely.items():
            for symbol, texts in self._forms(options, lead_in):
                tokens = list(map(self._tokens, texts))
                if not all(each and each[: len(start)] == start for each in tokens):
                    continue
                if not lead_in and not symbol:
                    lengths = [min(length, len(each)) for length, each in zip(lengths, tokens, strict=True)]
                firsts = {each[: len(start) + 1] for each in tokens}
                if firsts == set(tokens) or sum(map(self._probability, firsts)) >= LEAST:
                    for spellings, each, text in zip(own, tokens, texts, strict=True):
                        spellings.setdefault(each, text)
        every = [*likely.values(), *(each for spellings in own for each in spellings)]
        self.texts = [set(spellings.values()) for spellings in own]
        self.probability = [sum(self._alone(each, every) for each in spellings) for spellings in own]
        self.nll = [-math.log(p) / length for p, length in zip(self.probability, lengths, strict=True)]

    def _forms(self, options, lead_in):
        if all(len(option) == 1 and option.isupper() for option in options):
            symbols, cases = ["", "(", "**", "**(", "`"], [options]
        else:
            symbols = ["", "**"]
            cases = [options, *zip(*((o.lower(), o[0].upper() + o[1:], o.upper()) for o in options), strict=True)]
        spaces = ["", " "]
        if lead_in:
            spaces = [""] if lead_in[-1] in ">\n" else [" "]
        for space, symbol, texts in product(spaces, symbols, cases):
            yield symbol, [lead_in + space + symbol + text for text in texts]

    def _tokens(self, text, must=False):
        encode = self._plain.processor.tokenizer.encode
        before, after = encode(self._asked), encode(self._asked + text)
        if after[: len(before)] == before:
            return tuple(after[len(before) :])
        return tuple(encode(text, add_special_tokens=False)) if must else None

    def _is_likely(self, tokens):
        return self._probability(tokens[:1]) >= LEAST and self._probability(tokens) >= LEAST

    def _alone(self, tokens, every):
        onward = {other[: len(tokens) + 1] for other in every if other != tokens and other[: len(tokens)] == tokens}
        return self._probability(tokens) - sum(map(self._probability, onward))

    @torch.inference_mode()
    def _probability(self, tokens):
        if tokens and tokens[:-1] not in self._logprobs:
            inputs, more = dict(self._inputs), torch.tensor([tokens])
            inputs.pop("labels", None)
            for name, fill in (("attention_mask", 1), ("mm_token_type_ids", 0), ("token_type_ids", 0)):
                if name in inputs:
                    inputs[name] = torch.cat([inputs[name], torch.full_like(more, fill)], 1)
            inputs["input_ids"] = torch.cat([inputs["input_ids"], more], 1)
            rows = self._plain.model(**inputs).logits[0, -len(tokens) - 1 :].double().log_softmax(-1)
            self._logprobs |= {tokens[:place]: row for place, row in enumerate(rows)}
        return math.exp(sum(self._logprobs[tokens[:place]][token].item() for place, token in enumerate(tokens)))
