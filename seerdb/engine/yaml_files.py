"""Reading YAML with no key given twice, and no more of it than its aliases may expand to."""

from pathlib import Path
from typing import Any

import yaml

from seerdb.core.errors import InputError, first_line
from seerdb.datasets.encodings import read_text

MOST_CHARACTERS = 1_000_000  # with every alias written out


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        _expanded_size(node, {})
        return super().construct_document(node)


def _expanded_size(node: yaml.Node, sizes: dict[int, int]) -> int:
    """Aliases share nodes, so each is measured once."""
    if id(node) not in sizes:
        sizes[id(node)] = MOST_CHARACTERS + 1  # for an alias inside its own anchor
        if isinstance(node, yaml.ScalarNode):
            size = 2 + len(node.value)
        elif isinstance(node, yaml.MappingNode):
            _check_keys(node)
            size = 2 + sum(_expanded_size(part, sizes) for pair in node.value for part in pair)
        else:
            size = 2 + sum(_expanded_size(member, sizes) for member in node.value)
        if size > MOST_CHARACTERS:
            raise InputError(
                f"line {node.start_mark.line + 1}: with its aliases written out, this passes the limit of "
                f"{MOST_CHARACTERS:,} characters. Use fewer aliases, or split the file."
            )
        sizes[id(node)] = size
    return sizes[id(node)]


def _check_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key in (key for key, _ in mapping.value if isinstance(key, yaml.ScalarNode)):
        if key.value in seen:  # PyYAML would keep the last and say nothing
            raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is given twice", problem_mark=key.start_mark)
        seen.add(key.value)


def read_yaml(path: Path) -> Any:
    text = read_text(path)
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"{path} is longer than the limit of {MOST_CHARACTERS:,} characters. Split it.")
    try:
        return yaml.load(text, _Loader)
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: not valid YAML: {error.problem}. Correct it.") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML: {first_line(error)}. Correct it.") from None
