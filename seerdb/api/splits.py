"""Making splits of a stored dataset, each with a manifest from which it can be rebuilt."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from seerdb.api.arguments import Names, PathLike, listed
from seerdb.api.base import FailedWithResult, FrameOrText, Subject, check_positive, frame_or_text, write_file
from seerdb.api.datasets import DatasetSummary
from seerdb.core.datasets import Dataset
from seerdb.core.errors import InputError, unknown
from seerdb.core.paths import file_name
from seerdb.datasets.splits import DEV_SHARE, SIDES, SPLIT_OPTIONS
from seerdb.reports.render.table import Table
from seerdb.store.database import Database
from seerdb.store.datasets import check_fits, dataset_info, save_dataset
from seerdb.store.sample_labels import EXCLUDED, labels_of

log = logging.getLogger("seerdb")

_INVARIANTS = """
    SELECT invariant, required, violations, passed FROM split_audit WHERE dataset = $1
    UNION ALL
    SELECT 'no image of ' || other_dataset, true, coalesce(shared_images, 0), shared_images IS NULL
    FROM (SELECT unnest($2::VARCHAR[]) AS other_dataset)
    LEFT JOIN (FROM dataset_overlap WHERE dataset = $1) USING (other_dataset)
    ORDER BY ALL
"""


class Splits(Subject):
    def split(
        self,
        protocol: str,
        source: str,
        *,
        name: str | None = None,
        seed: int = 0,
        per_relation: int | None = None,
        exclude: Names = (),
        dev_share: float | None = None,
        allow_short: bool = False,
        manifest: PathLike | None = None,
        manifests: PathLike | None = None,
    ) -> Any:
        """Store a split of a dataset, as `seerdb split PROTOCOL` does.

        Args:
            protocol: "complete", "balance" or "freeze"; "relations" or "statements", which convert questions;
                "partition" for a dev and a test half, or "dev" or "test" for that half alone.
            source: The dataset to draw from.
            name: The split's name. A partition's halves are NAME-dev and NAME-test, by default after the source.
            seed: Seeds every choice of samples.
            per_relation: Keep this many samples of each target.
            exclude: Datasets whose images must not appear.
            dev_share: The share of the samples that dev gets, as near as may be. Default: 0.5.
            allow_short: Keep a split that its source cannot fill.
            manifest: Also write the manifest to this file.
            manifests: Also write a partition's two manifests into this folder.

        Returns:
            The split's summary, as `import_dataset` gives one. For a partition, both under "dev" and "test".

        Example:
            db.split("balance", "gqa", name="gqa-even", per_relation=100, manifest="gqa-even.json")
            db.split("partition", "vsr", dev_share=0.3)
        """
        from seerdb.api import split_protocols
        from seerdb.datasets.splits import PROTOCOLS
        from seerdb.runs.samples import qualifying_rows

        database = self._database
        given = {"seed": seed, "per_relation": per_relation, "exclude": exclude, "dev_share": dev_share}
        _check_options(protocol, given | {"allow_short": allow_short, "manifest": manifest, "manifests": manifests})
        share = DEV_SHARE if dev_share is None else dev_share
        if protocol == "partition":
            halves = split_protocols.halves(database, source, name or source, share, seed, allow_short)
            for half in halves.values():
                check_fits(database, half, may_extend=False)  # so that both are stored, or neither
                _check_replaceable(_manifest_in(manifests, half))
            return {side: _store(database, half, _manifest_in(manifests, half)) for side, half in halves.items()}
        if name is None:
            raise InputError(f"The split `{protocol}` needs a `name`.")
        if protocol in SIDES:
            split = split_protocols.halves(database, source, name, share, seed, allow_short)[protocol]
            split.name = name
        elif protocol in PROTOCOLS:
            split = qualifying_rows(database, protocol, source, name)
        else:
            split = split_protocols.drawn(
                database, protocol, source, name, seed, per_relation, listed(exclude), allow_short
            )
        return _store(database, split, manifest)

    def rebuild_split(self, manifest: PathLike, name: str, *, source: str | None = None) -> DatasetSummary:
        """Rebuild a split exactly from its manifest and its source, as `seerdb split rebuild` does.

        Args:
            manifest: A file that `split` wrote. The datasets that it excluded are not needed.
            name: The new dataset's name.
            source: The source dataset, if it has another name here.

        Returns:
            The split's summary.

        Example:
            db.rebuild_split("gqa-even.json", name="gqa-even")
        """
        from seerdb.api.split_protocols import rebuilt

        return _store(self._database, rebuilt(self._database, Path(manifest), name, source))

    def audit_split(self, dataset: str, *, exclude: Names = (), format: str | None = None) -> FrameOrText:
        """Check a split's invariants, as `seerdb split audit` does.

        Args:
            dataset: The split to check.
            exclude: Datasets whose images must not appear in it.
            format: Return text in this format, such as "table", and not a DataFrame.

        Returns:
            A row for each invariant, with its violations.

        Raises:
            SeerdbError: If one that the split promises is broken. The error's `result` has the rows.

        Example:
            db.audit_split("gqa-test", exclude="gqa-dev")
        """
        for name in (dataset, *listed(exclude)):
            dataset_info(self._database, name)
        checks = self._database.query(_INVARIANTS, [dataset, listed(exclude)])
        result = frame_or_text([Table.of("audit", f"Invariants of '{dataset}'", checks)], format)
        if broken := [row["invariant"] for row in checks.to_pylist() if not row["passed"]]:
            raise FailedWithResult(f"Dataset '{dataset}' breaks: {', '.join(broken)}.", result)
        return result


def _check_options(protocol: str, options: dict[str, Any]) -> None:
    if protocol not in SPLIT_OPTIONS:
        raise unknown("protocol", protocol, SPLIT_OPTIONS)
    check_positive(per_relation=options["per_relation"])
    if idle := [key for key, value in options.items() if value and key not in SPLIT_OPTIONS[protocol]]:
        raise InputError(f"`{idle[0]}` has no effect on the split {protocol}. Leave it out.")


def _manifest_in(folder: PathLike | None, split: Dataset) -> Path | None:
    return Path(folder, f"{file_name(split.name)}.json") if folder else None


def _check_replaceable(manifest: PathLike | None) -> None:
    """It is easily taken for an input, and given the source's own file."""
    if not manifest or not Path(manifest).exists():
        return
    with suppress(OSError, ValueError, AttributeError):
        if {"protocol", "sample_ids", "sha256"} <= json.loads(Path(manifest).read_text("utf-8")).keys():
            return
    raise InputError(f"{manifest} exists and is no split's manifest, so it is left as it is. Give a new file to write.")


def _store(database: Database, split: Dataset, manifest: PathLike | None = None) -> DatasetSummary:
    _check_replaceable(manifest)
    summary = DatasetSummary(split, save_dataset(database, split, may_extend=False))
    if excluded := sum(label.key == EXCLUDED for label in labels_of(database, split.name)):
        log.warning(
            f"Tables leave out {excluded:,} of the samples of '{split.name}' as excluded. Its size and balance count them."
        )
    if manifest:
        write_file(Path(manifest), json.dumps(dataset_info(database, split.name).manifest, indent=1) + "\n")
    return summary
