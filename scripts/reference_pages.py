"""The manual's reference, written from the product itself whenever MkDocs builds the site."""

import inspect
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import mkdocs_gen_files
import typer.main
from pydantic.fields import FieldInfo

import seerdb
from seerdb.cli.main import app
from seerdb.datasets.catalogue.entries import BUILT_IN, Entry, read_entry
from seerdb.datasets.formats import CATALOGUE_ENTRY, FORMATS, LMMS_TASK
from seerdb.methods.registry import METHODS
from seerdb.reports.tables.catalog import TABLES
from seerdb.reports.tables.marks import _NOTES as MARKS
from seerdb.runners.custom import CustomSettings
from seerdb.runners.hosted.model import HostedSettings
from seerdb.runners.local.checkpoint import LocalSettings
from seerdb.runners.served.model import ServedSettings
from seerdb.store.database import Database

ROOT = Path(__file__).parents[1]
MODELS: dict[str, type[seerdb.Settings]] = {
    "Local models": LocalSettings,
    "Served models": ServedSettings,
    "Hosted models": HostedSettings,
    "Your own class": CustomSettings,
}

Blocks = Iterator[str]  # of Markdown


def escaped(text: str) -> str:
    """Help texts are plain, but for `code`, so their <tags>, stars and bars must not be read as markup."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    parts[::2] = [re.sub(r"([*|\[])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def code(value: Any) -> str:
    """A default, as a user would write it. One that says "not given" is left blank."""
    if value is None or value in ("", [], {}, ()):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def commands_page() -> Blocks:
    yield "# Commands"
    yield "Every command takes `--help`, and `--db PATH` for another file than `SEERDB_DB` or `./seerdb.duckdb`."
    yield "```sh\nseerdb run --help\n```"
    for name, command in typer.main.get_command(app).commands.items():  # type: ignore[attr-defined]
        yield from _command(f"seerdb {name}", command, "##")


def _command(name: str, command: Any, heading: str) -> Blocks:
    yield f"{heading} {name}"
    yield escaped(command.help)
    if members := getattr(command, "commands", None):
        for member, each in members.items():
            yield from _command(f"{name} {member}", each, heading + "#")
        return
    parameters = [each for each in command.params if "--db" not in each.opts]
    usage = [_written(each) for each in parameters if each.required or each.param_type_name == "argument"]
    yield f"```sh\n{' '.join([name, *usage])}\n```"
    if parameters:
        rows = [(code(_written(each)), code(each.default or None), escaped(each.help or "")) for each in parameters]
        yield table(("Give", "Default", "Meaning"), rows)


def _written(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return value if parameter.required or parameter.metavar else f"[{value}]"
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {value}"


def settings_page() -> Blocks:
    yield "# Settings"
    yield "A run takes the settings of its method and of its kind of model, with `--set` or as keywords in Python."
    yield "```sh\nseerdb run seer --dataset gqa --model M --set tau=0.4 --set max_pixels=400000\n```"
    for name, method in METHODS.items():
        yield f"## `{name}`"
        yield from _settings(method.settings)
        yield "Its prompts, each of which `--set prompt.NAME=TEXT` overrides:"
        prompts = method.settings().model_dump()["prompts"].items()
        yield table(("Prompt", "Text"), [(code(prompt), escaped(text)) for prompt, text in prompts])
    for kind, settings in MODELS.items():
        yield f"## {kind}"
        yield from _settings(settings)
    yield "## Imports"
    yield "These go with `seerdb import FORMAT --set KEY=VALUE`."
    formats = {code(name): format for name, format in FORMATS.items()} | {"A benchmark": CATALOGUE_ENTRY}
    formats[code("lmms-eval:TASK")] = LMMS_TASK
    for name, format in formats.items():
        if format.settings:
            yield f"### {name}"
            yield from _settings(format.load(format.settings))


def _settings(settings: type[seerdb.Settings]) -> Blocks:
    schemas = settings.model_json_schema()["properties"]
    rows = [
        (code(name), _default(field), _values(schemas[name]), escaped(field.description or ""))
        for name, field in settings.model_fields.items()
    ]
    yield table(("Setting", "Default", "Values", "Meaning"), rows)
    if settings.operational:
        yield f"These may change when a run is resumed: {', '.join(map(code, sorted(settings.operational)))}."


def _values(schema: dict[str, Any]) -> str:
    """The choices or bounds in a setting's JSON schema."""
    signs = {"minimum": "≥", "exclusiveMinimum": "&gt;", "maximum": "≤", "exclusiveMaximum": "&lt;"}
    found: list[str] = []
    for part in schema.get("anyOf", [schema]):
        found += map(code, part.get("enum", []))
        found += [f"{sign}&nbsp;{part[bound]:g}" for bound, sign in signs.items() if bound in part]
    return ", ".join(found)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "Required"
    return "" if field.default_factory else code(field.default)


def python_page() -> Blocks:
    yield "# Python"
    yield "These are the public names. `seerdb.connect()` gives a `SeerDB`, which has a method for each command."
    yield '```python\ndb = seerdb.connect("study.duckdb")\ndb.report("main")\n```'
    first = ["connect", "SeerDB", "Method", "Report"]
    names = first + sorted(set(seerdb.__all__) - {*first, "views"})
    public = {f"seerdb.{name}": getattr(seerdb, name) for name in names}
    public |= {f"seerdb.views.{name}": getattr(seerdb.views, name) for name in seerdb.views.__all__}
    for name, thing in public.items():
        # mkdocstrings reads the checkout, where some of the package's folders stand beside it.
        parts = Path(inspect.getfile(thing)).relative_to(ROOT).with_suffix("").parts
        module = ".".join(parts).removesuffix(".__init__")
        yield f"## `{name}` {{ #{name} }}"
        yield f"::: {module}.{thing.__qualname__}"


def tables_page() -> Blocks:
    yield "# Tables"
    yield "These are the tables of [`seerdb report`](../guides/reports.md), beside [`pivot`](../guides/main-table.md)."
    yield "```sh\nseerdb report ablation --run first\n```"
    yield "If all chosen runs are RECAP's, the `recap_` of a name can be left out."
    by_method = defaultdict(list)
    for spec in TABLES.values():
        by_method[code(spec.method) or "Any method"].append((code(spec.name), escaped(spec.title)))
    for method, rows in by_method.items():
        yield f"## {method}"
        yield table(("Table", "Shows"), rows)


def marks_page() -> Blocks:
    yield "# Marks"
    yield "A mark says what a reader of a run's numbers must know. Every table, figure and page shows a run's marks."
    yield "```sql\nSELECT run, mark, detail FROM run_marks\n```"
    yield table(("Mark", "Meaning"), [(code(mark), escaped(note)) for mark, note in MARKS.items()])


def benchmarks_page() -> Blocks:
    yield "# Benchmarks"
    yield "Each of these [imports by its name](../guides/benchmarks.md)."
    yield "```sh\nseerdb import cvbench\n```"
    for name, file in BUILT_IN.items():
        entry = read_entry(file)
        yield f"## `{name}`: {entry.title}"
        yield "\n".join(f"- **{label}:** {text}" for label, text in _facts(entry).items() if text)


def _facts(entry: Entry) -> dict[str, str]:
    official, protocol = entry.official, entry.protocol
    assert protocol
    score = [code(official.metric)]
    if official.policy:
        score.append(f"under the {code(official.policy)} control")
    if official.mean_over:
        score.append(f"as a mean over {', and within it '.join(map(code, official.mean_over))}")
    score += [
        f"without the {code(field)} {', '.join(map(code, values))}" for field, values in official.leave_out.items()
    ]
    forms = {"a row with its own prompt": protocol.around_prompt, "any other row": protocol.around_question}
    return {
        "Source": f"[{entry.source.hub}](https://huggingface.co/datasets/{entry.source.hub})",
        "Revision": code(entry.source.revision),
        "Samples": " or ".join(f"{count:,}" for count in official.samples),
        "Categories": ", ".join(map(code, entry.fields())),
        "Overall score": ", ".join(score),
        **{f"Lines sent for {row}": ", ".join(map(code, lines)) for row, lines in forms.items()},
        "Each option": code(protocol.option),
        "Our instruction": escaped(protocol.instruction),
        "For a row with no options": escaped(protocol.open_instruction or ""),
        "First line, for a video": escaped(protocol.before_video or ""),
        "Longest reply": f"{protocol.max_tokens:,} tokens" if protocol.max_tokens else "No limit of its own",
        "Follows": escaped(protocol.source or ""),
        "Licence": escaped(entry.licence or ""),
        "Citation": escaped(entry.citation or ""),
    }


_MACROS = """
    SELECT function_name || '(' || array_to_string(parameters, ', ') || ')' AS call, comment FROM duckdb_functions()
    WHERE function_type = 'table_macro' AND comment IS NOT NULL AND NOT internal ORDER BY call
"""
_VIEWS = "SELECT view_name, comment FROM duckdb_views() WHERE NOT internal AND view_name[1] <> '_' ORDER BY view_name"
_COLUMNS = (
    "SELECT table_name, column_name, data_type, comment FROM duckdb_columns() WHERE NOT internal ORDER BY column_index"
)


def schema_page() -> Blocks:
    yield "# Schema"
    yield "These views and macros are stored in the file, so plain `duckdb` can [query them](../guides/sql.md)."
    yield "```sql\nSELECT run, sample_id, prediction, correct FROM run_samples\n```"
    yield "Names that start with an underscore are private, and may change."
    with tempfile.TemporaryDirectory() as folder, Database(Path(folder) / "empty.duckdb").open_to_write() as connection:
        macros, views, columns = (connection.execute(query).fetchall() for query in (_MACROS, _VIEWS, _COLUMNS))
    yield "## Table macros"
    yield table(("Macro", "Gives"), [(code(call), escaped(comment)) for call, comment in macros])
    for view, comment in views:
        yield f"## `{view}`"
        yield escaped(comment)
        rows = [(code(name), escaped(kind), escaped(text)) for owner, name, kind, text in columns if owner == view]
        yield table(("Column", "Type", "Meaning"), rows)


PAGES: dict[str, Callable[[], Blocks]] = {
    "commands": commands_page,
    "settings": settings_page,
    "python": python_page,
    "tables": tables_page,
    "marks": marks_page,
    "benchmarks": benchmarks_page,
    "schema": schema_page,
}

for name, page in PAGES.items():
    with mkdocs_gen_files.open(f"reference/{name}.md", "w", encoding="utf-8") as out:
        out.write("\n\n".join(page()) + "\n")
