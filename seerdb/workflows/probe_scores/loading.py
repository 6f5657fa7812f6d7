"""Making a run of a `probe_scores.jsonl`, with no model and no images."""

from pathlib import Path

from seerdb.core.datasets import Dataset, content_sha256
from seerdb.core.errors import InputError
from seerdb.core.hashing import digest, file_sha256
from seerdb.core.plans import Run
from seerdb.core.relations import FAMILY_OF
from seerdb.datasets.importing import sample_counts
from seerdb.store.database import Database
from seerdb.store.loading import save_loaded_scores
from seerdb.store.runs import all_runs, known_runs
from seerdb.workflows.probe_scores.reading import read_probe_scores


def load_scores(database: Database, path: Path, name: str, model: str) -> tuple[Run, bool]:
    """The run, and whether it is new. Loading the same scores again changes nothing."""
    if not name.strip() or not model.strip():
        raise InputError("Give --name and --model a value.")
    entries = read_probe_scores(path)
    samples, probes = [sample for sample, _ in entries], [own for _, own in entries]
    if not any(sample.relation in FAMILY_OF for sample in samples):
        raise InputError(f"{path} has no sample whose base_relation RECAP has probes for: {', '.join(FAMILY_OF)}.")
    content = content_sha256(samples)
    # Named by content, so that several models' caches of the same samples share a dataset.
    label = (samples[0].metadata or {}).get("dataset") or "scores"
    summary = {"source": path.name, "source_sha256": None, "content_sha256": content, **sample_counts(samples)}
    dataset = Dataset(f"{label}-{content[:6]}", "probe_scores", samples, None, summary)
    origin = {
        "file": path.name,
        "sha256": file_sha256(path),
        "scores": digest([content, probes]),
        "probes": sum(map(len, probes)),
    }
    run = Run(name, "recap", dataset.name, model, len(samples), {}, {"loaded": origin})
    runs = all_runs(database) if database.exists() else {}
    renamed = [own for own, said in (known_runs(database) if runs else {}).items() if name in said.former_names]
    for stored in (runs[own] for own in ([name] if name in runs else renamed)):
        if stored.model == model and stored.provenance.get("loaded", {}).get("scores") == origin["scores"]:
            return stored, False
    if name in runs:
        raise InputError(f"Run '{name}' already exists with other scores or another model. Choose another --name.")
    save_loaded_scores(database, run, dataset, probes)
    return run, True
