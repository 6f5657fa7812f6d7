"""A digest of a user's function or class: its code, and the user's own functions and values that it refers to."""

import ast
import copyreg
import dis
import hashlib
import inspect
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from seerdb.core.hashing import canonical_json, digest, file_sha256


def fingerprint(thing: Any) -> str:
    """Comments, layout and the rest of its file play no part. Nor do the files that it reads, which cannot be seen."""
    package = sys.modules.get(str(getattr(thing, "__module__", "")).partition(".")[0])
    if inspect.isroutine(thing) or inspect.isclass(thing):
        file = getattr(package, "__file__", None)
        if file and _is_installed(file):
            return digest([_name(thing), _installed_code(file)])
    return digest(_Walk().described(thing))


def compiled(code: CodeType) -> list[Any]:
    constants = [
        compiled(c) if inspect.iscode(c) else sorted(map(repr, c)) if isinstance(c, frozenset) else repr(c)
        for c in code.co_consts
    ]
    return [code.co_code.hex(), code.co_names, constants]


class _Walk:
    def __init__(self) -> None:
        self._open: set[int] = set()
        self._known: dict[int, tuple[Any, str]] = {}  # with the value, so that no other takes its id

    def described(self, value: Any) -> Any:
        if type(value) in (str, int, float, bool, type(None)):
            return repr(value)
        if id(value) in self._open:
            return "itself"
        if id(value) not in self._known:
            self._open.add(id(value))
            self._known[id(value)] = (value, digest([_name(type(value)), self._parts(value)]))
            self._open.remove(id(value))
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Any:
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, dict):
            return [[self.described(key), self.described(inner)] for key, inner in value.items()]
        if isinstance(value, list | tuple):
            return list(map(self.described, value))
        if isinstance(value, set | frozenset):
            return sorted(canonical_json(_Walk().described(member)) for member in value)
        if isinstance(value, FunctionType) and not is_library(value.__globals__.get("__name__")):
            return self._function(value)
        if inspect.isclass(value):
            return _name(value) if is_library(value.__module__) else self._class(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, property):
            return self.described(value.fget)
        if inspect.ismethod(value):
            return self.described((value.__func__, value.__self__))
        for wrapped in ("__wrapped__", "func"):  # a decorated function, a class method or a cached property
            if inspect.isroutine(value) and hasattr(value, wrapped):
                return self.described(getattr(value, wrapped))
        return _name(value) if inspect.isroutine(value) else [self.described(type(value)), self._state(value)]

    def _function(self, function: FunctionType) -> Any:
        codes = list(_nested(function.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        modules = [value for value in used.values() if isinstance(value, ModuleType)]
        for module in modules:  # which grows, as in helpers.filters.blur
            members = {} if is_library(module.__name__) else {n: vars(module)[n] for n in names if n in vars(module)}
            used |= {f"{module.__name__}.{name}": member for name, member in members.items()}
            modules += [m for m in members.values() if isinstance(m, ModuleType) and m not in modules]
        enclosed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                enclosed.append(cell.cell_contents)
        values = self.described([used, enclosed, function.__defaults__, function.__kwdefaults__])
        return [_text(function.__code__), values, [found for code in codes for found in _imported_files(code)]]

    def _class(self, kind: type) -> Any:
        members = {
            name: member
            for name, member in vars(kind).items()
            if inspect.isfunction(member) or not name.startswith(("__", "_abc_"))
        }
        return self.described([kind.__bases__, members])

    def _state(self, value: Any) -> Any:
        with suppress(Exception):
            if (array := value.__array__()).dtype.kind != "O":
                return self.described([str(array.dtype), array.shape, array.tobytes()])
        with suppress(Exception):  # what cannot be pickled is known by its type alone
            reduce: Any = copyreg.dispatch_table.get(type(value))
            parts = reduce(value) if reduce else value.__reduce_ex__(2)
            return self.described([list(part) if isinstance(part, Iterator) else part for part in parts])
        return None


def _text(code: CodeType) -> Any:
    """The source, which holds across Python versions, unless its file has been edited since it was loaded."""
    with suppress(OSError, TypeError, SyntaxError):
        if code.co_name != "<lambda>" and code in _codes_of("".join(inspect.findsource(code)[0])):
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
    return compiled(code)


@lru_cache(maxsize=16)
def _codes_of(source: str) -> list[CodeType]:
    return list(_nested(compile(source, "", "exec", dont_inherit=True)))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _imported_files(code: CodeType) -> Iterator[str]:
    """Of the user's modules that are imported inside a function."""
    for name in (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"):
        with suppress(ImportError, ValueError, OSError):
            top = find_spec(name.partition(".")[0])
            is_own = top and top.name != "seerdb" and not (top.origin and _is_installed(top.origin))
            if is_own and (spec := find_spec(name)) and spec.origin:
                yield file_sha256(Path(spec.origin))


def _name(thing: Any) -> str:
    return f"{getattr(thing, '__module__', '')}:{getattr(thing, '__qualname__', '')}"


def is_library(module: str | None) -> bool:
    """Whether it is seerdb's, Python's or an installed package's, and so not being worked on."""
    top = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return top == "seerdb" or (_is_installed(file) if file else top in sys.stdlib_module_names)


@cache
def _is_installed(file: str) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return "site-packages" in Path(file).parts or any(map(Path(file).is_relative_to, folders))


@cache
def _installed_code(file: str) -> list[str]:
    """A whole installed package, since one can be installed again under the same version."""
    path = Path(file)
    return sorted(map(file_sha256, path.parent.rglob("*.py") if path.stem == "__init__" else [path]))
