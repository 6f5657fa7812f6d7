"""Runs as files, for and from others: bundles, other tools' logs, and RECAP's scores."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seerdb.api.arguments import Names, PathLike, Tags
from seerdb.api.base import Subject, chosen_runs, write_file
from seerdb.core.errors import InputError, SeerdbError, first_few, one_per_line
from seerdb.core.paths import file_name, portable
from seerdb.core.plans import Run
from seerdb.core.tags import checked_text
from seerdb.datasets.files.text import with_encoding
from seerdb.store.flush import caught_up
from seerdb.store.runs import get_run, known_runs

log = logging.getLogger("seerdb")


class Exchange(Subject):
    def export_bundle(self, runs: Names, out: PathLike, *, tags: Tags = (), images: bool = False) -> Path:
        """Write runs as Parquet with a manifest, as `seerdb export bundle` does. Their report then needs no model.

        Args:
            runs: Names or globs. It may be empty if `tags` chooses the runs.
            out: A folder.
            tags: Only runs with these tags.
            images: Carry the images of the runs' datasets, for a co-author.

        Returns:
            The folder.

        Example:
            db.export_bundle("seer-*", "bundle", tags={"phase": "final"})
        """
        from seerdb.reports.tables import catalog
        from seerdb.store.bundles import IMAGES, find_images, write_bundle

        database, folder = caught_up(self._database), Path(out)
        chosen = chosen_runs(database, runs, tags)
        datasets = sorted({name for run in chosen for name in get_run(database, run).datasets}) if images else []
        found, lost = find_images(database, datasets)
        with catalog.reporting(database, sorted(chosen)) as context:
            context.choices = context.choices.including(unseen=True)  # its tables are made only for their checksums
            write_bundle(context.connection, chosen, folder, catalog.describe_tables(context), found)
            incomplete = [run for run in chosen if "incomplete" in dict(context.marks.get(run, []))]
        log.info(f"Wrote {folder}" + (f"; incomplete: {first_few(incomplete)}" if incomplete else ""))
        if found:
            megabytes = sum(file.stat().st_size for file in (folder / IMAGES).rglob("*")) / 1e6
            log.info(
                f"It carries {len(found):,} images ({megabytes:,.1f} MB), so it is for a co-author, and not for a release."
            )
        if lost:
            raise SeerdbError(
                f"The bundle lacks {len(lost):,} images, which are missing or have changed since their import: "
                f"{first_few(map(str, lost))}. Put them back or run `seerdb relocate`, and export again."
            )
        return folder

    def load_bundle(self, path: PathLike, *, prefix: str = "") -> dict[str, str]:
        """Merge a bundle's runs into the database, as `seerdb load-bundle` does.

        Args:
            path: The bundle's folder.
            prefix: Put before each new run's name, and before any other name that is taken here.

        Returns:
            By the run's name here: "loaded"; or for one that was already here, "unchanged", or "labelled" if it gained
            tags or notes.

        Example:
            seerdb.connect("copy.duckdb").load_bundle("bundle", prefix="ann-")
        """
        from seerdb.store.bundles import load_bundle

        database = caught_up(self._database)
        before = known_runs(database) if database.exists() else {}
        merged = load_bundle(database, Path(path), checked_text("prefix", prefix).lstrip())
        for warning in merged.warnings:
            log.warning(warning)
        after, states = known_runs(database), {}
        for name, here in merged.runs.items():
            if here in merged.rivals:
                rival, lacking = merged.rivals[here]
                lines = _run_differences(get_run(database, here), get_run(database, rival), lacking)
                log.warning(
                    f"The bundle's run '{name}' is stored as '{here}'. It differs from '{rival}' here:{one_per_line(lines)}"
                )
            if here in merged.new_runs:
                states[here] = "loaded"
            else:
                states[here] = "unchanged" if before.get(here) == after[here] else "labelled"
        return states

    def load_logs(
        self,
        paths: PathLike | Sequence[PathLike],
        *,
        name: str | None = None,
        model: str | None = None,
        dataset: str | None = None,
        metric: str | None = None,
    ) -> list[dict[str, Any]]:
        """Make a run of each log of VLMEvalKit, lmms-eval or Inspect, as `seerdb load-logs` does.

        Args:
            paths: Files, or folders to search. No model and no images are needed.
            name: The run's name, for one log. Default: TOOL-MODEL-BENCHMARK.
            model: The model's name, in place of the log's; only a label.
            dataset: The stored dataset to match the samples to. Default: the one that has most of them.
            metric: Which of the tool's metrics or scorers is `logged`. Default: its overall one, or its first.

        Returns:
            A dict for each log, with its `file` and its `state`: "loaded", "updated", "unchanged" or "failed". A failed
            one has the `problem`. Any other has its `run`, `dataset`, `notes`, numbers of `samples` and of those
            `matched`, and the `benchmark` that they were matched to. If no log loads, the problems are raised.

        Example:
            db.load_logs("outputs")
        """
        from seerdb.api.logs import load_logs
        from seerdb.logs.loading import Wishes

        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        return load_logs(self._database, [Path(path) for path in given], Wishes(name, model, dataset, metric))

    def export_scores(self, runs: Names, out: PathLike, *, tags: Tags = ()) -> list[Path]:
        """Write finished RECAP runs as probe_scores.jsonl, as `seerdb export scores` does.

        Args:
            runs: Names or globs. It may be empty if `tags` chooses the runs.
            out: A file; or a folder, which gets RUN/probe_scores.jsonl for each run.
            tags: Only runs with these tags.

        Returns:
            The files.

        Example:
            db.export_scores("recap-vsr", "probe_scores.jsonl")
        """
        from seerdb.api.probe_scores import scores_text

        database, path = caught_up(self._database), Path(out)
        chosen = chosen_runs(database, runs, tags)
        texts = {run: scores_text(database, run) for run in chosen}
        query = "SELECT run FROM _completion WHERE NOT complete AND list_contains(?, run)"
        if unfinished := [row["run"] for row in database.rows(query, [chosen])]:
            raise SeerdbError(
                f"Nothing was written: a scores file cannot hold the unanswered samples of {first_few(unfinished)}. "
                "Resume first, or use `seerdb export bundle`."
            )
        is_folder = path.is_dir() or not path.suffix
        files = {run: path / file_name(run) / "probe_scores.jsonl" if is_folder else path for run in chosen}
        if len(set(files.values())) < len(chosen):
            raise InputError("A scores file holds one run. Give --out a folder, or export the runs one at a time.")
        return [write_file(files[run], texts[run]) for run in chosen]

    def load_scores(self, path: PathLike, name: str, model: str, *, encoding: str | None = None) -> dict[str, Any]:
        """Make a run of RECAP scores that were computed elsewhere, as `seerdb load-scores` does.

        Args:
            path: A probe_scores.jsonl. No model and no images are needed.
            name: The new run's name.
            model: The model that gave the scores; only a label.
            encoding: That of a file that is not Unicode, such as "cp1252".

        Returns:
            A dict with the `run`'s name, its numbers of `samples` and `probes`, and `is_new`, which is False if the
            same scores were already loaded.

        Example:
            db.load_scores("probe_scores.jsonl", name="theirs", model="Qwen3-VL-8B")
        """
        from seerdb.api.probe_scores import load_scores

        with with_encoding(encoding):
            run, is_new = load_scores(self._database, Path(path), name, model)
        [row] = self._database.rows("SELECT no_probes FROM recap_direct WHERE run = ?", [run.name])
        if left_out := row["no_probes"]:
            log.info(f"Note: RECAP has no probes for the relation of {left_out:,} samples; `seerdb report` lists them.")
        probes = run.provenance["loaded"]["probes"]
        return {"run": run.name, "samples": run.n_samples, "probes": probes, "is_new": is_new}


def _run_differences(theirs: Run, ours: Run, lacking: int | None) -> list[str]:
    """`lacking` counts the answers that only theirs has, where the two began as one run."""
    from seerdb.runs.continuing import changes

    def described(run: Run) -> dict[str, Any]:
        facts = {"method": run.method, "model": run.model, "dataset": run.dataset, "samples": run.n_samples}
        facts |= run.settings if theirs.method == ours.method else {}
        return facts | ({"identity": run.identity("model")} if theirs.model == portable(ours.model) else {})

    lines = [
        f"{name}: {there!r} there, {here!r} here"
        for name, there, here in changes(described(theirs), described(ours))
        if there != portable(here)  # as a bundle cuts a path
    ]
    if lacking is None:
        return [*lines, f"began: {theirs.created_at:%F %T} there, {ours.created_at:%F %T} here (UTC)"]
    return [*lines, f"it began as that run, and {lacking:,} of its answers are new or different"]
