"""Views that a user's function draws. A recipe holds its name and its fingerprint, so other code never passes for it."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from PIL import Image

from seerdb.core.errors import USER_CODE_FAULTS, InputError, RequestError, described
from seerdb.core.extensions import load_extension, loadable_reference, place_of
from seerdb.core.fingerprints import fingerprint
from seerdb.evidence.images import opaque_rgb

KIND = "drawn"
Drawing = Callable[..., Image.Image]

_by_fingerprint: dict[str, Drawing] = {}


@cache
def identified(function: Drawing | str) -> tuple[str, str]:
    """Its name and its fingerprint."""
    name = function if isinstance(function, str) else loadable_reference("view", function)
    if not callable(found := load_extension("view", name)):
        raise InputError(f"The view '{name}' is not a function. It must take an image, and return one.")
    _by_fingerprint[code := fingerprint(found)] = found
    return name, code


def look_again() -> None:
    """Before each command: in a notebook, the values that a function refers to change between them."""
    identified.cache_clear()
    _by_fingerprint.clear()


def apply(recipe: Mapping[str, Any], image: Image.Image) -> Image.Image:
    name, code = recipe["function"], recipe["code"]
    try:
        if code not in _by_fingerprint and identified(name)[1] != code:
            raise RequestError(f"the code of view '{name}' has changed since this run was made")
    except InputError as error:
        raise RequestError(str(error)) from None
    try:
        options = {key: _with_tuples(value) for key, value in recipe["options"].items()}
        drawn = _by_fingerprint[code](image, *_with_tuples(recipe["arguments"]), **options)
    except USER_CODE_FAULTS as error:
        raise RequestError(f"view '{name}' failed ({described(error)}{place_of(error)})") from None
    if not isinstance(drawn, Image.Image) or not all(drawn.size):
        what = "an empty image" if isinstance(drawn, Image.Image) else f"{type(drawn).__name__}, not a PIL image"
        raise RequestError(f"view '{name}' returned {what}")
    return opaque_rgb(drawn)


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
