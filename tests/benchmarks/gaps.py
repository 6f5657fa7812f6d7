"""Explaining the gap between two runs of 100,000 samples, with replies of 1 kB and a prompt of their own."""

from seerdb.store.database import id_of
from tests.benchmarks import regrading
from tests.benchmarks.common import command_cost, scratch_project


def add_second_run(project):
    """On a copy of the dataset under other ids. A third of its replies are others."""
    project.add("e", rows=[{"image": "a.png", "question": "Which?", "options": ["cup", "lamp"], "answer": "A"}])
    project.run("--set", "grader=exact", method="qa", dataset="e", model=regrading.TALKER, name="s")
    first, second = id_of("r"), id_of("s")
    with project.db.open_to_write() as connection:
        connection.execute(f"""
            INSERT INTO _samples SELECT * REPLACE ({id_of("e")} AS dataset_id, 'e' || sample_id AS sample_id)
            FROM _samples WHERE dataset_id = {id_of("d")} AND position > 0;
            INSERT INTO _plans SELECT * REPLACE ({second} AS run_id) FROM _plans WHERE run_id = {first} AND position > 0;
            INSERT INTO _steps SELECT * REPLACE ({second} AS run_id, md5('s' || request)::UUID AS request, prompt || ' Be brief.' AS prompt)
            FROM _steps WHERE run_id = {first} AND position > 0;
            INSERT INTO _results
            SELECT * REPLACE (md5('s' || request)::UUID AS request, {second} AS paid_by, if(hash(request) % 3 = 0, 'B', reply) AS reply)
            FROM _results SEMI JOIN (FROM _steps WHERE run_id = {first} AND position > 0) USING (request);
            UPDATE _runs SET n_samples = {regrading.REPLIES} WHERE run_id = {second};
        """)


if __name__ == "__main__":
    with scratch_project() as project:
        regrading.fill(project)
        add_second_run(project)
        project.cli("regrade", "r", "s")
        seconds, memory = command_cost(project, "diff", "r", "s")
    print(f"The gap between two runs of {regrading.REPLIES:,} samples, with start-up: {seconds:.1f} s, {memory:.1f} GB")
