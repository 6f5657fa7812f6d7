"""A conversation as methods write it, and as requests hold it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from seerdb.core.errors import InputError, unknown
from seerdb.core.markup import Layout, Speaker, laid_out, turns
from seerdb.core.requests import Request, View, layout_of, shown_images

_ROLES = [speaker.value for speaker in Speaker]


@dataclass(frozen=True, init=False)
class Message:
    """One turn of a conversation.

    Args:
        role: `system`, `user` or `assistant`.
        *parts: Its texts and, for the user, views, in their order. The text after `views.several` places those by `<image 1>`.

    Example:
        [Message("user", views.full(item.picture), "What is on the table?"), Message("assistant", "A cup.")]
    """

    role: str
    parts: tuple[str | View, ...]

    def __init__(self, role: str, *parts: str | View | None) -> None:
        if role not in _ROLES:
            raise unknown("role", str(role), _ROLES)
        given = [part for part in parts if part is not None]
        if strange := [part for part in given if not isinstance(part, str | View)]:
            raise InputError(f"A message holds texts and views, not a {type(strange[0]).__name__}.")
        if not given:
            raise InputError("A message needs a text or a view.")
        if role != Speaker.USER.value and any(isinstance(part, View) for part in given):
            raise InputError(f"Only the user's messages can show a view, and not the {role}'s.")
        object.__setattr__(self, "role", role)
        object.__setattr__(self, "parts", _placed(given))


def _placed(parts: list[str | View]) -> tuple[str | View, ...]:
    """With each view of several taken apart, and texts that follow each other joined."""
    placed: list[str | View] = []
    while parts:
        part, *parts = parts
        if isinstance(part, View) and part.parts:
            text = str(parts.pop(0)) if parts and isinstance(parts[0], str) else ""
            placed += [each if isinstance(each, str) else part.parts[each] for each in laid_out(text, len(part.parts))]
        elif isinstance(part, str) and placed and isinstance(placed[-1], str):
            placed[-1] += part
        else:
            placed.append(part)
    return tuple(placed)


def laid_out_messages(messages: Sequence[Message]) -> tuple[list[View], Layout]:
    """The images of a conversation, and its layout, which has them by their index."""
    _check_order(messages)
    views: list[View] = []
    layout: list[str | int | Speaker] = []
    for message in messages:
        layout.append(Speaker(message.role))
        for part in message.parts:
            if isinstance(part, View):
                layout.append(len(views))
                views.append(part)
            else:
                layout.append(part)
    return views, tuple(layout)


def _check_order(messages: Sequence[Message]) -> None:
    """Some chat templates refuse any other order, and others garble it."""
    if strange := [message for message in messages if not isinstance(message, Message)]:
        raise InputError(f"`history` holds seerdb.Message(ROLE, ...), not a {type(strange[0]).__name__}.")
    roles = [message.role for message in messages]
    spoken = roles[1:] if roles[0] == "system" else roles
    if spoken[0] != "user" or "system" in spoken or any(first == second for first, second in pairwise(spoken)):
        raise InputError(
            f"The conversation's roles are {', '.join(roles)}. After any system message, the user and the assistant "
            "must take turns, the user first; the step's own prompt is the user's last."
        )


def messages_of(request: Request) -> list[Message]:
    views = shown_images(request.view)
    return [
        Message(speaker.value, *(part if isinstance(part, str) else views[part] for part in content))
        for speaker, content in turns(layout_of(request))
    ]
