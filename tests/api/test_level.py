"""The command line, Python and experiment files can do the same things, with the same options."""

import ast
import inspect
import textwrap
from typing import get_args

import pytest

from seerdb import SeerDB
from seerdb.cli.main import COMMANDS, GROUPS, TASKS
from seerdb.datasets.splits import SPLIT_OPTIONS
from seerdb.experiments.experiment import DatasetEntry
from seerdb.experiments.grid_file import _RunEntry
from seerdb.reports.tables.request import SamplesRequest, TableRequest

EVERY_COMMAND = COMMANDS | {f"{group} {name}": each for group in GROUPS for name, each in GROUPS[group][1].items()}
METHODS = {name: each for name, each in inspect.getmembers(SeerDB, inspect.isfunction) if not name.startswith("_")}
KEYWORDS = {"report": TableRequest, "write_report": TableRequest, "export_figure": SamplesRequest}  # their **options

# An option has its argument's name, but for these. By method: the argument of each such option.
ARGUMENT_OF = {
    "add": {"source": "sql"},
    "delete": {"name": "names"},
    "regrade": {"runs": "run"},
    "run": {"grounder": "settings"},
    "run_experiment": {"method": "file", "verbose": "quiet"},
    "split": {"dataset": "source"},
    "tag": {"run": "runs"},
}
OPTIONS_THAT_ARE_METHODS = {"list_benchmarks": "benchmarks", "list_tables": "tables", "disputed": "disputed"}
METHODS_OF_PYTHON_ALONE = {"engine", "views", "remove"}
# Objects, how a result comes back, and what a command says by its own name or decides by itself.
ARGUMENTS_OF_PYTHON_ALONE = {
    *("label.labels", "sql.parameters", "resume.model", "report.metrics", "write_report.metrics"),
    *("run.quiet", "resume.quiet", "checkpoints.quiet", "demo.quiet"),
    *(f"{method}.format" for method in ("status", "check", "checkpoints", "audit_split", "load_audit")),
    *("split.protocol", "add.kind", "delete.kind", "regrade.processes", "summary.runs", "summary.experiment"),
}


def options_of(command):
    return set(inspect.signature(command).parameters) - {"db"}


def arguments_of(method):
    parameters = inspect.signature(METHODS[method]).parameters.values()
    named = {each.name for each in parameters if each.kind != each.VAR_KEYWORD} - {"self"}
    return named | set(KEYWORDS[method].model_fields if method in KEYWORDS else ())


def body_of(command):
    return [
        node for line in ast.parse(textwrap.dedent(inspect.getsource(command))).body[0].body for node in ast.walk(line)
    ]


def methods_of(command):
    """Those that it calls on `SeerDB(db)`, which it may keep as `study`."""
    attributes = (node for node in body_of(command) if isinstance(node, ast.Attribute))
    called = {node.attr for node in attributes if ast.unparse(node.value) in ("SeerDB(db)", "SeerDB()", "study")}
    return called & METHODS.keys() | {
        OPTIONS_THAT_ARE_METHODS[each] for each in options_of(command) & OPTIONS_THAT_ARE_METHODS.keys()
    }


def argument_for(method, option):
    return ARGUMENT_OF.get(method, {}).get(option, option)


def test_every_option_of_every_command_is_passed_on_to_an_argument():
    for name, command in EVERY_COMMAND.items():
        methods, used = methods_of(command), {node.id for node in body_of(command) if isinstance(node, ast.Name)}
        assert methods, name
        for option in options_of(command) - OPTIONS_THAT_ARE_METHODS.keys():
            assert option in used and any(argument_for(m, option) in arguments_of(m) for m in methods), (name, option)


def test_every_argument_of_every_method_is_an_option():
    reached = {
        f"{method}.{argument_for(method, option)}"
        for command in EVERY_COMMAND.values()
        for method in methods_of(command)
        for option in options_of(command)
    }
    called = set().union(*map(methods_of, EVERY_COMMAND.values()))
    assert METHODS.keys() - called == METHODS_OF_PYTHON_ALONE
    arguments = {f"{method}.{argument}" for method in called for argument in arguments_of(method)}
    assert arguments - reached == ARGUMENTS_OF_PYTHON_ALONE - reached


def test_every_argument_is_documented():
    for name, method in METHODS.items():
        for argument in list(inspect.signature(method).parameters)[1:]:
            assert f"{argument}: " in inspect.getdoc(method).partition("\nArgs:\n")[2], (name, argument)


def test_an_experiment_file_takes_the_options_of_imports_splits_and_runs():
    of_splits = (arguments_of("split") | arguments_of("rebuild_split")) - {"protocol", "manifests"}
    assert set(DatasetEntry.model_fields) == arguments_of("import_dataset") | of_splits | {"split"}
    protocols = get_args(get_args(DatasetEntry.model_fields["split"].annotation)[0])
    assert {*protocols, "partition", "audit"} == {*GROUPS["split"][1], "dev", "test"}

    of_the_call = arguments_of("run_experiment") - {"tags", "note", "limit", "settings"}
    of_an_entry = set(_RunEntry.model_fields) - {"datasets", "models", "sweep", "grounder"}
    assert of_an_entry == arguments_of("run") - of_the_call - {"dataset", "model"}


@pytest.mark.parametrize("protocol", sorted(SPLIT_OPTIONS.keys() - {"dev", "test"}))
def test_a_split_takes_its_commands_options(protocol):
    assert options_of(GROUPS["split"][1][protocol]) == {"dataset", "name", *SPLIT_OPTIONS[protocol]}


def test_help_lists_every_command_under_one_task(project):
    assert sorted(name for names in TASKS.values() for name in names) == sorted([*COMMANDS, *GROUPS])
    assert "\nTracking:\n  list " in project.cli("--help").stdout
