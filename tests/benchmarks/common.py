"""Time and peak memory, and large databases made directly in SQL."""

import multiprocessing
import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from seerdb.store.database import id_of
from tests.support.project import ROOT, Project

DATA = ROOT / os.environ.get("SEERDB_TEST_DATA", "../shared/data")
SCORES_PER_SAMPLE = 36  # with scan grounding: 16 strips, Full and Marker, two options each


def timed(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def time_in(module):
    """A list that gains the duration of each of the module's calls."""
    spans = []
    module.register_forward_pre_hook(lambda *_: spans.append(time.perf_counter()))
    module.register_forward_hook(lambda *_: spans.append(time.perf_counter() - spans.pop()))
    return spans


@contextmanager
def scratch_project():
    with tempfile.TemporaryDirectory(prefix="seerdb-bench-") as folder:
        yield Project(Path(folder))


def command_cost(project, *arguments):
    """Seconds and peak GB of a whole command, start-up included."""
    started, process = time.perf_counter(), project.spawn(*arguments)
    process.stdout.read()
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, errors
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def fill(project, runs, samples):
    """In a process of its own, since a command's peak memory counts that of its parent."""
    filler = multiprocessing.get_context("spawn").Process(target=_fill, args=(project, runs, samples))
    filler.start()
    filler.join()
    assert filler.exitcode == 0


def _fill(project, runs, samples):
    """Scan-grounded SEER runs of seeded scores. The first 12 samples are real, and the model has answered one of them."""
    project.add(images=4)
    for run in runs:
        project.run("--limit", 1, "--set", f"params.seed={runs.index(run)}", name=run)
    with project.db.open_to_write() as connection:
        connection.execute(f"""
            SELECT setseed(0.5);
            INSERT INTO _samples BY NAME
            SELECT
                {id_of("d")} AS dataset_id, i AS position, 'x' || i AS sample_id, 'choice' AS kind, 'im' || i // 4 AS image_id,
                image_id || '.jpg' AS image_path, sha256(image_id) AS image_sha256, 640 AS width, 480 AS height,
                'thing ' || i % 97 AS subject, 'thing ' || i AS object,
                [['left_of', 'right_of'], ['above', 'below'], ['inside', 'contains']][i % 3 + 1] AS options,
                ['left_right', 'vertical', 'topology'][i % 3 + 1] AS family,
                options[i // 3 % 2 + 1] AS answer, answer AS relation, i % 5 = 0 AS hard,
                [0, 0, 300, 300] AS subject_box, [200, 100, 600, 400] AS object_box
            FROM range(12, {samples}) t(i);
            UPDATE _runs SET n_samples = {samples};
        """)
        for run in runs:
            connection.execute(f"""
                INSERT INTO _plans
                SELECT {id_of(run)}, i, 1, true, true, NULL, (x, y, x + 256, y + 192), (u, v, u + 256, v + 192), NULL
                FROM (
                    SELECT i, 384 * random() AS x, 288 * random() AS y, 384 * random() AS u, 288 * random() AS v
                    FROM range(12, {samples}) t(i)
                );
                INSERT INTO _steps (run_id, position, role, request, recipe, width, height, prompt, options)
                SELECT
                    {id_of(run)}, position, role, md5('{run} ' || position || role)::UUID, recipe, s.width, s.height,
                    replace(prompt, 'cat', s.subject), CASE WHEN is_grounding(role) THEN t.options ELSE s.options END
                FROM _samples s, (SELECT role, recipe, prompt, options FROM _steps WHERE run_id = {id_of(run)}) t
                WHERE position >= 12 ORDER BY position, role;
                INSERT INTO _results BY NAME
                SELECT *, [[-nll[1]], [-nll[2]]] AS logprobs, best_option(nll) AS best, nll_margin(nll) AS margin
                FROM (
                    SELECT
                        request, run_id AS paid_by, options AS continuations, [3 * random(), 3 * random()] AS nll,
                        random() AS seconds, 0.25 AS encoder_passes, 90 AS input_tokens, 2 AS output_tokens, now() AS computed_at
                    FROM _steps WHERE run_id = {id_of(run)} AND position >= 12
                );
            """)
