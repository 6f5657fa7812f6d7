"""The declared names, and the old paths of modules that moved."""

import ast
import inspect
import textwrap
from importlib import import_module

import seerdb
from seerdb.moved import HOMES

# Those whose methods users call or override.
_INTERFACES = ("SeerDB", "Method", "Results", "Report")


def test_everything_public_has_a_docstring_with_an_example():
    public = {name: getattr(seerdb, name) for name in seerdb.__all__}
    public |= {f"views.{name}": getattr(seerdb.views, name) for name in seerdb.views.__all__}
    for owner in _INTERFACES:
        members = vars(public[owner]).items()
        public |= {f"{owner}.{name}": each for name, each in members if inspect.isfunction(each) and name[0] != "_"}
    for name, thing in public.items():
        _, found, example = (inspect.getdoc(thing) or "").partition("\nExample:\n")
        assert found and ast.parse(textwrap.dedent(example)).body, name


def test_a_moved_module_has_its_names_under_its_old_path():
    for old, homes in HOMES.items():
        for home in map(import_module, (f"seerdb.{name}" for name in homes)):
            own = [name for name, member in vars(home).items() if getattr(member, "__module__", None) == home.__name__]
            assert [name for name in own if not hasattr(import_module(f"seerdb.{old}"), name)] == [], old
    from seerdb.datasets.intake import Intake
    from seerdb.runners.hosted import HostedSettings
    from seerdb.store.datasets import Makeup

    assert Makeup is seerdb.DatasetProfile and Intake.__name__ == "SampleCollector"
    assert HostedSettings.__module__ == "seerdb.runners.hosted.model"
