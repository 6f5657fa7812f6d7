"""The declared names."""

import ast
import inspect
import textwrap

import seerdb

# Those whose methods users call or override.
_INTERFACES = ("SeerDB", "Method", "Results", "Report")


def test_everything_public_has_a_docstring_with_an_example():
    public = {name: getattr(seerdb, name) for name in seerdb.__all__}
    public |= {f"views.{name}": getattr(seerdb.views, name) for name in seerdb.views.__all__}
    for owner in _INTERFACES:
        members = inspect.getmembers(public[owner])
        public |= {f"{owner}.{name}": each for name, each in members if inspect.isfunction(each) and name[0] != "_"}
    for name, thing in public.items():
        _, found, example = (inspect.getdoc(thing) or "").partition("\nExample:\n")
        assert found and ast.parse(textwrap.dedent(example)).body, name
