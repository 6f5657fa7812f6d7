"""The tags in prompts and replies: images' places, box tokens and thoughts."""

import re
from collections.abc import Sequence

# Where a prompt's images go: at `<image 1>`, `<image 2>`, or else before its text.
PLACEHOLDER = re.compile(r"<image ([0-9]{1,4})>")

Layout = Sequence[str | int]  # a prompt's texts, and its images by their index from 0

# seerdb's own prompts that hold a model's control tokens. A runner lets these through, and no other text with one.
TAGGED_PAIR = "Give one bounding box for <ref>{subject}</ref> and one for <ref>{object}</ref>, each after its name."
TAGGED_ONE = "Give the bounding box coordinates of the region that this describes: <ref>{name}</ref>"
_PATTERNS = [
    re.compile("(.*?)".join(map(re.escape, re.split(r"\{\w+\}", prompt))), re.DOTALL)
    for prompt in (TAGGED_PAIR, TAGGED_ONE)
]

# The tags in which each family of models thinks aloud.
_NAMES = r"(?:\w+:)?(?:think|thinking|thought|reasoning)>"
OPENS_THOUGHT = re.compile(
    rf"<{_NAMES}|◁think▷|\[THINK\]|<\|channel>thought|<\|begin_of_thought\|>|<\|channel\|>analysis", re.I
)
CLOSES_THOUGHT = re.compile(
    rf"</{_NAMES}|◁/think▷|\[/THINK\]|<channel\|>|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>", re.I
)


def placed_numbers(text: str) -> list[int]:
    return [int(number) for number in PLACEHOLDER.findall(text)]


def laid_out(prompt: str, n_images: int) -> list[str | int]:
    """The texts, and the images by their index from 0. An image is shown once, and named where it is placed again."""
    parts: list[str | int] = []
    for place, piece in enumerate(PLACEHOLDER.split(prompt)):
        is_number = place % 2 == 1
        if is_number and 0 < int(piece) <= n_images and int(piece) - 1 not in parts:
            parts.append(int(piece) - 1)
            continue
        text = f"image {piece}" if is_number else piece
        if parts and isinstance(parts[-1], str):
            parts[-1] += text
        elif text:
            parts.append(text)
    return [*(index for index in range(n_images) if index not in parts), *parts]


def up_to_last_image(layout: Layout) -> tuple[str | int, ...]:
    """Prompts that agree this far can share one encoding of their images."""
    return tuple(layout[: max((place + 1 for place, part in enumerate(layout) if isinstance(part, int)), default=0)])


def users_parts(text: str) -> tuple[str, ...]:
    """The names that were set into one of the tagged prompts, or else the whole text."""
    return next((match.groups() for pattern in _PATTERNS if (match := pattern.fullmatch(text))), (text,))
