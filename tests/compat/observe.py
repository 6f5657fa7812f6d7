"""What a release and today's code must agree on, read the way that users' programs read it."""

import contextlib
import hashlib
import inspect
import json
import os
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path

import duckdb
import typer
from PIL import Image
from typer.testing import CliRunner

import seerdb
from seerdb.cli.main import app

DATABASE = "seerdb.duckdb"


@contextlib.contextmanager
def inside(folder):
    """Work in a study's folder, with its own models."""
    before, path = Path.cwd(), sys.path[:]
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    try:
        yield folder
    finally:
        os.chdir(before)
        sys.path[:] = path
        sys.modules.pop("kept_models", None)


def command(line, code=0, db=DATABASE):
    result = CliRunner().invoke(app, [*shlex.split(line), "--db", db], catch_exceptions=False)
    assert result.exit_code == code, f"seerdb {line}\n{result.output}"
    return result


def select(query, db=DATABASE):
    """Rows in one order, with numbers rounded below what a sum's order can move."""
    printed = command(f"sql {shlex.quote(query)} --format json", db=db).stdout
    return sorted(json.loads(printed, parse_float=lambda text: round(float(text), 9)), key=json.dumps)


def move_study(old, new):
    """Rewrite the stored folder with plain DuckDB, so that the file stays as the release left it in all else."""
    with duckdb.connect(DATABASE) as connection:
        connection.execute("UPDATE _datasets SET image_root = replace(image_root, ?, ?)", [str(old), str(new)])
        connection.execute("UPDATE _runs SET model = replace(model, ?, ?)", [str(old), str(new)])


def view_pixels(run, sample):
    """A digest of each view that `seerdb show` redraws, by role."""
    shutil.rmtree("views", ignore_errors=True)
    command(f"show {shlex.quote(run)} {shlex.quote(sample)} --out views")
    images = {file.stem: Image.open(file) for file in sorted(Path("views").iterdir())}
    return {role: [*image.size, hashlib.sha256(image.tobytes()).hexdigest()[:16]] for role, image in images.items()}


def public_names():
    """One line for each thing that a program can name. It needs a study's database, for the runs' settings."""
    return sorted({*_python_names(), *_command_names(typer.main.get_command(app), "seerdb"), *_stored_names()})


def _python_names():
    for name in seerdb.__all__:
        yield f"python seerdb.{name}"
    db = seerdb.connect(DATABASE)
    functions = {f"db.{name}": getattr(db, name) for name in dir(db) if not name.startswith("_")}
    for name, function in {"connect": seerdb.connect, **functions}.items():
        yield f"python {name}"
        for place, parameter in enumerate(
            inspect.signature(function).parameters.values() if callable(function) else []
        ):
            positional = f" at {place}" if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"python {name}({parameter.name}{default}{positional})"


def _command_names(group, prefix):
    yield f"command {prefix}"
    arguments = [parameter for parameter in group.params if parameter.param_type_name == "argument"]
    yield from (f"command {prefix} argument {place}" for place, _ in enumerate(arguments))
    yield from (
        f"command {prefix} {flag}" for option in group.params if option not in arguments for flag in option.opts
    )
    for name, member in getattr(group, "commands", {}).items():
        yield from _command_names(member, f"{prefix} {name}")


def _stored_names():
    from seerdb.reports.explorer.app import create_app
    from seerdb.store.database import Database

    for rule in create_app(Database(DATABASE)).url_map.iter_rules():
        yield f"route {rule.rule}"
    for view, columns in view_columns().items():
        yield from (f"view {view}.{column}" for column in columns)
    macros = "SELECT function_name, len(parameters) AS n FROM duckdb_functions() WHERE NOT internal AND function_name[1] <> '_'"
    yield from (f"macro {row['function_name']}/{row['n']}" for row in select(macros))
    for line in command("report --list").stdout.splitlines():
        yield f"table {line.split()[0]}"


def view_columns():
    query = "SELECT table_name, list(column_name ORDER BY column_index) AS names FROM duckdb_columns()"
    rows = select(f"{query} WHERE NOT internal AND table_name[1] <> '_' GROUP BY ALL")
    return {row["table_name"]: row["names"] for row in rows}


def report_columns():
    command("report --out report --format json")
    return {file.stem: list(json.loads(file.read_text())[0]) for file in sorted(Path("report").glob("[a-z]*.json"))}


def is_importable(module):
    with contextlib.suppress(ImportError):
        return bool(import_module(module))
    return False
