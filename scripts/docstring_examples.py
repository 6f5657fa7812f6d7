"""An extension of mkdocstrings' parser, which shows a docstring's `Example:` as code."""

import re
from typing import Any

import griffe

_EXAMPLE = re.compile(r"^Example:\n((?:    .*\n?|\n)+)", re.MULTILINE)


class ExamplesAsCode(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = _EXAMPLE.sub(_fenced, obj.docstring.value)


def _fenced(example: re.Match[str]) -> str:
    return f"Examples:\n    ```python\n{example[1].rstrip()}\n    ```\n\n"
