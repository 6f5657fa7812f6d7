"""The tags in prompts and replies: images' places, turns, box tokens and thoughts."""

import re
from collections.abc import Sequence
from enum import Enum

# Where a prompt's images go: at `<image 1>`, `<image 2>`, or else before its text.
PLACEHOLDER = re.compile(r"<image ([0-9]{1,4})>")


class Speaker(Enum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"


Content = Sequence[str | int]  # one message's texts, and its images by their index from 0
# Contents, each after its speaker. A single prompt names none. If the assistant's is last, it is a begun answer.
Layout = Sequence[str | int | Speaker]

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


def turns(layout: Layout) -> list[tuple[Speaker, list[str | int]]]:
    found: list[tuple[Speaker, list[str | int]]] = (
        [] if layout and isinstance(layout[0], Speaker) else [(Speaker.USER, [])]
    )
    for part in layout:
        if isinstance(part, Speaker):
            found.append((part, []))
        else:
            found[-1][1].append(part)
    return found


def split_off_begun(layout: Layout) -> tuple[Layout, str]:
    """The messages up to the user's last, and the answer that is begun after it."""
    if len(layout) > 1 and layout[-2] is Speaker.ASSISTANT:
        return layout[:-2], str(layout[-1])
    return layout, ""


def up_to_last_image(layout: Layout) -> tuple[str | int | Speaker, ...]:
    """Prompts that agree this far can share one encoding of their images."""
    return tuple(layout[: max((place + 1 for place, part in enumerate(layout) if isinstance(part, int)), default=0)])


def users_parts(text: str) -> tuple[str, ...]:
    """The names that were set into one of the tagged prompts, or else the whole text."""
    return next((match.groups() for pattern in _PATTERNS if (match := pattern.fullmatch(text))), (text,))
