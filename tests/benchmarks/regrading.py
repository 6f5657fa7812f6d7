"""Regrading 100,000 replies of 1 kB, each with options of its own."""

import random

import pyarrow as pa

from seerdb.store.database import id_of
from tests.benchmarks.common import command_cost, scratch_project
from tests.support.project import TALKER
from tests.support.tables import write_image

REPLIES = 100_000
WORDS = (
    "the a of is to near far from image shows small large object table edge shadow camera appears not than it".split()
)
# Most reasoned replies declare their answer, as 9 in 10 of GPT-4o's on MMMU-Pro do. The rest take every rule.
ENDINGS = ["\n\nAnswer: {0}"] * 6 + [
    " The answer is ({0}) {1}.",
    " So \\boxed{{{0}}}",
    "\n\n{0}. {1}",
    " It must be the {1}.",
]


def rows():
    draw = random.Random(0)
    sentences = [" ".join(draw.choices(WORDS, k=draw.randint(8, 20))).capitalize() + "." for _ in range(5000)]
    for position in range(1, REPLIES):
        options, place = [f"{thing} {position}" for thing in ("cup", "lamp", "sofa", "door")], draw.randrange(4)
        ending = draw.choice(ENDINGS).format("ABCD"[place], options[place])
        reply = " ".join(draw.choices(sentences, k=30))[: 999 - len(ending)] + "." + ending
        yield {"position": position, "options": options, "answer": options[place], "reply": reply}


def fill(project):
    write_image(project.folder / "a.png")
    project.add(rows=[{"image": "a.png", "question": "Which?", "options": ["cup", "lamp"], "answer": "A"}])
    project.run("--set", "grader=exact", method="qa", model=TALKER)
    with project.db.open_to_write() as connection:
        connection.register("made", pa.Table.from_pylist(list(rows())))
        connection.execute(f"""
            INSERT INTO _samples
            SELECT s.* REPLACE (
                m.position AS position, m.position AS sample_id, m.position AS image_id, m.options AS options, m.answer AS answer
            )
            FROM _samples s, made m;
            INSERT INTO _plans SELECT p.* REPLACE (m.position AS position) FROM _plans p, made m;
            INSERT INTO _steps SELECT t.* REPLACE (m.position AS position, md5(m.reply)::UUID AS request) FROM _steps t, made m;
            INSERT INTO _results SELECT r.* REPLACE (md5(m.reply)::UUID AS request, m.reply AS reply) FROM _results r, made m;
            UPDATE _runs SET n_samples = {REPLIES} WHERE run_id = {id_of("r")};
        """)


if __name__ == "__main__":
    with scratch_project() as project:
        fill(project)
        seconds, _ = command_cost(project, "regrade", "r")
        [(accuracy, unparsed)] = project.tuples("SELECT accuracy, unparsed FROM qa_main")
    print(f"Regrading {REPLIES:,} replies of 1 kB, with start-up and the table: {seconds:.1f} s (target 10)")
    print(f"  {accuracy:.1f}% read as they were meant, {unparsed:,} unparsed")
