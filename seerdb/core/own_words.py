"""A statement that is asked in its source's words, where its relation's canonical name would reword it."""

import re

from seerdb.core.samples import Item, Sample

_OPENING, _CLOSING = "Is it true that ", " Answer yes or no."


def ask_in_own_words(sample: Sample, statement: str) -> None:
    """`statement` reads "the cat is beneath the table"."""
    sample.question = f"{_OPENING}{statement}?"
    sample.own_prompt = sample.question + _CLOSING


def own_statement(item: Item) -> str | None:
    """What `ask_in_own_words` was given, for a method that sets it in prompts of its own."""
    found = item.own_prompt and re.fullmatch(rf"{_OPENING}(.+)\?{re.escape(_CLOSING)}", item.own_prompt)
    return found[1] if found else None
