"""The tags in which each family of models thinks aloud."""

import re

_NAMES = r"(?:\w+:)?(?:think|thinking|thought|reasoning)>"
OPENS_THOUGHT = re.compile(
    rf"<{_NAMES}|◁think▷|\[THINK\]|<\|channel>thought|<\|begin_of_thought\|>|<\|channel\|>analysis", re.I
)
CLOSES_THOUGHT = re.compile(
    rf"</{_NAMES}|◁/think▷|\[/THINK\]|<channel\|>|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>", re.I
)
