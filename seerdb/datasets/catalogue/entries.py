"""What a catalogue entry says, and where one is found."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, field_validator, model_validator

from seerdb.core.datasets import Protocol
from seerdb.core.errors import InputError, unknown
from seerdb.core.extensions import is_extension
from seerdb.core.settings import Settings
from seerdb.datasets.files.sheets import column_name
from seerdb.datasets.files.yaml_files import read_yaml, validated
from seerdb.datasets.formats.table_answers import AnswersAre
from seerdb.datasets.formats.table_columns import COLUMNS, LISTS
from seerdb.datasets.regions import RegionSettings

BUILT_IN = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.yaml"))}

Column = Annotated[str, AfterValidator(column_name)]
_ONE_OR_MORE = BeforeValidator(lambda given: given if isinstance(given, list) else [given])
Texts = Annotated[list[str], _ONE_OR_MORE]
Columns = Annotated[list[Column], _ONE_OR_MORE]


class Location(Settings):
    hub: str | None = None
    revision: str | None = None  # of `hub`
    path: str | None = None
    files: Texts = Field(default_factory=list)  # patterns, one for each published layout; the first is the Hub's
    images: str | None = None  # the folder that image paths start from
    masks: str | None = None  # a further folder to download
    archives: str | None = Field(None, pattern=r"^[^/\\]+$")  # a pattern of the zip files there that hold them
    config: str | None = None
    split: str | None = None

    @model_validator(mode="after")
    def _has_one_home(self) -> "Location":
        if self.hub and self.path:
            raise ValueError("give `hub` or `path`, not both")
        if self.files and (self.config or self.split):
            raise ValueError("give `files`, or `config` and `split`, not both")
        return self


class Derived(Settings):
    """A field whose value is the first case whose pattern a column matches."""

    column: Columns  # the first that the row has; `file` is the name of the row's file
    cases: dict[str, re.Pattern[str]] = Field(min_length=1)
    otherwise: str | None = None
    each: bool = False  # whether a row that matches several cases is a sample of each


class Official(Settings):
    metric: Literal["accuracy", "f1", "mra", "caa"] = "accuracy"
    mean_over: Columns = Field(default_factory=list, max_length=2)
    leave_out: dict[Column, Texts] = Field(default_factory=dict)
    policy: Literal["circular"] | None = None
    samples: Annotated[list[PositiveInt], _ONE_OR_MORE] = Field(default_factory=list)  # in each published version

    @model_validator(mode="after")
    def _rotates_only_accuracy(self) -> "Official":
        if self.policy and self.metric != "accuracy":
            raise ValueError(f"the {self.policy} policy is for the metric accuracy")
        return self


class Entry(Settings):
    title: str = ""
    source: Location = Location()
    columns: dict[str, Texts] = Field(default_factory=dict)
    compose: dict[Column, str] = Field(default_factory=dict)  # by column, its text from others in braces
    remove: dict[Column, re.Pattern[str]] = Field(default_factory=dict)  # from a column's text, or each of its list
    option_separator: str | None = Field(None, min_length=1)  # where one text holds all options
    answers: AnswersAre = "auto"
    lettered: bool = True
    options_in_question: bool = False
    instruction: str | None = None  # the words that begin what follows the question and its options
    image_places: Column | None = None  # has each image's place in the question, in characters
    withheld: str | None = None  # the answer of a row whose answer is not published
    empty: Texts = Field(default_factory=list)  # options that stand for none
    ignore: Columns = Field(default_factory=list)
    skip: dict[Column, re.Pattern[str]] = Field(default_factory=dict)
    derive: dict[Column, Derived] = Field(default_factory=dict)
    unique_within: Column | None = None  # ids restart in each group of this field
    pointing: RegionSettings = RegionSettings()
    grader: str = "standard"
    categories: Columns = Field(default_factory=list)
    official: Official = Official()
    protocol: Protocol | None = None
    licence: str | None = None
    citation: str | None = None

    @field_validator("columns")
    @classmethod
    def _are_ours(cls, columns: dict[str, list[str]]) -> dict[str, list[str]]:
        for ours, theirs in columns.items():
            if ours not in COLUMNS:
                raise ValueError(f"{unknown('column', ours, COLUMNS)} Write each as OURS: THEIRS")
            if not theirs or (len(theirs) > 1 and ours not in LISTS):
                raise ValueError(f"'{ours}' takes one column. For the first that a file has, write one|other")
        return columns

    @field_validator("grader")
    @classmethod
    def _is_a_grader(cls, grader: str) -> str:
        if grader not in ("standard", "exact") and not is_extension("grader", grader):
            raise ValueError(f"'{grader}' is not standard, exact or module:function")
        return grader

    def fields(self) -> list[str]:
        """The metadata that its scores are grouped by."""
        return list(dict.fromkeys([*self.categories, *self.official.mean_over, *self.official.leave_out]))

    def stored(self, name: str, rows: int, has_category: bool) -> dict[str, Any]:
        """For the dataset's summary. With no stated size, the whole benchmark is the rows that were read."""
        about = self.model_dump(include={"grader", "official", "protocol", "licence", "citation"})
        about["official"]["samples"] = self.official.samples or [rows]
        categories = self.fields() or (["category"] if has_category else [])
        return {"name": name, "title": self.title or name, "categories": categories, **about}


def protocol_of(benchmark: Mapping[str, Any]) -> Protocol | None:
    """Of a stored dataset. One that was imported before entries had protocols takes its built-in entry's."""
    if "protocol" in benchmark:
        return Protocol(**benchmark["protocol"]) if benchmark["protocol"] else None
    entry = read_entry(BUILT_IN[benchmark["name"]]) if benchmark.get("name") in BUILT_IN else None
    return entry.protocol if entry and entry.title == benchmark.get("title") else None


def is_entry_path(format: str) -> bool:
    return format.lower().endswith((".yaml", ".yml"))


def entry_file(format: str) -> Path | None:
    """None if the format is neither a built-in entry's name nor a YAML file's."""
    return Path(format) if is_entry_path(format) else BUILT_IN.get(format)


def read_entry(file: Path) -> Entry:
    if not file.is_file():
        raise InputError(
            f"{file} is not a file. Give the path of a catalogue entry, or a name from `seerdb import --list`."
        )
    # As written, a category such as `no` or `1.10` stays that text.
    content = read_yaml(file, [("official", "leave_out", "*"), ("empty",), ("withheld",), ("title",)])
    try:
        if not isinstance(content, dict):
            raise InputError("an entry is a mapping with keys such as source, columns and categories.")
        return validated(Entry, content)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
