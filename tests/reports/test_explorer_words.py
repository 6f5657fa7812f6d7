"""What the explorer says in words: RECAP's codes, why a run is unfinished, and which runs are worth comparing."""

import pytest
from bs4 import BeautifulSoup

import seerdb
from seerdb.reports.explorer.app import create_app
from tests.support.project import TALKER
from tests.support.reports import page


class Fixed:
    def __init__(self, reply):
        self.reply = reply

    def predict(self, image_path, question, image_bytes):
        return self.reply


def soup(client, path, **query):
    return BeautifulSoup(page(client, path, **query), "html.parser")


def test_every_probe_and_risk_of_recap_has_its_meaning(project):
    project.add(images=2, statements=1)
    project.run("--set", "probes=all", method="recap")
    client = create_app(project.db).test_client()
    [(sample_id,)] = project.tuples("SELECT min(sample_id) FROM risks")
    sample = soup(client, "/sample", run="r", id=sample_id)
    probes, risks = sample.select("h3.role .note"), sample.select("td[data-column=risk]")
    assert len(probes) == project.value(f"SELECT count(*) FROM steps WHERE sample_id = '{sample_id}'")
    assert all(probe.text for probe in probes) and len(risks) == 21 and all(risk.span for risk in risks)
    for table, code in (("recap_cost", "vcd"), ("recap_mechanism", "recap_img_pair")):
        assert f"{code}: " in soup(client, "/run", run="r", table=table).select_one(".meanings").text


@pytest.mark.soak
def test_a_runs_page_gives_the_arguments_of_a_model_object(project):
    project.add(images=1)
    seerdb.connect(project.db.path).run("qa", "d", Fixed("leftward"), name="r")
    assert (
        "params.replyleftward"
        in soup(create_app(project.db).test_client(), "/run", run="r").select_one("#settings").text
    )


@pytest.mark.soak
def test_a_failed_run_gives_its_error_and_runs_on_its_dataset_are_offered_first(project, monkeypatch):
    project.add(images=2)
    project.add("a", images=1)
    project.run(model=TALKER, dataset="a", name="elsewhere")
    project.run(model=TALKER, name="whole")
    monkeypatch.setenv("FAKE_FAIL", "Where is")
    project.run("--set", "params.seed=2", model=TALKER, name="my run", code=1)
    client = create_app(project.db).test_client()
    said = soup(client, "/run", run="my run").select_one("#unfinished").text
    assert project.value("SELECT max(error) FROM steps") in said and "seerdb resume 'my run'" in said
    assert not soup(client, "/run", run="whole").select("#unfinished")
    offered = soup(client, "/samples", run="my run").select("[name=differs] optgroup")
    assert [(group["label"], group.text) for group in offered] == [("On d", "whole"), ("On a", "elsewhere")]
