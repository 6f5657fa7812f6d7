"""Solved samples of another dataset, which are shown before a question as earlier turns."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, Protocol, runtime_checkable

from seerdb.core.errors import InputError
from seerdb.core.hashing import seeded
from seerdb.core.samples import LETTERS, YES_NO, Item
from seerdb.methods.asking import Asking, Wording


class Example(NamedTuple):
    item: Item
    answer: str
    identities: Sequence[str]  # its images' hashes and ids; or with no image, its question


class Shot(NamedTuple):
    item: Item
    asking: Asking
    answer: str

    def reply(self, template: str) -> str:
        """Its answer is the letter where options have one."""
        if not self.asking.options:
            return template.format(answer=self.answer, option=self.answer)
        place = self.asking.options.index(self.answer)
        return template.format(answer=self.asking.continuations()[place], option=self.asking.words[place])


class Examples:
    """`identities` are those of the run's own samples, by position."""

    def __init__(self, dataset: str, pool: Iterable[Example], identities: Sequence[Sequence[str]]) -> None:
        self.dataset, self._identities = dataset, identities
        self.images: set[str] = set()
        self._by_form: dict[str, list[Example]] = defaultdict(list)
        for example in sorted(pool, key=lambda example: example.item.sample_id):
            self._by_form[_form(example.item)].append(example)
            self.images.update(each.sha256 for each in (example.item.picture, *example.item.pictures) if each)

    def drawn_for(self, item: Item, wording: Wording, count: int, seed: int) -> list[Shot]:
        """They depend on the seed and the sample's id alone. A larger count begins with the same ones."""
        if len(shots := list(islice(self._suiting(item, wording, seed), count))) < count:
            raise InputError(
                f"Sample '{item.sample_id}' is {_form(item)}, and '{self.dataset}' has {len(shots):,} such examples that "
                f"share no image with it, where shots={count}. Give fewer shots, or another shots_from."
            )
        return shots

    def _suiting(self, item: Item, wording: Wording, seed: int) -> Iterator[Shot]:
        own, lettered = set(self._identities[item.position]), Asking.of(item, wording).lettered
        for example in _in_seeded_order(self._by_form[_form(item)], seed, item.sample_id):
            if own.isdisjoint(example.identities):
                asking = Asking.of(_lettered_as(example.item, item), wording)
                if asking.lettered == lettered:
                    yield Shot(example.item, asking, example.answer)


def _form(item: Item) -> str:
    on = " on a video" if item.picture and item.picture.n_frames else ""
    if item.options:
        return f"a yes/no question{on}" if item.options == YES_NO else f"a question with options{on}"
    if item.asks_for:
        return "a question for a place"
    return f"a question for a number{on}" if item.numeric else f"an open question{on}"


def _lettered_as(example: Item, item: Item) -> Item:
    """Unless its own text decides that."""
    asking = Asking.of(example, Wording())
    is_fixed = example.own_prompt or len(example.options) > len(LETTERS) or (example.lettered and asking.is_listed())
    return example if is_fixed else replace(example, lettered=item.lettered)


def _in_seeded_order(pool: Sequence[Example], *seed: object) -> Iterator[Example]:
    """Fisher and Yates's shuffle, which goes only as far as it is read."""
    moved: dict[int, int] = {}
    for place in range(len(pool)):
        chosen = place + seeded(*seed, place) % (len(pool) - place)
        yield pool[moved.get(chosen, chosen)]
        moved[chosen] = moved.get(place, place)


@runtime_checkable
class TakesExamples(Protocol):
    def examples_source(self) -> str | None:
        """The dataset that its examples come from, if it shows any."""

    def take_examples(self, examples: Examples) -> None: ...
