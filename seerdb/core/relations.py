"""Canonical relation names, their families and their spellings."""

import re
from collections.abc import Iterable
from functools import lru_cache

from seerdb.core.errors import unknown

FAMILIES: dict[str, tuple[str, ...]] = {
    "left_right": ("left_of", "right_of"),
    "vertical": ("above", "below", "on"),
    "topology": ("inside", "contains"),
    "depth": ("in_front_of", "behind"),
    "proximity": ("near", "far"),
}
FAMILY_OF = {relation: family for family, members in FAMILIES.items() for relation in members}

_OPPOSITES = {"left_of": "right_of", "above": "below", "inside": "contains", "in_front_of": "behind"}
# What holds when subject and object change places. `on` has no such relation.
INVERSE = _OPPOSITES | {second: first for first, second in _OPPOSITES.items()} | {"near": "near", "far": "far"}

_SPELLINGS = {
    "above": ("over", "on top of"),
    "below": ("under", "beneath", "underneath"),
    "inside": ("in", "within", "inside of"),
    "contains": ("contain", "containing"),
    "in_front_of": ("front", "in front", "front of"),
    "near": ("next to", "beside", "close to"),
    "far": ("away from", "far from", "far away from"),
}
_CANONICAL = {relation.replace("_", " "): relation for relation in FAMILY_OF} | {
    spelling: relation for relation, spellings in _SPELLINGS.items() for spelling in spellings
}
_SIDE = re.compile(r"(?:(?:at|to|on) )?(?:the )?(left|right)(?: side)?(?: of)?")
OPPOSITE = INVERSE | {"on": "below", "near": "far", "far": "near"}


@lru_cache(maxsize=1 << 16)
def canonical(text: str, scene_graph: bool = False) -> str | None:
    """The canonical name of a relation as someone spelt it, or None if it belongs to no family."""
    words = " ".join(re.split(r"[\s_-]+", text.lower())).strip()
    if scene_graph and words == "on top of":
        return "on"
    if side := _SIDE.fullmatch(words):
        return f"{side[1]}_of"
    return _CANONICAL.get(words)


def spellings(relation: str) -> tuple[str, ...]:
    """The ways to write a canonical relation."""
    if relation in FAMILIES["left_right"]:
        side = relation.removesuffix("_of")
        return (side, f"{side} of", f"{side} side", *(f"{word} the {side}" for word in ("at", "to", "on")))
    return (relation.replace("_", " "), *_SPELLINGS.get(relation, ()))


def family_of(relations: Iterable[str]) -> str:
    """The family that all these relations share, `mixed` if they span several, or `other`."""
    families = {FAMILY_OF.get(relation, "other") for relation in relations}
    return families.pop() if len(families) == 1 else "mixed"


def parse_families(names: str | Iterable[str]) -> tuple[str, ...]:
    chosen = [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]
    for name in chosen:
        if name not in FAMILIES:
            raise unknown("family", name, FAMILIES)
    return tuple(family for family in FAMILIES if family in chosen)
