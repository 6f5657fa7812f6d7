"""Keep a study made by a release, for every later version to open: python -m tests.compat.keep COMMIT"""

import csv
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import duckdb

ROOT = Path(__file__).parents[2]
RELEASES = Path(__file__).with_name("releases")
PLACE = "STUDY"  # stands for the study's folder
_LIBRARIES = ("transformers", "torch", "torchvision", "pillow")
_OF_THIS_MACHINE = {"model", "grounder", "settings", "image_root"}
# What these say of a run with failed requests is what was stored. The other views sum it up.
_RECORDS = {"runs", "steps", "option_scores", "decisions", "evidence_views", "probes", "risks", "run_progress"}


def with_release(commit):
    """Install the commit apart, and run this module again on it."""
    assert not (RELEASES / f"{commit}.tar.xz").exists(), "a kept study is never made again"
    with tempfile.TemporaryDirectory(prefix="seerdb-") as scratch:
        source, site, study = (Path(scratch, name) for name in ("source", "site", "study"))
        source.mkdir()
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True
        )
        study.mkdir()
        environment = os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{ROOT}", "PYTHONDONTWRITEBYTECODE": "1"}
        subprocess.run(
            [sys.executable, "-m", "tests.compat.keep", commit, site], cwd=study, env=environment, check=True
        )


def keep(commit, site):
    import seerdb
    from tests.compat import observe, study

    assert Path(seerdb.__file__).is_relative_to(site)
    sys.argv[:] = ["study.py"]  # which runs from Python store as their command
    with observe.inside(Path.cwd()) as folder:
        study.write_files(folder)
        pins = _fill(observe, study)
        pins["libraries"] = {library: version(library) for library in _LIBRARIES}
        pins["pixels"] = [[run, sample, observe.view_pixels(run, sample)] for run, sample in _shown_samples(observe)]
        pins["rows"] = {query: observe.select(query) for query in _queries(observe)}

        runs = [row["run"] for row in observe.select("SELECT run FROM runs")]
        observe.command(f"export bundle {' '.join(runs)} --out bundle")
        observe.command("load-bundle bundle", db="loaded.duckdb")
        pins["bundle_rows"] = {query: observe.select(query, "loaded.duckdb") for query in pins["rows"]}
        _leave_a_spool(observe, study, pins)
        observe.move_study(folder, PLACE)
        (folder / "pins.json").write_text(json.dumps(pins))
        _archive(folder, commit)


def _fill(observe, study):
    from kept_models import Tok, Writer

    import seerdb
    from tests.support.chat_server import KEY, ChatServer, completion
    from tests.support.servers import serving

    os.environ["OPENROUTER_API_KEY"] = KEY
    observe.command("run grid.yaml")
    for line in study.IMPORTS:
        observe.command(line)
    top = [{"token": token, "logprob": -rank - 0.5} for rank, token in enumerate(["Yes", "No", "yes", "no"])]
    with serving(ChatServer(lambda *_: completion(logprobs={"content": [{"top_logprobs": top}]}))) as address:
        runs = [line.replace("{address}", f"{address}/v1") for line in study.RUNS]
        for line in runs:
            observe.command(line)
    observe.command("load-scores scores.jsonl --name loaded --model elsewhere")
    db = seerdb.connect(observe.DATABASE)
    db.run("qa", "questions", Writer(4))
    db.run("qa", "questions", Tok("no"), name="token")
    Path("failing").touch()
    observe.command(study.FAILING, code=1)
    Path("failing").unlink()
    _audit(observe, "audited")
    return {"imports": study.IMPORTS, "runs": runs, "failing": study.FAILING}


def _audit(observe, run):
    observe.command(f"audit build semantic --run {run} --out cards --n 4")
    shutil.rmtree("cards/cards")
    for annotator, answer in (("A", "yes"), ("B", "no")):
        sheet = Path(f"cards/sheet_{annotator}.csv")
        header, *rows = csv.reader(sheet.read_text("utf-8-sig").splitlines())
        with sheet.open("w", newline="") as file:
            csv.writer(file).writerows([header, *([*row[:2], "yes", "none", answer, ""] for row in rows)])
    observe.command("audit load cards")


def _shown_samples(observe):
    """For each run and kind of view, its first sample on each size of image; and every pixel format."""
    rows = observe.select(
        "SELECT DISTINCT run, first FROM (SELECT run, min(sample_id) AS first FROM evidence_views JOIN runs USING (run) "
        "JOIN samples s USING (dataset, sample_id) WHERE dataset IN ('pairs', 'claims', 'formats', 'deep') "
        "AND run NOT IN ('half-done', 'y-first') "
        "GROUP BY run, recipe ->> 'kind', CASE WHEN kind = 'question' THEN sample_id ELSE s.width::VARCHAR END)"
    )
    return [(row["run"], row["first"]) for row in rows]


def _queries(observe):
    for view, columns in observe.view_columns().items():
        listed = ", ".join(f'"{column}"' for column in columns if column not in _OF_THIS_MACHINE)
        sums_up = "run" in columns and view not in _RECORDS
        yield f"SELECT {listed} FROM {view}" + " WHERE run <> 'half-done'" * sums_up


def _leave_a_spool(observe, study, pins):
    """Run while a reader holds the file, so that all of the run's work stays in the spool."""
    with duckdb.connect(observe.DATABASE, read_only=True):
        arguments = [sys.executable, "-m", "seerdb", *study.SPOOLED.split()]
        assert "safe in the spool" in subprocess.run(arguments, capture_output=True, text=True).stderr
    observe.command("snapshot --out flushed.duckdb")
    queries = [f"{query} WHERE run = 'spooled'" for query in pins["rows"] if query.split()[-1] in _RECORDS]
    pins["spool"] = {"command": study.SPOOLED, "rows": {q: observe.select(q, "flushed.duckdb") for q in queries}}
    Path("spool").mkdir()
    for file in Path(f"{observe.DATABASE}.spool").glob("*.v[0-9].*"):
        file.rename(Path("spool", file.name))


def _archive(folder, commit):
    def anonymous(entry):
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        return entry

    by_products = ("loaded.duckdb", "flushed.duckdb", "seerdb.duckdb.", "views", "report", "results")
    with tarfile.open(RELEASES / f"{commit}.tar.xz", "w:xz") as archive:
        for file in sorted(folder.iterdir()):
            if not file.name.startswith(by_products):
                archive.add(file, file.name, filter=anonymous)


if __name__ == "__main__":
    (keep if len(sys.argv) > 2 else with_release)(*sys.argv[1:])
