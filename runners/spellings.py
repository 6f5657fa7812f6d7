"""The ways in which a model may write an option, and the search for those that hold its probability.

A spelling is a lead-in such as "Answer:", then a form: a space or none, any opening symbol, and the option in some case.
Every option is scored in the same ones. Which of them count follows from the model's probabilities alone, and not from
the order in which they are scored, so that every runner gives the same score.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Literal, NamedTuple

from seerdb.core.requests import Result, Spelling

VERSION = 1  # enters the keys of scores: raise it with any change of the rule
_SENTENCES = ("The answer is", "The correct answer is", "The correct option is")
_LABELS = ("Answer:", "**Answer:**", *(f"{each}:" for each in _SENTENCES))
_WITH_BREAKS = (label + breaks for label in ("", *_LABELS) for breaks in ("\n", "\n\n"))
LEAD_INS = (*_LABELS, "**Answer:", *_SENTENCES, "<answer>", *_WITH_BREAKS)
_SYMBOLS, _LETTER_SYMBOLS = ("", "**"), ("", "(", "**", "**(", "`")
_CASES: tuple[Callable[[str], str], ...] = (str, str.lower, lambda text: text[:1].upper() + text[1:], str.upper)
_SPACES = ("", " ")
_WORTH_SCORING = 0.01  # the probability that a lead-in, or the beginning of a form, needs before its rest is scored
_LEAST_REMAINDER = 1e-6  # of a spelling's probability, once longer ones have theirs; below it there is only rounding

AnswerTokens = Literal["spellings", "option", "authors"]
Tokens = tuple[int, ...]


class Text(NamedTuple):
    """What may follow a prompt."""

    text: str
    tokens: Tokens


class Wanted(NamedTuple):
    """The log-probabilities of a text's first tokens."""

    text: Text
    length: int

    @property
    def tokens(self) -> Tokens:
        return self.text.tokens[: self.length]


class _Form(NamedTuple):
    texts: tuple[Text | None, ...]  # of each option; None where that would spell another
    start: int  # the tokens of its lead-in
    has_symbol: bool


def lead_in_texts() -> list[str]:
    return [space + lead_in for lead_in in LEAD_INS for space in _SPACES]


def forms_of(options: Sequence[str], lead_in: str) -> Iterator[tuple[str, list[str | None]]]:
    """For each form: all that precedes an option, and each option's own text, unless that could be another option."""
    are_letters = all(len(option) == 1 and option.isupper() for option in options)
    cases = _CASES[:1] if are_letters else _CASES  # "a" is a word
    owners = defaultdict(set)
    for case, option in product(cases, options):
        owners[case(option)].add(option)
    cased = dict.fromkeys(
        tuple(text if (text := case(option)) == option or owners[text] == {option} else None for option in options)
        for case in cases
    )
    spaces: Sequence[str] = _SPACES
    if lead_in:
        spaces = [""] if lead_in.endswith((">", "\n")) else [" "]
    for space, symbol, texts in product(spaces, _LETTER_SYMBOLS if are_letters else _SYMBOLS, cased):
        yield lead_in + space + symbol, list(texts)


class Speller:
    """Spellings in one model's tokens. `tokenise` gives None for a text whose first token would merge with the prompt's last."""

    def __init__(self, tokenise: Callable[[str], Tokens | None]) -> None:
        self._tokenise = tokenise
        self.lead_ins = list({each.tokens: each for each in map(self._text, lead_in_texts()) if each}.values())
        self.forms = lru_cache(maxsize=4096)(self._forms)

    def _text(self, text: str) -> Text | None:
        return Text(text, tokens) if (tokens := self._tokenise(text)) else None

    def _forms(self, options: tuple[str, ...], lead_in: Text) -> list[_Form]:
        forms, start = [], len(lead_in.tokens)
        for opening, own in forms_of(options, lead_in.text):
            texts = [None if text is None else self._text(opening + text) for text in own]
            spelled = [text for text, wanted in zip(texts, own, strict=True) if wanted is not None]
            if spelled and all(
                text and text.tokens[start:] and text.tokens[:start] == lead_in.tokens for text in spelled
            ):
                forms.append(_Form(tuple(texts), start, bool(opening.removeprefix(lead_in.text).strip())))
        return forms


class Search:
    """The scores of one request. A runner scores what is `wanted` until nothing is, and gives the values to `learn`.

    With no `speller`, the options are scored as they are `written`, and in no other way.
    """

    def __init__(self, options: Sequence[str], written: Sequence[Text], speller: Speller | None) -> None:
        self._options, self._written, self._speller = tuple(options), written, speller
        self._known: dict[Tokens, float] = {}  # the log-probability of each last token

    def learn(self, tokens: Tokens, logprobs: Sequence[float]) -> None:
        """`logprobs` are those of the last of the tokens."""
        for end, logprob in enumerate(logprobs, len(tokens) - len(logprobs) + 1):
            self._known.setdefault(tokens[:end], logprob)

    def knows(self, tokens: Tokens) -> bool:
        return not tokens or tokens in self._known

    def wanted(self, stepwise: bool = False) -> list[Wanted]:
        """`stepwise` follows a lead-in one token at a time, for a runner to which each further token is a request."""
        wanted = [Wanted(text, len(text.tokens)) for text in self._written]
        for lead_in in self._lead_ins():
            known = next(n for n in range(len(lead_in.tokens), -1, -1) if self.knows(lead_in.tokens[:n]))
            if not self._is_worth_scoring([lead_in.tokens[:known]]):
                continue
            if known < len(lead_in.tokens) and (stepwise or not known):
                wanted.append(Wanted(lead_in, known + 1))
                continue
            if known < len(lead_in.tokens) and lead_in.text.endswith("\n"):  # too rare to score its forms on trust
                wanted.append(Wanted(lead_in, len(lead_in.tokens)))
                continue
            for form in self._forms(lead_in):
                length = None if self._counts(form) else form.start + 1
                wanted += [Wanted(text, length or len(text.tokens)) for text in form.texts if text]
        return list({each.tokens: each for each in reversed(wanted) if not self.knows(each.tokens)}.values())[::-1]

    def fill_in(self, result: Result) -> None:
        """Once nothing is wanted."""
        if self._speller:
            fill_in_summed(result, self._spellings(), self._lengths())
        else:
            result.continuations = [text.text for text in self._written]
            result.logprobs = [self._logprobs(text.tokens) for text in self._written]
        result.output_tokens = sum(map(len, result.logprobs or ()))

    def _lead_ins(self) -> list[Text]:
        return [Text("", ()), *self._speller.lead_ins] if self._speller else []

    def _forms(self, lead_in: Text) -> list[_Form]:
        return self._speller.forms(self._options, lead_in) if self._speller else []

    def _logprobs(self, tokens: Tokens) -> list[float]:
        return [self._known[tokens[:end]] for end in range(1, len(tokens) + 1)]

    def _is_worth_scoring(self, beginnings: Sequence[Tokens]) -> bool:
        if not all(map(self.knows, beginnings)):
            return False
        return math.fsum(math.exp(sum(self._logprobs(tokens))) for tokens in set(beginnings)) >= _WORTH_SCORING

    def _counts(self, form: _Form) -> bool:
        """One whose options are a token each costs nothing more."""
        texts = [text for text in form.texts if text]
        is_free = all(len(text.tokens) == form.start + 1 for text in texts)
        return is_free or self._is_worth_scoring([text.tokens[: form.start + 1] for text in texts])

    def _spellings(self) -> list[list[Spelling]]:
        lead_ins = [each for each in self._lead_ins() if self._is_worth_scoring([each.tokens]) and self._forms(each)]
        forms = [form.texts for each in lead_ins for form in self._forms(each) if self._counts(form)]
        owner: dict[Tokens, str] = {}  # two texts may have the same tokens
        own: list[dict[Tokens, str]] = [{} for _ in self._options]
        for texts in (self._written, *forms):
            for option, spelled, text in zip(self._options, own, texts, strict=True):
                if text and (owner.setdefault(text.tokens, option) == option or texts is self._written):
                    spelled.setdefault(text.tokens, text.text)
        every = [*owner, *(each.tokens for each in lead_ins)]
        return [[self._spelling(text, tokens, every) for tokens, text in spelled.items()] for spelled in own]

    def _spelling(self, text: str, tokens: Tokens, every: Sequence[Tokens]) -> Spelling:
        """What goes on into a longer spelling is not this one: "1" does not take the probability of "10"."""
        size, logprobs = len(tokens), self._logprobs(tokens)
        onward = {other[: size + 1] for other in every if len(other) > size and other[:size] == tokens}
        remainder = 1 - math.fsum(math.exp(self._known[each]) for each in onward)
        return Spelling(text, logprobs, sum(logprobs) + math.log(max(remainder, _LEAST_REMAINDER)))

    def _lengths(self) -> list[int]:
        """The fewest tokens that spell each option, so that a word is not halved because one of its spellings is split."""
        plain = [self._written, *(form.texts for form in self._forms(Text("", ())) if not form.has_symbol)]
        return [min(len(text.tokens) for text in texts if text) for texts in zip(*plain, strict=True)]


def fill_in_summed(result: Result, spellings: list[list[Spelling]], lengths: list[int]) -> None:
    likeliest = [max(own, key=lambda spelling: spelling.logprob) for own in spellings]
    result.continuations, result.logprobs = [each.text for each in likeliest], [each.logprobs for each in likeliest]
    result.spellings, result.option_lengths = spellings, lengths
    result.option_logprobs = [_log_sum(best.logprob, own) for best, own in zip(likeliest, spellings, strict=True)]


def _log_sum(highest: float, spellings: Sequence[Spelling]) -> float:
    """Rounding can take a sum of probabilities past 1."""
    return min(highest + math.log(math.fsum(math.exp(each.logprob - highest) for each in spellings)), 0.0)
