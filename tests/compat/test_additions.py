"""What later versions will add, tried on the kept studies: settings, prompts, families and tables."""

from dataclasses import replace
from typing import Annotated

import pytest

from seerdb.core.settings import Added
from seerdb.engine.methods import METHODS
from seerdb.methods.prompts import Template
from seerdb.runners.families import FAMILIES, Family
from seerdb.store import bundles, schema
from tests.compat.observe import command, select
from tests.compat.test_releases import assert_computes_nothing, assert_rows


def qa_runs(pins):
    return {line: run for line, run in pins["runs"].items() if line.startswith("run qa") and "kept_models" in line}


def extend_qa(monkeypatch, **members):
    settings = type("Later", (METHODS["qa"].settings,), members)
    monkeypatch.setitem(METHODS, "qa", replace(METHODS["qa"], settings=settings))


def test_a_stored_run_takes_an_added_settings_former_value_and_an_added_prompt(pins, monkeypatch):
    templates = {**METHODS["qa"].settings.templates, "later": Template("{question}!", ("question",), added=True)}
    extend_qa(monkeypatch, __annotations__={"style": Annotated[str, Added("old")]}, style="new", templates=templates)
    before = select("SELECT run, settings FROM runs")
    for line, run in qa_runs(pins).items():
        assert_computes_nothing(line)
        assert f"Run '{run}': computed 0" in command(f"{line} --set style=old").stderr
        assert "style: was not set, now 'new'" in command(f"resume {run} --set style=new", code=2).stderr
        assert "prompts.later: was not set" in command(f"resume {run} --set prompt.later=x", code=2).stderr
    assert select("SELECT run, settings FROM runs") == before
    command(f"{line} --name later")
    assert select("SELECT settings ->> 'style' AS style FROM runs WHERE run = 'later'") == [{"style": "new"}]


@pytest.mark.parametrize("default", [None, "new"])
def test_a_setting_with_no_former_value_is_caught(pins, monkeypatch, default):
    extend_qa(monkeypatch, __annotations__={"style": str | None}, style=default)
    with pytest.raises(AssertionError, match="style: was not set"):
        assert_computes_nothing(next(iter(qa_runs(pins))))


def test_a_stored_run_keeps_its_models_identity_when_the_model_gains_a_family(pins, monkeypatch):
    monkeypatch.setitem(FAMILIES, "gemma3", Family("Gemma 3", processor_options={"do_pan_and_scan": True}))
    [line] = [line for line in pins["stored_runs"] if "gemma3" in line]
    assert_computes_nothing(line)
    assert "computed 0" in command("resume no-family").stderr
    assert "cached           0" in command(f"{line}-now --dry-run").stdout


def test_a_bundle_loads_though_tables_and_columns_are_added(pins, monkeypatch):
    later = "CREATE TABLE _tags (run_id BIGINT, tag VARCHAR); ALTER TABLE _failures ADD COLUMN attempts INTEGER"
    migrations = [*schema.migrations(), later]
    monkeypatch.setattr(schema, "migrations", lambda: migrations)
    monkeypatch.setitem(bundles._TABLES, "tags", "FROM _tags")
    command("load-bundle bundle", db="later.duckdb")
    assert_rows({query: rows for query, rows in pins["bundle_rows"].items() if query.endswith("steps")}, "later.duckdb")
