"""What users wait for: each command as a whole process, or its Python call, on a study of photographs and an instant model."""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from tests.support.tables import NAMES, OPTION_SETS, write_jsonl

ROOT = Path(__file__).parents[2]
PHOTOGRAPHS = ROOT / os.environ.get("SEERDB_TEST_DATA", "../shared/data") / "coco/val2017"
QUESTIONS_PER_IMAGE = 4
MODEL = "tests.benchmarks.commands:Instant"
CORRECT = "SELECT run, sample_id, policy, correct FROM decisions"


class Instant:
    """Is handed every view as a file and as bytes, and decodes none. Its scores are seeded by the last few bytes."""

    version = "1"

    def score(self, image_path, question, image_bytes, options):
        chance = random.Random(question.encode() + image_bytes[-32:])
        return [[-3 * chance.random()] for _ in options]

    def predict(self, image_path, question, image_bytes):
        chance = random.Random(question)
        if not (names := [part.split('"')[0] for part in question.split('"label": "')[1:]]):
            return chance.choice(["left", "right", "above", "below"])
        corners = [(chance.randrange(650), chance.randrange(650)) for _ in names]
        boxes = [[x, y, x + chance.randrange(50, 350), y + chance.randrange(50, 350)] for x, y in corners]
        return json.dumps([{"label": name, "bbox_2d": box} for name, box in zip(names, boxes, strict=True)])


def write_inputs(folder, samples):
    """COCO's photographs come round again, each time with a byte or two more, so that every file is another image."""
    photographs, chance, rows = sorted(PHOTOGRAPHS.glob("*.jpg")), random.Random(0), []
    for number in range(samples):
        image = number // QUESTIONS_PER_IMAGE
        if not number % QUESTIONS_PER_IMAGE:
            (folder / f"{image}.jpg").write_bytes(photographs[image % len(photographs)].read_bytes() + b"%d" % image)
        subject, object = (f"{name} {number}" for name in chance.sample(NAMES, 2))
        options = chance.choice(OPTION_SETS)
        row = {"id": f"s{number}", "image": f"{image}.jpg", "subject": subject, "object": object}
        rows.append(row | {"options": options, "answer": chance.choice(options)})
    write_jsonl(folder / "d.jsonl", rows)
    sweep = {"method": "seer", "name": "tau-{tau}", "settings": {"tau": [n / 100 for n in range(100)]}}
    datasets = [{"name": "few", "format": "table", "path": str(write_jsonl(folder / "few.jsonl", rows[:20]))}]
    (folder / "sweep.yaml").write_text(json.dumps({"datasets": datasets, "models": [MODEL], "runs": [sweep]}))


def seer(name, **settings):
    given = "".join(f" --set {key}={value}" for key, value in settings.items())
    command = f"run seer --dataset d --model {MODEL} --name {name} --set controls=all{given}"
    return command, lambda db: db.run("seer", "d", MODEL, name=name, controls="all", quiet=True, **settings)


def beside(db, name):
    import seerdb

    return seerdb.connect(db.path.with_name(name))


# By name: the command and its Python call. Later ones rest on earlier ones.
JOBS = {
    "help": ("--help", None),
    "import": ("import table d.jsonl --name d", lambda db: db.import_dataset("table", "d.jsonl", name="d")),
    "run": seer("r", tau=0.5),
    "report": ("report --out report", lambda db: db.write_report("report")),
    "bundle": ("export bundle r --out bundle", lambda db: db.export_bundle("r", "bundle")),
    "sweep": ("run sweep.yaml --db sweep.duckdb", lambda db: beside(db, "sweep.duckdb").run_experiment("sweep.yaml")),
    "sweep-again": (
        "run sweep.yaml --db sweep.duckdb",
        lambda db: beside(db, "sweep.duckdb").run_experiment("sweep.yaml"),
    ),
    "load-bundle": ("load-bundle bundle --db copy.duckdb", lambda db: beside(db, "copy.duckdb").load_bundle("bundle")),
    "resume": ("resume r", lambda db: db.resume("r")),
    "dry-run": ("resume r --dry-run", lambda db: db.resume("r", dry_run=True)),
    "run-cached": seer("other", tau=0.3),
    "status": ("status", lambda db: db.status()),
    "list": ("list", lambda db: db.runs()),
    "main-table": ("report", lambda db: db.report()),
    "pivot": ("report pivot --rows setting.tau", lambda db: db.report("pivot", rows="setting.tau")),
    "ablation": ("report ablation", lambda db: db.report("ablation")),
    "efficiency": ("report efficiency", lambda db: db.report("efficiency")),
    "plot": ("report sweep --out sweep.pdf", lambda db: db.write_report("sweep.pdf", "sweep")),
    "diff": ("diff r other", lambda db: db.diff(["r", "other"])),
    "stats": (["stats", CORRECT], lambda db: db.stats(CORRECT)),
    "sql": (["sql", "FROM policy_accuracy"], lambda db: db.sql("FROM policy_accuracy")),
    "show": ("show r s1", lambda db: db.show("r", "s1")),
    "figure": ("export figure r s1 --out s1.pdf", lambda db: db.export_figure("r", "s1", "s1.pdf")),
    "audit": (
        "audit build semantic --run r --n 20 --out audit",
        lambda db: db.build_audit("semantic", "r", "audit", n=20),
    ),
    "split": ("split partition d", lambda db: db.split("partition", "d")),
    "label": ("label d s1 seen=yes", lambda db: db.label("d", "s1", {"seen": "yes"})),
    "tag": ("tag r phase=pilot", lambda db: db.tag("r", {"phase": "pilot"})),
    "check": ("check", lambda db: db.check()),
    "snapshot": ("snapshot --out snapshot.duckdb", lambda db: db.snapshot("snapshot.duckdb")),
    "rename": ("rename run other renamed", lambda db: db.rename("other", "renamed")),
    "delete": ("delete run renamed --purge", lambda db: db.delete("run", "renamed", purge=True)),
    "run-scan": seer("scan", grounding="scan"),
    "report-scan": ("report --run scan --out scan", lambda db: db.write_report("scan", runs="scan")),
    "bundle-scan": ("export bundle scan --out scan-bundle", lambda db: db.export_bundle("scan", "scan-bundle")),
}


def as_command(command, _call):
    """With bytecode, as an installed seerdb has."""
    words = command.split() if isinstance(command, str) else command
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "", "SEERDB_DB": "seerdb.duckdb"}
    done = subprocess.run([sys.executable, "-m", "seerdb", *words], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def as_call(_command, call):
    import seerdb

    if call:
        call(seerdb.connect("seerdb.duckdb"))


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def bench(folder, samples, names, carry_out):
    if not (folder / "d.jsonl").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_inputs(folder, samples)
    print(f"{samples:,} samples, {carry_out.__name__.replace('_', ' a ')}: CPU and wall seconds")
    with chdir(folder):
        for name in names:
            cpu, wall = cpu_seconds(), time.perf_counter()
            carry_out(*JOBS[name])
            print(f"  {name:12} {cpu_seconds() - cpu:7.2f} {time.perf_counter() - wall:7.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=5000)
    parser.add_argument("--python", action="store_true", help="Time the Python calls, all in this process.")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--folder", type=Path, help="Keep the study here, or go on with the one that is here.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="seerdb-bench-") as scratch:
        bench(given.folder or Path(scratch), given.samples, given.only, as_call if given.python else as_command)
