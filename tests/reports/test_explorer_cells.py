"""Every number in the explorer opens the samples that it counts, on runs with unparsed, failed and pending samples."""

import html
import re
from functools import cache
from urllib.parse import parse_qs, urlsplit

import pytest

import seerdb
from seerdb.reports.explorer.app import create_app
from seerdb.reports.tables import catalog
from tests.support.project import SCORER, TALKER
from tests.support.reports import forget, further, number, page
from tests.support.tables import question_rows, relation_rows, write_jsonl

# Whole numbers that open nothing: they name a row, or count requests, replies, cards or resampled halves.
NOT_OF_SAMPLES = {
    *("n_options", "answer_position", "tau", "repeats", "tokens", "rank", "missing", "no_probes"),
    *("cut_off_replies", "unparsed_replies", "failed_replies", "pending_replies"),
    *("efficiency", "integrity", "audit_agreement", "recap_cost", "recap_low_cost", "recap_paired", "recap_veto"),
    *("recap_prompts", "recap_prompt_agreement"),
}
ROWS = "SELECT run, position, family, predictions['direct'] = answer AS known FROM run_samples"


def known(context):
    return f"SELECT run, family, count(*) AS n, count_if(known) AS known FROM ({ROWS}) WHERE {context.chosen()} GROUP BY ALL"


class OwnReport(seerdb.Report):
    tables = (known,)
    counted = {"known": seerdb.Counted(ROWS, keys=["family"], flags=["known"])}  # noqa: RUF012


class Own(seerdb.Method):
    report = OwnReport

    def plan(self, item, results):
        return [self.score("direct", None, f"{item.sample_id} {item.subject}", item.options)]


@pytest.fixture(scope="module")
def site(new_project):
    project = new_project()
    rows = relation_rows(project.folder, images=10, per_image=4)
    project.add(rows=[row | {"hard": number % 3 == 0} for number, row in enumerate(rows)])
    statements = [row | {"options": None, "answer": ("yes", "no")[number % 3 == 0]} for number, row in enumerate(rows)]
    project.add("claims", [row | {"relation": ("left_of", "above")[n % 2]} for n, row in enumerate(statements[:24])])
    questions = [row | {"category": "ab"[n % 3 == 0]} for n, row in enumerate(question_rows(project.folder / "q", 24))]
    others = [row | {"question": "Is it another?"} if n % 2 else row for n, row in enumerate(questions)]
    for name, own in (("questions", questions), ("others", others)):
        project.cli("import", "table", write_jsonl(project.folder / "q" / f"{name}.jsonl", own), "--name", name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAKE_FAIL", "Find the cat and the dog|labelled S is the cup|Where is the kite")
        project.run(
            *("--set", "reciprocal=true", "--set", "controls=auto_crop", "--set", "tau=0.625"), model=TALKER, code=1
        )
        patch.setenv("FAKE_FAIL", "vase")
        project.run("--set", "probes=constraint", method="recap", dataset="claims", name="recap", code=1)
        patch.setenv("FAKE_FAIL", "number 2")
        asked = ("--set", "controls=blind", "--set", "repeats=2", "--set", "grader=standard")
        project.run(*asked, method="qa", dataset="questions", model=TALKER, name="qa", code=1)
        patch.setenv("FAKE_FAIL", "number 4")
        project.run("--set", "params.seed=1", method="qa", dataset="others", model=TALKER, name="qa2", code=1)
    forget(project, "r", "position % 11 = 3 AND role = 'marker' OR position = 9 AND role = 'full'")
    forget(project, "recap", "position = 5 AND role = 'orig' OR position = 8 AND role LIKE 'recap_img%'")
    forget(project, "qa", "position = 6 AND role = 'answer' OR position = 7 AND role = 'blind'")
    with project.db.open_to_write() as connection:
        connection.execute("""
            INSERT INTO _audit_labels BY NAME
            SELECT kind AS audit, kind, dataset_id, position, 'c' || position AS card, 'pair_correct' AS question,
                'yes' AS label_a, CASE WHEN position % 3 = 0 THEN 'no' ELSE 'yes' END AS label_b,
                [s.x1, s.y1, s.x2, s.y2, o.x1, o.y1, o.x2, o.y2] AS boxes
            FROM (SELECT dataset_id, position, subject_box AS s, object_box AS o FROM _plans JOIN _runs USING (run_id) WHERE valid),
                unnest(['semantic', 'grounding']) t(kind)
        """)
    states = set(project.tuples("SELECT run, status FROM decisions"))
    assert {("qa", "unparsed"), *((run, s) for run in ("r", "recap", "qa") for s in ("failed", "pending"))} <= states
    with project.db.open_to_read():
        yield project, create_app(project.db).test_client()


def samples(client, url="/samples", **query):
    """The ids on a gallery of one page."""
    text = page(client, url, **query)
    links = re.findall(r'href="(/sample\?[^"]+)"', text)
    ids = {parse_qs(urlsplit(html.unescape(link)).query)["id"][0] for link in links}
    assert len(ids) == number("total", text)
    return ids


def cells(text):
    """Each row's (link, value), by column."""
    for row in text.partition("<tbody>")[2].split("<tr>")[1:]:
        found = re.findall(r'data-column="([^"]+)"[^>]*>(?:<a href="([^"]+)">)?([^<]*)<', row)
        yield {column: (link, value) for column, link, value in found}


def check_tables(client, run, rows=slice(None)):
    """Opens every linked cell in these rows of every tab, and gives the names of the tables that have one."""

    @cache
    def opened(link):
        text = page(client, link)
        return number("total", text), number("among", text)

    linked = set()
    for tab, table in re.findall(r'href="(/run\?run=\w+&amp;table=(\w+))"', page(client, "/run", run=run)):
        for row in list(cells(page(client, tab)))[rows]:
            for column, (link, value) in row.items():
                if not link:
                    assert not value.isdigit() or {table, column} & NOT_OF_SAMPLES, f"{table}.{column} opens nothing"
                    continue
                linked.add(table)
                total, among = opened(link)
                if value.isdigit():
                    assert total == int(value), (table, column, link)
                elif among is None:  # such as an AUROC, which rests on its whole row
                    assert total == int(row["n"][1]), (table, column, link)
                else:
                    is_percent = len(value.partition(".")[2]) == 1
                    expected = f"{100 * total / among:.1f}" if is_percent else f"{total / among:.3f}"
                    assert value == expected, (table, column, link)
    return linked


@pytest.mark.parametrize(("run", "method"), [("r", "seer"), ("recap", "recap"), ("qa", "qa")])
@pytest.mark.parametrize("rows", [slice(-1, -10, -4), further(slice(None))], ids=["some", "all"])
def test_every_linked_cell_opens_its_own_count(site, run, method, rows, monkeypatch):
    monkeypatch.setattr("seerdb.reports.explorer.gallery_page.PAGE", 1)  # cards are most of a gallery's time
    listed = {name for name, spec in catalog.TABLES.items() if spec.method == method and not spec.across_runs}
    assert check_tables(site[1], run, rows) >= listed - NOT_OF_SAMPLES - {"tool_scores"}  # only a loaded run has it


@pytest.mark.parametrize("has_policy", [False, further(True)])
def test_so_does_that_of_a_users_method(project, monkeypatch, has_policy):
    project.add(images=4)
    monkeypatch.setenv("FAKE_FAIL", "s3 ")
    project.run(method=f"{__name__}:Own", model=SCORER, code=1)
    forget(project, "r", "position = 5")
    if has_policy:
        first = "SELECT run, sample_id, CASE WHEN position <> 1 THEN options[1] END AS prediction FROM run_samples"
        (policy := project.folder / "first.sql").write_text(first)
        project.cli("add", "policy", policy)
    linked = check_tables(create_app(project.db).test_client(), "r")
    assert linked == ({"known", "policies", "ablation"} if has_policy else {"known", "policies"})


def test_a_cell_opens_the_very_samples(site):
    project, client = site
    answered = """
        SELECT sample_id, any_value(source) FILTER (policy = 'seer') AS source,
            bool_or(correct AND policy = 'full') AS was_right, bool_or(correct AND policy = 'seer') AS is_right
        FROM decisions WHERE run = 'r' AND policy IN ('full', 'marker', 'seer') GROUP BY sample_id HAVING bool_and(status = 'done')
    """
    rows = project.rows(answered)
    whole, *_ = cells(page(client, "/run", run="r"))
    fixed = {row["sample_id"] for row in rows if row["is_right"] and not row["was_right"]}
    assert samples(client, whole["fixed"][0]) == samples(client, run="r", outcome="fixed") == fixed != set()
    geometry, *_ = cells(page(client, "/run", run="r", table="source"))
    full = {row["sample_id"] for row in rows if row["source"] == "geometry" and row["was_right"]}
    assert samples(client, geometry["full"][0]) == full != set()
    wrong = {each for (each,) in project.tuples("SELECT sample_id FROM seer_errors WHERE blame = 'wrong_box'")}
    assert samples(client, run="r", blame="wrong_box") == wrong != set()

    text = page(client, "/main-table", run="r", columns="policy")
    links = re.findall(r'href="(/samples[^"]+)"[^>]*>([\d.]+) \((\d+) of 40\)', text)
    assert len(links) == 7 and all(
        f"{100 * len(samples(client, link)) / int(n):.1f}" == score for link, score, n in links
    )


def test_an_outcome_does_not_change_what_is_accepted(site):
    project, client = site
    ranked = project.rows(
        "SELECT sample_id, correct FROM risks JOIN run_samples USING (run, sample_id) "
        "WHERE run = 'recap' AND risk = 'confidence' ORDER BY value, position"
    )
    kept = ranked[: -(-len(ranked) * 7 // 10)]
    wrong = {row["sample_id"] for row in kept if not row["correct"]}
    curve = cells(page(client, "/run", run="recap", table="recap_curves"))
    cell = next(row["accepted"][0] for row in curve if row["coverage"][1] == "0.700")
    assert samples(client, cell) == {row["sample_id"] for row in kept}
    assert samples(client, f"{cell}&outcome=wrong") == wrong != set()
    assert samples(client, run="recap", risk="confidence", coverage=0.7, outcome="wrong") == wrong

    offered = re.search(r'name="risk".*?</select>', page(client, run="recap"), re.S)[0]
    present = {risk for (risk,) in project.tuples("SELECT risk FROM risks")}
    assert set(re.findall(r'value="(\w+)"', offered)) == present and "prompt_sc" not in present


def test_two_runs_pair_as_in_compare(site):
    project, client = site
    ours, theirs = (
        {row["sample_id"]: row for row in project.rows("FROM answers WHERE run = ?", run)} for run in ("qa", "qa2")
    )
    same = [f"q{n}" for n in range(0, 24, 2)]  # the others share only their ids
    said = [{each: side[each]["prediction"] or side[each]["status"] for each in same} for side in (ours, theirs)]
    differing = {each for each in same if said[0][each] != said[1][each]}
    assert {"unparsed", "failed"} <= {side[each]["status"] for each in differing for side in (ours, theirs)}
    differing -= {each for each in same for side in (ours, theirs) if side[each]["status"] == "pending"}
    assert samples(client, run="qa", differs="qa2") == differing
    [compared] = project.rows("FROM compare_runs('qa2', 'qa')")
    for outcome in ("fixed", "broken"):
        found = samples(client, run="qa", against="qa2", outcome=outcome)
        assert len(found) == compared[outcome] and found == samples(client, run="qa", differs="qa2", outcome=outcome)
    assert compared["fixed"] + compared["broken"] > 0


def test_a_tau_holds_from_the_slider_to_the_sample(site):
    project, client = site
    [main] = project.rows("FROM seer_main WHERE run = 'r' AND family = 'all'")
    own = client.get("/tau?run=r&tau=0.625").json
    assert (own["tau"], own["accuracy"]) == ("0.625", f"{main['seer']:.1f}")
    assert len(samples(client, own["links"]["accuracy"])) == round(main["seer"] * main["answered"] / 100)
    assert number("total", page(client, own["links"]["answered"])) == int(own["answered"]) == main["answered"] < 40

    low = client.get("/tau?run=r&tau=0").json["links"]["geometry_coverage"]
    moved = min(samples(client, low) - samples(client, own["links"]["geometry_coverage"]))
    [link] = re.findall(rf'href="(/sample\?[^"]*id={moved}&[^"]+)"', page(client, low))
    text = page(client, link)
    assert "which reaches tau 0." in text and re.search(r'>seer<span.*</td>\s*<td data-column="source">geometry<', text)
    assert "reaches tau" not in page(client, "/sample", run="r", id=moved)


@pytest.mark.parametrize(
    "filters", [{"tau": 0, "policy": "geometry_full"}, *map(further, ({}, {"tau": 0}, {"policy": "auto_crop"}))]
)
def test_a_samples_page_has_the_answer_of_its_card(site, filters):
    _, client = site
    gallery = page(client, "/samples", run="r", **filters)
    cards = re.findall(r'<a href="(/sample\?[^"]+)">.*?<span class="few-lines">([✓✗]?) (\w+)', gallery, re.DOTALL)
    assert {sign for _, sign, _ in cards} == {"✓", "✗", ""}
    for link, sign, answer in {card[1:]: card for card in cards}.values():  # one of each outcome
        text = page(client, link)
        assert f"<b>{sign or '?'} {answer}</b>" in text, link
    assert ("For the final policy, seer:" in text) == ("policy" in filters)
    assert all(("own tau, not at 0." in each) == (len(filters) == 2) for each in (gallery, text))


def test_an_answer_that_tables_do_not_count_is_not_judged_anywhere(site):
    project, client = site
    right, wrong, unfinished = (
        samples(client, run="qa", policy="direct", outcome=each) for each in ("right", "wrong", "unfinished")
    )
    assert len(right | wrong | unfinished) == len(right) + len(wrong) + len(unfinished) == 24 and unfinished
    [(sample, status), *_] = project.tuples("""
        SELECT sample_id, s.status FROM run_samples s JOIN seer_evidence e USING (run, sample_id)
        WHERE run = 'r' AND s.status <> 'done' AND e.prediction IS NOT NULL ORDER BY ALL
    """)
    shown = project.cli("show", "r", sample).stdout
    assert re.search(rf"\nseer +geometry +\w+ +[-–—] +{status}\n", shown) and "it is compared with are in" in shown
    figure = ("export", "figure", "r", sample, "--out", project.folder / "figure.png")
    assert "only at the run's own tau" in project.refused(*figure, "--at", "tau=0", "--policy", "geometry_full")


def test_an_address_that_names_no_cell_is_refused(site):
    rows = ("[", "{}", '{"n_options": "x", "answer_position": 1}', '{"n_options": [2], "answer_position": 1}')
    queries = [{"cell": "position:n", "row": row} for row in rows] + [{"cell": "sweep:n", "row": '{"tau": "x"}'}]
    for query in (*queries, {"cell": "nope:n"}, {"cell": "main:gain"}, {"against": "nope"}):
        assert site[1].get("/samples", query_string={"run": "r", **query}).status_code == 404, query
