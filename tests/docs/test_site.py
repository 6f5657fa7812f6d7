"""The site builds, and its pages name only what exists."""

import re
import shlex

import pytest
import typer.main
from bs4 import BeautifulSoup
from mkdocs.commands.build import build
from mkdocs.config import load_config

import seerdb
from seerdb.cli.main import app
from tests.support.project import ROOT

PAGES = {path.relative_to(ROOT): path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Built strictly, so a broken link or anchor fails."""
    folder = tmp_path_factory.mktemp("site")
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(folder), strict=True))
    return folder


def reference(site, page):
    return BeautifulSoup((site / f"reference/{page}.html").read_text(), "html.parser").article


def first_cells(article):
    return {row.td.text for row in article("tr") if row.td}


def test_the_site_loads_nothing_from_other_hosts(site):
    for page in site.rglob("*.html"):
        assert not re.findall(r'<(?:script|link|img)[^>]* (?:src|href)="(?:https?:)?//', page.read_text()), page


@pytest.mark.parametrize("page", ["commands", "settings", "tables", "marks", "schema"])
def test_every_row_of_the_reference_says_what_it_means(site, page):
    rows = [row("td") for row in reference(site, page)("tr") if row.td]
    assert rows and [cells[0].text for cells in rows if not cells[-1].text] == []


def test_the_reference_has_every_method_of_the_api(site):
    headings = {heading.text.strip("¶ \n") for heading in reference(site, "python")("h3")}
    assert {name for name in dir(seerdb.SeerDB) if not name.startswith("_")} <= headings


def shown_commands():
    for page, text in PAGES.items():
        for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
            for line in re.findall(r"^seerdb (.*)", block, re.MULTILINE):
                yield page, shlex.split(line, comments=True)
        for line in re.findall(r"`seerdb ([a-z][^`]*)`", text):
            yield page, shlex.split(line)


def test_every_command_in_a_page_exists_with_its_options():
    root = typer.main.get_command(app)
    for page, words in shown_commands():
        command = root
        while hasattr(command, "commands") and words:
            assert words[0] in command.commands, (page, words)
            command = command.commands[words.pop(0)]
        options = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= options, (page, words)


def test_every_setting_and_python_call_in_a_page_exists(site):
    settings = first_cells(reference(site, "settings")) | {"prompt", "words", "teller"}  # the last two are an example's
    for page, text in PAGES.items():
        assert set(re.findall(r"--set ([a-z_]+)[=.]", text)) <= settings, page
        assert set(re.findall(r"\bdb\.([a-z_]+)", text)) <= set(dir(seerdb.SeerDB)), page


def test_the_readmes_links_lead_somewhere():
    targets = re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text())
    assert targets and [target for target in targets if not (ROOT / target).exists()] == []
