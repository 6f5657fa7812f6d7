"""Users' own code: finding it as `module:Name` or by an entry point, naming it when it fails, and fingerprinting it."""

import ast
import copyreg
import dis
import hashlib
import importlib
import inspect
import re
import site
import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from importlib.metadata import EntryPoints, entry_points
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from seerdb.core.errors import USER_CODE_FAULTS, InputError, SeerdbError, described
from seerdb.core.hashing import canonical_json, digest, file_sha256

_REFERENCE = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


def _entry_points(kind: str) -> EntryPoints:
    return entry_points(group="seerdb.policies" if kind == "policy" else f"seerdb.{kind}s")


def installed(kind: str) -> list[str]:
    """The names in the entry-point group of a kind: seerdb.datasets for `dataset`."""
    return sorted(_entry_points(kind).names)


def is_extension(kind: str, name: str) -> bool:
    return bool(_REFERENCE.fullmatch(name)) or ("/" not in name and name in installed(kind))


def look_in(folder: Path) -> None:
    """For users' modules. It comes last, so that a stray file there shadows no library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def load_extension(kind: str, name: str) -> Any:
    try:
        if not _REFERENCE.fullmatch(name):
            return _entry_points(kind)[name].load()
        look_in(Path.cwd())
        module, _, attributes = name.partition(":")
        found: Any = importlib.import_module(module)
        for attribute in attributes.split("."):
            found = getattr(found, attribute)
        return found
    except USER_CODE_FAULTS as error:
        place = place_of(error)
        is_found = place or isinstance(error, SyntaxError)
        advice = "Mend it" if is_found else "Its module must be installed or in the current folder"
        raise InputError(f"The {kind} '{name}' cannot be loaded ({described(error)}{place}). {advice}.") from None


def reference_to(thing: Any) -> str:
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def loadable_reference(kind: str, thing: Any) -> str:
    """The `module:Name` of a class or function, by which a later command finds it again."""
    name = reference_to(thing)
    with suppress(InputError):
        if is_extension(kind, name) and load_extension(kind, name) is thing:
            return name
    raise InputError(
        f"The {kind} '{name}' cannot be found again by its name. "
        "Give a class or function that is defined at the top level of a module or notebook."
    )


def place_of(error: BaseException) -> str:
    """The last line of the user's own that an error passed through, such as ", at mine.py line 3"."""
    own = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_library(frame.f_globals.get("__name__"))
    ]
    return f", at {Path(own[-1][0]).name} line {own[-1][1]}" if own else ""


@contextmanager
def in_users_code(label: str, doing: str) -> Iterator[None]:
    """Turn whatever a plug-in raises into one message that names it."""
    try:
        yield
    except USER_CODE_FAULTS as error:
        raise failure(label, doing, error) from None


def failure(label: str, doing: str, error: BaseException) -> SeerdbError:
    if isinstance(error, SeerdbError):
        return InputError(f"{label}: {error}") if isinstance(error, InputError) and place_of(error) else error
    return InputError(
        f"{label} failed {doing} ({described(error)}{place_of(error)}). Mend it, and run the command again."
    )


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
        if isinstance(value, dict | MappingProxyType):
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
            return value.__name__ if is_library(value.__name__) else self.described(_settings_in(vars(value)))
        if isinstance(value, property):
            return self.described(value.fget)
        if inspect.ismethod(value):
            return self.described((value.__func__, value.__self__))
        for wrapped in ("__wrapped__", "func"):  # a decorated function, a class method or a cached property
            if inspect.isroutine(value) and hasattr(value, wrapped):
                overloads = getattr(value, "registry", None)  # of a singledispatch
                return self.described([getattr(value, wrapped), overloads])
        return _name(value) if inspect.isroutine(value) else [self.described(type(value)), self._state(value)]

    def _function(self, function: FunctionType) -> Any:
        codes = list(_nested(function.__code__))
        texts = {text for code in codes for text in code.co_consts if isinstance(text, str)}
        names = sorted({name for code in codes for name in code.co_names})
        imported = [name for code in codes for name in _imports_in(code)]
        if {"import_module", "__import__"} & set(names):
            imported += sorted(texts)
        if {"getattr", "globals", "vars"} & set(names):
            names += sorted(texts)
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        modules = [value for value in used.values() if isinstance(value, ModuleType)]
        for module in modules:  # which grows, as in helpers.filters.blur
            members = {} if is_library(module.__name__) else {n: vars(module)[n] for n in names if n in vars(module)}
            used |= {f"{module.__name__}.{name}": member for name, member in members.items()}
            modules += [m for m in members.values() if isinstance(m, ModuleType) and m not in modules]
        if "globals" in names:
            used |= _settings_in(function.__globals__)
        enclosed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                enclosed.append(cell.cell_contents)
        values = self.described([used, enclosed, function.__defaults__, function.__kwdefaults__, vars(function)])
        return [_text(function.__code__), values, [_own_package(name or function.__module__) for name in imported]]

    def _class(self, kind: type) -> Any:
        members = {
            name: member
            for name, member in vars(kind).items()
            if inspect.isfunction(member) or not name.startswith(("__", "_abc_"))
        }
        fields = getattr(kind, "model_fields", {})  # pydantic takes defaults out of its classes
        defaults = {name: (field.default, field.default_factory) for name, field in fields.items()}
        return self.described([kind.__bases__, members, defaults])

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


def _imports_in(code: CodeType) -> Iterator[str]:
    """The modules' names, with an empty one for a relative import."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield "" if level.argval else step.argval


def _settings_in(members: dict[str, Any]) -> dict[str, Any]:
    """A module's plain values, any of which may be read under a name that is computed."""
    return {
        name: value
        for name, value in members.items()
        if not name.startswith("_") and isinstance(value, str | int | float | tuple | list | dict)
    }


def _own_package(module: str) -> list[str]:
    """For an import inside a function, which may not have run yet: all files of the package, if it is the user's."""
    with suppress(ImportError, ValueError, OSError):
        if (top := find_spec(module.partition(".")[0])) and top.name != "seerdb":
            folders = [folder for folder in top.submodule_search_locations or () if not _is_installed(folder)]
            files = [file for folder in folders for file in Path(folder).rglob("*.py")]
            if top.has_location and top.origin and not _is_installed(top.origin):
                files.append(Path(top.origin))
            return sorted(map(file_sha256, set(files)))
    return []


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
