"""Progress is spooled apart from the steps and results, and must say what counting them says."""

import random
import shutil
from collections import Counter
from dataclasses import replace

import duckdb
import pytest

from seerdb.core.plans import Plan, Reading, Step
from seerdb.core.requests import Result, Score
from seerdb.store import tallies
from seerdb.store.bundles import load_bundle, write_bundle
from seerdb.store.flush import flush
from seerdb.store.results import ResultIndex, reading_table, replace_readings, stored_results
from seerdb.store.runs import all_runs
from seerdb.store.spool import Spool
from seerdb.store.upkeep import delete_run, rename_run

SAMPLES = 4


def counted(project):
    """Each run's row of run_progress and its bad scores, in plain Python."""
    steps = project.tuples("SELECT run_id, position, request FROM _steps")
    results = {row["request"]: row for row in project.rows("SELECT request, paid_by, nll FROM _results")}
    failures = {request for (request,) in project.tuples("SELECT request FROM _failures")}
    final = project.tuples("SELECT run_id, plan_version, position FROM _plans WHERE final")
    for run, run_id, version in project.tuples("SELECT run, run_id, plan_version FROM _runs ORDER BY run"):
        own = {request for owner, _, request in steps if owner == run_id}
        done = [results[request] for request in own & results.keys()]
        open_samples = {position for owner, position, request in steps if owner == run_id and request not in results}
        finished = sum(plan[:2] == (run_id, version) and plan[2] not in open_samples for plan in final)
        yield {
            "run": run,
            "planned": len(own),
            "done": len(done),
            "failed": len(own & failures),
            "pending": len(own - failures - results.keys()),
            "computed": sum(result["paid_by"] == run_id for result in done),
            "finished": finished,
            "complete": finished == SAMPLES,
            "bad_scores": sum(min(result["nll"]) < 0 for result in done),
        }


class Study:
    """Runs that share a few requests, so that steps and results meet in every order."""

    def __init__(self, project, seed):
        self.project, self.db, self.random = project, project.db, random.Random(seed)
        project.add(images=2, per_image=2)
        project.run("--grounder", "annotated", name="r0")
        self.first, self.spool = all_runs(self.db)["r0"], Spool(self.db)
        self.runs, self.made, self.index = {"r0": self.first}, 0, ResultIndex()
        self.start()

    def new_name(self):
        self.made += 1
        return f"r{self.made}"

    def some_run(self):
        return self.runs[self.random.choice(sorted(self.runs))]

    def request(self):
        return Score("m", None, str(self.oldest + self.random.randrange(12)), ("a", "b"))

    def start(self):
        self.oldest = 4 * self.made  # later runs share some requests with earlier ones
        run = replace(self.first, name=self.new_name())
        self.runs[run.name] = run
        self.spool.add_run(run)

    def plan(self):
        def steps():
            roles = self.random.sample(["full", "marker", "other"], self.random.randint(0, 3))
            return [Step(role, self.request(), self.random.choice([("a", "b"), ("b", "a")])) for role in roles]

        places = self.random.sample(range(SAMPLES), self.random.randint(1, SAMPLES))
        self.spool.add_plans(self.some_run(), [Plan(at, steps(), final=self.random.random() < 0.8) for at in places])

    def answer(self):
        def result(key, score):
            scored = Result(key, continuations=["a", "b"], logprobs=[[score], [-2.0]])
            return Result(key, error="no") if score is None else scored

        scores = self.random.choices([None, -1.0, -3.0, 0.5], [4, 4, 1, 2], k=3)
        self.spool.add_results(self.some_run(), [result(self.request().key, score) for score in scores])

    def work(self):
        for _ in range(self.random.randint(1, 4)):
            self.random.choice([self.plan, self.answer])()
        spooled = {file: file.read_bytes() for file in self.spool.files()}
        flush(self.db, index=self.random.choice([self.index, self.index, None]))
        if self.random.random() < 0.15:  # as after a kill between the commit and the deletion of the files
            for file, content in spooled.items():
                file.write_bytes(content)
            flush(self.db, index=self.index)

    def rename(self):
        rename_run(self.db, self.some_run().name, self.new_name())

    def regrade(self):
        rows = [(position, "full", Reading("a", "rule"), position > 0) for position in range(SAMPLES)]
        replace_readings(self.db, self.some_run(), reading_table(rows))

    def delete(self):
        delete_run(self.db, self.runs.pop(self.some_run().name).name, purge=self.random.random() < 0.5)
        self.index = ResultIndex()  # no run is live during a purge
        self.start()

    def travel(self):
        name, folder = self.some_run().name, self.project.folder / "bundle"
        with self.db.open_to_read() as connection:
            write_bundle(connection, [name], folder, [])
        delete_run(self.db, name, purge=True)
        self.index = ResultIndex()
        self.runs[name] = replace(self.first, name=self.new_name())  # which fails or answers some of them meanwhile
        self.answer()
        flush(self.db)
        load_bundle(self.db, folder)
        shutil.rmtree(folder)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 8))])
def test_progress_is_what_counting_gives_after_any_change(project, seed, monkeypatch):
    monkeypatch.setattr("seerdb.store.results._MOST_RECENT", 3)
    study, seen = Study(project, seed), Counter()
    changes = [study.work] * 22 + [study.start, study.rename, study.regrade, study.delete, study.travel]
    study.random.shuffle(changes)
    for change in [study.work, *changes]:
        change()
        flush(project.db)
        with project.db.open_to_read():
            study.runs, expected = all_runs(project.db), list(counted(project))
            assert expected == project.rows("""
                SELECT p.* EXCLUDE (model, n), coalesce(bad_scores, 0) AS bad_scores
                FROM run_progress p JOIN _runs USING (run) LEFT JOIN _run_tallies USING (run_id) ORDER BY run
            """), change.__name__
        seen.update(name for row in expected for name, value in row.items() if value)
    assert seen.keys() >= {"failed", "pending", "computed", "finished", "bad_scores"}
    with project.db.open_to_read() as connection:
        assert not tallies.has_drifted(connection)
    assert not project.rows("SELECT finding FROM store_check WHERE count > 0")


@pytest.mark.parametrize("edit", ["DELETE FROM _results WHERE rowid = 0", "UPDATE _results SET paid_by = NULL"])
def test_check_notices_rows_that_were_changed_by_hand_and_counts_again(project, edit):
    project.add(images=2, per_image=2)
    project.run("--grounder", "annotated")
    with duckdb.connect(project.db.path) as connection:
        connection.execute(edit)
    assert "counts of progress differ" in project.cli("check", code=1).stderr
    [row], [expected] = project.rows("SELECT done, computed FROM run_progress"), counted(project)
    assert row.items() <= expected.items() and expected["computed"] < expected["planned"]
    project.cli("check")


def test_the_index_misses_no_result_after_rows_have_moved():
    def store(*numbers):
        connection.execute("INSERT INTO _results SELECT printf('%032x', unnest(?))::UUID", [numbers])
        index.catch_up(connection)

    def found():
        blocks = index.likely(keys)
        return sorted(stored_results(connection, "key", blocks.keys(), blocks.values())["key"].to_pylist())

    connection, index = duckdb.connect().execute("CREATE TABLE _results (request UUID)"), ResultIndex()
    keys = [f"{number:032x}" for number in (0, 1, 2, 3, 16**12 - 1, 16**12 + 1)]  # the last has the tag of the second
    connection.execute("INSERT INTO _results SELECT uuid() FROM range(70000); DELETE FROM _results")
    store(1, 2)
    assert index.likely(keys[:5]) == dict.fromkeys(keys[1:3], 1) and found() == keys[1:3]
    connection.execute("CREATE OR REPLACE TABLE _results AS FROM _results")  # as a checkpoint may close the gap
    assert found() == keys[1:3]
    store(3, 16**12 - 1)
    assert found() == keys[1:5]
