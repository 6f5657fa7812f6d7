"""Reading YAML into a checked shape, with no key given twice and a limit on what its aliases expand to."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from seerdb.core.errors import InputError, first_line, unknown
from seerdb.datasets.collector import MAX_DEPTH, TOO_DEEP
from seerdb.datasets.files.text import read_text

Shape = TypeVar("Shape", bound=BaseModel)
_MOST_CHARACTERS = 1_000_000  # with every alias written out


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str, as_written: Sequence[Sequence[str]]) -> None:
        super().__init__(text)
        self.as_written = as_written

    def construct_document(self, node: yaml.Node) -> Any:
        _expanded(node, {})
        for path in self.as_written:
            for scalar in _scalars_at(node, path):
                if not scalar.tag.endswith(":null"):
                    scalar.tag = "tag:yaml.org,2002:str"
        return super().construct_document(node)


def _scalars_at(node: yaml.Node, path: Sequence[str]) -> Iterator[yaml.Node]:
    """Under these keys, where * is any, through any lists on the way."""
    if isinstance(node, yaml.SequenceNode):
        yield from (found for member in node.value for found in _scalars_at(member, path))
    elif isinstance(node, yaml.MappingNode) and path:
        for key, value in node.value:
            if key.value == "<<":
                yield from _scalars_at(value, path)
            elif path[0] in (key.value, "*"):
                yield from _scalars_at(value, path[1:])
    elif isinstance(node, yaml.ScalarNode) and not path:
        yield node


def _expanded(node: yaml.Node, known: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """Its characters and levels, with aliases written out. They share nodes, so each is measured once."""
    if isinstance(node, yaml.ScalarNode):
        return 2 + len(node.value), 0
    if id(node) not in known:
        known[id(node)] = _MOST_CHARACTERS + 1, 0  # for an alias inside its own anchor
        members = node.value
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            members = [part for pair in members for part in pair]
        parts = [_expanded(member, known) for member in members]
        size, depth = 2 + sum(size for size, _ in parts), 1 + max((depth for _, depth in parts), default=0)
        if size > _MOST_CHARACTERS:
            raise InputError(
                f"line {node.start_mark.line + 1}: with its aliases written out, this passes the limit of "
                f"{_MOST_CHARACTERS:,} characters. Use fewer aliases, or split the file."
            )
        if depth > MAX_DEPTH:
            raise RecursionError
        known[id(node)] = size, depth
    return known[id(node)]


def _check_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key in (key for key, _ in mapping.value if isinstance(key, yaml.ScalarNode)):
        if key.value in seen:  # PyYAML would keep the last and say nothing
            raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is given twice", problem_mark=key.start_mark)
        seen.add(key.value)


def read_yaml(path: Path, as_written: Sequence[Sequence[str]] = ()) -> Any:
    """`as_written` has the paths of keys whose values stay text, so that 1.10 is not 1.1."""
    text = read_text(path)
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"{path} is longer than the limit of {_MOST_CHARACTERS:,} characters. Split it.")
    try:
        return _Loader(text, as_written).get_single_data()
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: not valid YAML: {error.problem}. Correct it.") from None
    except RecursionError:
        raise InputError(f"{path}: {TOO_DEEP}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML: {first_line(error)}. Correct it.") from None


def validated(shape: type[Shape], content: Any, place: str = "") -> Shape:
    try:
        return shape.model_validate(content)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is what helps.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        steps = problem["loc"]
        where = (place + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)).lstrip(".")
        if problem["type"] == "extra_forbidden":
            raise InputError(
                f"{where}: {unknown('key', str(steps[-1]), _shape_at(shape, steps[:-1]).model_fields)}"
            ) from None
        cause = "this key is required" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{where}: {cause}.") from None


def _shape_at(shape: type[BaseModel], steps: tuple[int | str, ...]) -> type[BaseModel]:
    """The model that a path of keys and indexes leads to."""
    for step in steps:
        if isinstance(step, str) and step in shape.model_fields:  # and not a key that the user chose
            shape = next(_models_in(shape.model_fields[step].annotation), shape)
    return shape


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
