"""Boxes for the controls that put the marks in the wrong place."""

import random
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain

from seerdb.core.boxes import Box
from seerdb.core.hashing import seeded
from seerdb.core.samples import Picture


def random_boxes(picture: Picture, boxes: tuple[Box, Box], *seed: object) -> tuple[Box, Box]:
    """Boxes of the same sizes, at seeded places within the image."""
    chance = random.Random(seeded(picture.sha256, *seed))
    first, second = (
        Box.from_corner(
            chance.random() * (picture.width - box.width),
            chance.random() * (picture.height - box.height),
            box.width,
            box.height,
        )
        for box in boxes
    )
    return first, second


@dataclass(frozen=True, slots=True)
class _Donor:
    position: int
    names: frozenset[str]
    picture: Picture
    boxes: tuple[Box, Box]


class Donors:
    """A run's valid pairs, from which the wrong-pair control borrows."""

    def __init__(self) -> None:
        self._by_position: dict[int, _Donor] = {}
        self._ordered: dict[str | None, list[_Donor]] = {}  # by image, and under None all of them

    def add(self, position: int, picture: Picture, names: tuple[str, str], boxes: tuple[Box, Box]) -> None:
        self._by_position[position] = _Donor(position, frozenset(names), picture, boxes)

    def seal(self) -> None:
        """Say that all samples have been grounded."""
        ordered = defaultdict[str | None, list[_Donor]](list, {None: []})
        for _, donor in sorted(self._by_position.items()):
            ordered[None].append(donor)
            ordered[donor.picture.sha256].append(donor)
        self._ordered = ordered

    @property
    def sealed(self) -> bool:
        return bool(self._ordered)

    @property
    def distinct(self) -> int:
        return len({(donor.picture.sha256, donor.names) for donor in self._by_position.values()})

    def borrow(self, position: int, picture: Picture, names: tuple[str, str]) -> tuple[Box, Box]:
        """The next sample's boxes for other entities of this image, else the next on another image, scaled to fit."""
        for donors in (self._ordered[picture.sha256], self._ordered[None]):
            start = bisect_right(donors, position, key=lambda donor: donor.position)
            for index in chain(range(start, len(donors)), range(start)):
                donor = donors[index]
                if (donor.picture.sha256, donor.names) != (picture.sha256, frozenset(names)):
                    scale = (picture.width / donor.picture.width, picture.height / donor.picture.height)
                    return donor.boxes[0].scaled(*scale), donor.boxes[1].scaled(*scale)
        raise AssertionError("sealed only with two distinct pairs")
