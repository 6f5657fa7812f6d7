"""A sample's conversations as they are shown: each once, with its speakers and images."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from operator import eq, itemgetter
from typing import Any, NamedTuple

from seerdb.core.requests import View, shown_images
from seerdb.core.samples import Picture
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info
from seerdb.store.runs import get_run


class Shown(NamedTuple):
    number: int  # in its step's view, from 1
    view: View

    def caption(self) -> str:
        recipe = json.loads(self.view.recipe)
        how = " ".join(str(recipe[key]) for key in ("kind", "function", "crop") if recipe.get(key, "full") != "full")
        what = "video" if self.view.frames else "image"
        return f"{what} {self.number}, {how}" if how else f"{what} {self.number}"


class Turn(NamedTuple):
    speaker: str
    parts: tuple[str | Shown, ...]


class Conversation(NamedTuple):
    role: str  # of the step that it ends with
    opening: str  # says which earlier one has its first messages, which it then leaves out
    turns: list[tuple[str, Turn]]  # each after its title, which for a reply names its step


def conversations(steps: Sequence[Mapping[str, Any]], views: Mapping[str, View]) -> list[Conversation]:
    """Those that no other step goes on from."""
    if not any(step["messages"] for step in steps):
        return []
    whole = {step["role"]: _turns(step, shown_images(views.get(step["role"]))) for step in steps}
    replied = {whole[step["role"]]: step["role"] for step in reversed(steps) if step["reply"] is not None}
    beginnings = {turns[:end] for turns in whole.values() for end in range(len(turns))}
    found: list[Conversation] = []
    for role in (step["role"] for step in steps if step["messages"] and whole[step["role"]] not in beginnings):
        turns = whole[role]
        earlier = [(_in_common(turns[:-1], whole[each.role]), each.role) for each in found]
        shared, like = max(earlier, key=itemgetter(0), default=(0, ""))
        titled = []
        for end, turn in enumerate(turns, 1):
            step = replied.get(turns[:end]) and (role if end == len(turns) else replied[turns[:end]])
            titled.append((f"{turn.speaker} ({step})" if step else turn.speaker, turn))
        opening = f"The first {f'{shared} messages are' if shared > 1 else 'message is'} as in {like}."
        found.append(Conversation(role, opening if shared else "", titled[shared:]))
    return found


def _in_common(one: Iterable[Turn], other: Iterable[Turn]) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def _turns(step: Mapping[str, Any], images: Sequence[View]) -> tuple[Turn, ...]:
    """With its reply, which goes on from any begun answer."""
    alone = [{"role": "user", "content": [*({"image": n} for n, _ in enumerate(images, 1)), step["prompt"]]}]
    messages: list[Any] = json.loads(step["messages"]) if step["messages"] else alone
    if step["reply"] is not None:
        begun = messages.pop()["content"] if messages[-1]["role"] == "assistant" else []
        messages.append({"role": "assistant", "content": ["".join([*begun, step["reply"]]).lstrip(" ")]})

    def part(given: Any) -> str | Shown:
        if not isinstance(given, dict):
            return given
        # Only a view on its own is stored with its size, and it must equal itself within a later turn.
        return Shown(given["image"], replace(images[given["image"] - 1], width=None, height=None))

    return tuple(Turn(message["role"], tuple(map(part, message["content"]))) for message in messages)


def as_lines(conversation: Conversation) -> Iterator[str]:
    if conversation.opening:
        yield conversation.opening
    for title, turn in conversation.turns:
        parts = (
            json.dumps(part, ensure_ascii=False)
            if isinstance(part, str)
            else f"[{part.caption()}: {part.view.picture.path or 'no such file'}]"
            for part in turn.parts
        )
        yield f"{title}: {' '.join(parts)}"


def with_further_pictures(
    database: Database, run: str, own: Sequence[Picture], recipes: Iterable[str | None]
) -> tuple[Picture, ...]:
    """A sample's own, and then any others that its steps show: its further files, and its examples' images."""
    named = {image.get("sha256") for recipe in recipes if recipe for image in json.loads(recipe).get("images", ())}
    if not (wanted := sorted(named - {None, *(picture.sha256 for picture in own)})):
        return tuple(own)
    query = """
        SELECT dataset, sha256, min(path) AS path, max(n_frames) FILTER (sha256 = image_sha256) AS n_frames
        FROM _sample_images JOIN _samples USING (dataset_id, position) JOIN _datasets USING (dataset_id)
        WHERE list_contains(?, dataset) AND list_contains(?, sha256) GROUP BY ALL ORDER BY ALL
    """
    with database.open_to_read():
        rows = database.rows(query, [get_run(database, run).datasets, wanted])
        roots = {name: dataset_info(database, name).image_root for name in {row["dataset"] for row in rows}}
    found = {
        row["sha256"]: Picture(str(roots[row["dataset"]] / row["path"]), row["sha256"], 1, 1, n_frames=row["n_frames"])
        for row in rows
    }  # their recipes give their sizes
    return (*own, *(found.get(sha256, Picture("", sha256, 1, 1)) for sha256 in wanted))
