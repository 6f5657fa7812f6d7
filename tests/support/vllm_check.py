"""Hold the installed vLLM, as seerdb starts it, to the local runner, on real SmolVLM-256M in float32. Exits 1 on a mismatch.

A first run is killed half-way with kill -9. It must leave no process, and is then resumed.
"""

import sys
import time
from collections import Counter

import psutil
from scipy.stats import chi2_contingency

from seerdb.core.requests import Generate, Job, Sampling
from seerdb.engine.loop import execute
from seerdb.engine.models import model_loader
from seerdb.runners.registry import find_model, settings_class
from seerdb.runners.served.vllm_command import find_command
from seerdb.runs.spec import RunSpec
from tests.benchmarks.common import DATA, scratch_project
from tests.benchmarks.scoring import JOBS, ask_for_replies
from tests.support.processes import is_alive
from tests.support.project import ROOT, SMOLVLM, wait_until
from tests.support.running import answer_all

MODELS = {"vllm": f"vllm:{SMOLVLM}", "local": SMOLVLM}
SHARED = {"dtype": "float32"}
# By name: the method, dataset, number of samples and settings.
RUNS = {
    "replies": ("qa", "d", 12, {"max_tokens": 24}),
    "seer": ("seer", "seer", 2, {}),
    "recap": ("recap", "recap", 4, {}),
    "conversation": ("zoom:Zoom", "choices", 2, {}),
}
TOLERANCE, DRAWS, LEAST_P = 1e-3, 200, 0.001


def verdict(finding, is_right):
    print(f"{finding}: {'ok' if is_right else 'MISMATCH'}", flush=True)
    return is_right


def add_datasets(project):
    photographs = sorted((DATA / "coco/val2017").glob("*.jpg"))[:3]
    ask_for_replies(project, photographs)
    choice = {"question": "Is this indoors or outdoors?", "options": ["indoors", "outdoors"], "answer": "indoors"}
    project.add("choices", [choice | {"image": str(path)} for path in photographs])
    for name, (arguments, _) in JOBS.items():
        project.cli("import", *arguments, "--name", name)


def leaves_no_process_when_killed(project):
    method, dataset, samples, settings = RUNS["replies"]
    given = [
        part for key, value in (SHARED | settings | {"concurrency": 1}).items() for part in ("--set", f"{key}={value}")
    ]
    options = ["--dataset", dataset, "--model", MODELS["vllm"], "--name", "vllm-replies", "--limit", samples]
    with project.spawn("run", method, *options, *given) as run:
        try:
            for line in run.stderr:
                print(f"  {line}", end="", flush=True)
                if "vLLM is ready" in line:
                    break
            wait_until(lambda: run.poll() is not None or has_answers(project), 600)
            if run.poll() is not None:
                sys.exit(f"The run ended by itself. {run.stderr.read()}")
            started = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
        finally:
            run.kill()
    psutil.wait_procs([psutil.Process(pid) for pid in started if is_alive(pid)], timeout=10)
    left = list(filter(is_alive, started))
    return verdict(f"After kill -9, {len(left)} of its {len(started)} processes are left", started and not left)


def has_answers(project):
    time.sleep(1)  # each look holds the file for a moment
    return project.value("SELECT count(reply) FROM steps") > 0


def answer(project, side):
    """Makes all runs with one opening of the model. Returns how much each computed, and some sampled replies."""
    with model_loader() as loader:
        computed = {}
        for name, (method, dataset, samples, settings) in RUNS.items():
            spec = RunSpec(method, dataset, MODELS[side], f"{side}-{name}", samples, SHARED | settings)
            outcome = execute(project.db, spec, loader, quiet=True)
            if outcome.problems:
                sys.exit("\n".join(outcome.problems))
            computed[name] = outcome.computed
        runner = loader.runner(find_model(MODELS[side], settings_class(MODELS[side])(**SHARED)))
        return computed, sampled(runner, DRAWS), sampled(runner, DRAWS // 10)


def sampled(runner, draws):
    sampling = Sampling(temperature=1.3, top_p=0.9, top_k=4, seed=1)
    requests = [Generate("m", None, "Name a colour.", 1, sampling, repeat) for repeat in range(draws)]
    results = answer_all(runner, [Job(None, requests)], close=False)
    return [results[request.key].reply for request in requests]


def both(project, name, query):
    return (project.tuples(f"{query} AND run = ? ORDER BY ALL", f"{side}-{name}") for side in MODELS)


def scores_agree(project, name):
    ours, theirs = both(project, name, "SELECT sample_id, role, option, sum_nll FROM option_scores WHERE true")
    gap = max(abs(a[-1] - b[-1]) for a, b in zip(ours, theirs, strict=True))
    decided, expected = both(project, name, "SELECT sample_id, policy, prediction FROM decisions WHERE true")
    equal = sum(a == b for a, b in zip(decided, expected, strict=True))
    finding = f"{name}: {len(ours)} scores within {gap:.1e}, and {equal} of {len(decided)} decisions equal"
    return verdict(finding, gap <= TOLERANCE and decided == expected)


def replies_agree(project, name):
    ours, theirs = both(project, name, "SELECT sample_id, role, reply FROM steps WHERE reply IS NOT NULL")
    return verdict(f"{name}: {len(set(ours) & set(theirs))} of {len(theirs)} equal", ours and ours == theirs)


def samples_agree(ours, again, theirs):
    """A seed gives other replies than locally, so their distributions are compared."""
    counts = [Counter(ours), Counter(theirs)]
    replies = counts[0].keys() | counts[1].keys()
    p = chi2_contingency([[each[reply] for reply in replies] for each in counts]).pvalue
    repeated = sum(a == b for a, b in zip(ours, again, strict=False))
    finding = f"sampled: {dict(counts[0].most_common())} against {dict(counts[1].most_common())}, p = {p:.2g}"
    is_right = p > LEAST_P and len(replies) > 1 and None not in replies and repeated == len(again)
    return verdict(f"{finding}; {repeated} of {len(again)} the same when asked again", is_right)


def main():
    if not find_command():
        sys.exit("No vllm command is on the PATH. CONTRIBUTING.md says how to install one.")
    if not DATA.is_dir():
        sys.exit(f"No sample data at {DATA}; set SEERDB_TEST_DATA.")
    sys.path.append(str(ROOT / "examples/zoom"))
    with scratch_project() as project:
        add_datasets(project)
        agreed = [leaves_no_process_when_killed(project)]
        (computed, ours, again), (in_all, theirs, _) = (answer(project, side) for side in MODELS)
        rest, whole = computed["replies"], in_all["replies"]
        agreed.append(verdict(f"Its resume computed {rest} of {whole} replies", 0 < rest < whole))
        agreed += [scores_agree(project, "seer"), scores_agree(project, "recap")]
        agreed += [replies_agree(project, "replies"), replies_agree(project, "conversation")]
        agreed.append(samples_agree(ours, again, theirs))
        left = psutil.Process().children(recursive=True)
        agreed.append(verdict(f"At the end, {len(left)} processes are left", not left))
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
