"""Whether a run's scores measure what its model says: DATABASE RUN...

Each scored prompt is put to the model again for a greedy reply. Prints, by kind of prompt, the median `option_mass`
and how often the scored choice is that reply, where the standard grader reads one.
"""

import re
import sys
from collections import defaultdict
from statistics import median

import seerdb
from seerdb.core.requests import Generate, Job
from seerdb.methods.prompts import option_word
from seerdb.reports.sample import trace_sample
from seerdb.store.database import Database
from tests.support.running import answer_all, open_runner

REPLY_TOKENS = 24
_STEPS = """
    SELECT DISTINCT ON (request) sample_id, role, prompt, t.options, prediction, option_mass, lettered
    FROM _steps t JOIN _run_samples USING (run_id, position) JOIN step_answers USING (run, sample_id, role)
    WHERE run = ? AND option_mass IS NOT NULL ORDER BY request, position
"""


def kind_of(role):
    return re.sub(r"_(subject|object)_[xy]\d|__.*|_\d+$", "", role)


def compare(database, run):
    [about] = database.rows("FROM runs WHERE run = ?", [run])
    steps, by_view = database.rows(_STEPS, [run]), defaultdict(list)
    traces = {sample: trace_sample(database, run, sample) for sample in {step["sample_id"] for step in steps}}
    for step in steps:
        view = traces[step["sample_id"]].views().get(step["role"])
        step["request"] = Generate("m", view, step["prompt"], REPLY_TOKENS)
        by_view[view].append(step["request"])
    replies = answer_all(open_runner(about["model"]), [Job(view, own) for view, own in by_view.items()])
    kinds = defaultdict(list)
    for step in steps:
        result, words = replies[step["request"].key], tuple(map(option_word, step["options"]))
        reply = seerdb.Reply(
            result.reply, words, bool(step["lettered"]), cut_off=result.cut_off, question=step["prompt"]
        )
        said = seerdb.read_reply(reply).prediction
        kinds[kind_of(step["role"])].append(
            (step["option_mass"], said == option_word(step["prediction"]) if said else None)
        )
    for kind, rows in sorted(kinds.items()):
        masses, read = [mass for mass, _ in rows], [agrees for _, agrees in rows if agrees is not None]
        print(
            f"{run:24}{kind:16}{len(rows):5} prompts   median mass {median(masses):.3f}, lowest {min(masses):.3f}   "
            f"the reply on {sum(read)} of {len(read)} read",
            flush=True,
        )


if __name__ == "__main__":
    for each in sys.argv[2:]:
        compare(Database(sys.argv[1]), each)
