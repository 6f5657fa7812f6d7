"""The `seerdb` command: its subcommands, and how errors become exit codes."""

import functools
import io
import logging
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import seerdb
from seerdb.cli import audits, datasets, exchange, labels, results, runs, tracking, upkeep
from seerdb.cli.common import Commands, say
from seerdb.core.errors import SeerdbError
from seerdb.engine.signals import StopSignals
from seerdb.store.database import shared_openings
from seerdb.store.labels import typed_as

COMMANDS: Commands = {
    "demo": runs.demo,
    "import": datasets.import_dataset,
    "fields": datasets.fields,
    "relocate": datasets.relocate,
    "run": runs.run,
    "resume": runs.resume,
    "checkpoints": runs.checkpoints,
    "regrade": runs.regrade,
    "status": runs.status,
    "list": tracking.list_runs,
    "tag": tracking.tag,
    "diff": tracking.diff,
    "show": results.show,
    "label": labels.label,
    "sql": results.sql,
    "stats": results.stats,
    "report": results.report,
    "paper": results.paper,
    "view": results.view,
    "load-scores": exchange.load_scores,
    "load-logs": exchange.load_logs,
    "load-bundle": exchange.load_bundle,
    "snapshot": upkeep.snapshot,
    "check": upkeep.check,
}
GROUPS: dict[str, tuple[str, Commands]] = {
    "split": ("Make and check splits of a dataset.", datasets.SPLIT_COMMANDS),
    "export": ("Write runs to files that others can load.", exchange.EXPORT_COMMANDS),
    "audit": ("Blinded human audits, and the check before a release.", audits.AUDIT_COMMANDS),
    "add": ("Store a policy, a risk or a table of your own, or quoted numbers.", upkeep.ADD_COMMANDS),
    "rename": ("Give a run another name.", tracking.RENAME_COMMANDS),
    "delete": ("Delete a run, a dataset, or what was added.", upkeep.DELETE_COMMANDS),
}
TASKS = {  # the sections of --help
    "Data": ("import", "split", "fields", "relocate"),
    "Running": ("demo", "run", "resume", "status", "checkpoints", "regrade"),
    "Results": ("report", "paper", "view", "show", "label", "sql", "stats", "add"),
    "Tracking": ("list", "tag", "diff", "rename"),
    "Sharing": ("export", "load-bundle", "load-logs", "load-scores", "audit"),
    "Upkeep": ("check", "snapshot", "delete"),
}
_IDLE_BESIDE = {  # None is every other
    "--list": None,
    "--dry-run": ("--out", "--output"),
    "--show-sql": ("--out", "--format"),
    "--check": ("--name", "--replace", "--allow-identical"),
}


class _Program(TyperGroup):
    """Tells runs the command line that started them, and lists the commands by task."""

    def main(self, args: Sequence[str] | None = None, *rest: Any, **options: Any) -> Any:
        with typed_as(["seerdb", *(sys.argv[1:] if args is None else args)]):
            return super().main(args, *rest, **options)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        widest = max(map(len, self.commands))
        room = formatter.width - widest - 6  # less the margins
        for task, names in TASKS.items():
            with formatter.section(task):
                formatter.write_dl(
                    [(name.ljust(widest), self.commands[name].get_short_help_str(room)) for name in names]
                )


class _Strict(TyperCommand):
    """Refuses an option that would be dropped, since it is given twice or is idle beside another."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        met = self.make_parser(ctx).parse_args(list(args))[2]
        given = Counter(each for each in met if each.param_type_name == "option")
        names = {each.opts[0] for each in given}
        for each, count in given.items():
            is_before_command = ctx.find_root().params.get(each.name)  # as --db may be
            if count > 1 and each.secondary_opts and {each.opts[0], each.secondary_opts[0]} <= set(args):
                ctx.fail(f"{each.opts[0]} and {each.secondary_opts[0]} are opposites. Keep one.")
            if (count > 1 or is_before_command) and not each.multiple:
                ctx.fail(f"{each.opts[0]} is given twice, and takes one value. Keep one.")
        for option in sorted(names & _IDLE_BESIDE.keys()):
            if idle := names.intersection(_IDLE_BESIDE[option] or names) - {option, "--db", "--help"}:
                ctx.fail(f"{min(idle)} has no effect with {option}. Leave one of them out.")
        if ctx.find_root().params.get("db") and all(each.name != "db" for each in self.params):
            ctx.fail("This command reads no database. Leave --db out.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_Program, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"Warning: {record.getMessage()}" if record.levelno >= logging.WARNING else record.getMessage())


def _explained(command: Callable[..., None]) -> Callable[..., None]:
    """Give each expected error one message and its exit code."""

    @functools.wraps(command)
    def wrapped(*args: Any, **options: Any) -> None:
        try:
            with StopSignals().caught(), shared_openings():
                command(*args, **options)
        except SeerdbError as error:
            say(f"Error: {error}")
            raise typer.Exit(error.exit_code) from None
        except KeyboardInterrupt as stop:
            say(str(stop) or "Stopped.")
            raise typer.Exit(getattr(stop, "exit_code", 130)) from None
        except BrokenPipeError:
            raise  # typer ends quietly, as `| head` expects
        except OSError as error:
            say(f"Error: {error.filename or 'A file'} cannot be used: {error.strerror or error}.")
            raise typer.Exit(1) from None

    return wrapped


def _print_version(asked: bool) -> None:
    if asked:
        print(f"seerdb {seerdb.__version__}")
        raise typer.Exit


@app.callback()
def _before(
    db: Annotated[Path | None, typer.Option(hidden=True)] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Evaluate how vision-language models reason about space, with every step in one DuckDB file."""
    if db:
        os.environ["SEERDB_DB"] = str(db)
    log = logging.getLogger("seerdb")
    log.handlers, log.propagate = [_ToStandardError()], False
    log.setLevel(logging.INFO)


def _register(parent: typer.Typer, commands: Commands) -> typer.Typer:
    for name, command in commands.items():
        parent.command(name, cls=_Strict)(_explained(command))
    return parent


_register(app, COMMANDS)
for _name, (_help, _commands) in GROUPS.items():
    app.add_typer(
        _register(typer.Typer(no_args_is_help=True, rich_markup_mode=None), _commands), name=_name, help=_help
    )


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # data is UTF-8 whatever the locale
    app(prog_name="seerdb")
