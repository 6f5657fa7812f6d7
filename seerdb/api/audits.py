"""Blinded human audits, and the check before a release."""

import logging
from pathlib import Path
from typing import Any

from seerdb.api.arguments import Names, PathLike, Tags, listed
from seerdb.api.base import Subject, check_positive, checked_format, chosen_runs, frame_or_text
from seerdb.core.errors import InputError, SeerdbError, unknown
from seerdb.datasets.files.text import with_encoding
from seerdb.reports.render.table import Table, printable
from seerdb.store.flush import caught_up

log = logging.getLogger("seerdb")

_AGREEMENT = "SELECT dataset, question, agreement, kappa, cannot_tell FROM audit_agreement WHERE audit = ? ORDER BY ALL"


class Audits(Subject):
    def build_audit(
        self,
        kind: str,
        runs: Names,
        out: PathLike,
        *,
        tags: Tags = (),
        n: int = 100,
        seed: int = 0,
        key: PathLike | None = None,
    ) -> dict[str, Any]:
        """Make a page of cards and blank sheets A and B for two annotators, as `seerdb audit build` does.

        Args:
            kind: "semantic" or "grounding".
            runs: SEER runs, by name or glob. It may be empty if `tags` chooses the runs.
            out: A new folder for the annotators. Its name is the audit's.
            tags: Only runs with these tags.
            n: The most cards, for all runs together.
            seed: Seeds the choice and order of the cards.
            key: The private key's file, which annotators must not see. Default: FOLDER.key.json, beside the folder.

        Returns:
            A dict with the `folder`, the `key`'s file, and the number of `cards` of each relation.

        Example:
            db.build_audit("grounding", "seer-*", "audit-1", n=50)
        """
        from seerdb.reports.audits.build import build_audit, default_key_path

        check_positive(n=n)
        database, folder = caught_up(self._database), Path(out)
        key_file = Path(key) if key else default_key_path(folder)
        cards = build_audit(database, kind, chosen_runs(database, runs, tags), folder, key_file, n, seed)
        return {"folder": folder, "key": key_file, "cards": dict(cards)}

    def load_audit(
        self,
        folder: PathLike,
        *,
        key: PathLike | None = None,
        sheet_a: PathLike | None = None,
        sheet_b: PathLike | None = None,
        encoding: str | None = None,
        check: str | None = None,
        name: str | None = None,
        replace: bool = False,
        allow_identical: bool = False,
        format: str | None = None,
    ) -> Any:
        """Read both filled-in sheets back and store their labels, as `seerdb audit load` does.

        Args:
            folder: The audit's folder.
            key: The private key's file. Default: FOLDER.key.json, beside the folder.
            sheet_a: Sheet A, if it is elsewhere.
            sheet_b: Sheet B, if it is elsewhere.
            encoding: That of sheets that are not Unicode, such as "cp1252".
            check: "A" or "B": check that sheet alone, and store nothing.
            name: Store the labels under this name, as for a second pair of annotators.
            replace: Discard other labels stored under that name.
            allow_identical: Load sheets that agree in every label.
            format: Return text in this format, such as "table", and not a DataFrame.

        Returns:
            How far the sheets agree on each dataset and question. With `check`, a dict with the `sheet`'s file and its
            number of `cards`.

        Example:
            db.load_audit("audit-1")
        """
        from seerdb.reports.audits.build import default_key_path
        from seerdb.reports.audits.sheets import check_sheet, find_sheet, load_audit

        checked_format(format)
        given = {"A": sheet_a, "B": sheet_b}
        if check is not None:
            if name or replace or allow_identical:
                raise InputError("`check` stores nothing, so leave out `name`, `replace` and `allow_identical`.")
            given = _only_sheet(check, given)
        key_file = Path(key) if key else default_key_path(Path(folder))
        with with_encoding(encoding):
            sheets = []
            for annotator, sheet in given.items():
                sheets.append(Path(sheet) if sheet else find_sheet(Path(folder), annotator))
                log.info(f"Sheet {annotator}: {sheets[-1]}")
            log.info(f"Key: {key_file}")
            if check:
                return {"sheet": sheets[0], "cards": check_sheet(key_file, sheets[0])}
            name, cards = load_audit(self._database, key_file, sheets, name, replace, allow_identical)
        agreement = self._database.query(_AGREEMENT, [name])
        return frame_or_text([Table.of("audit", f"Audit '{name}': {cards:,} cards loaded", agreement)], format)

    def audit_release(self, path: PathLike, *, allow: Names = ()) -> int:
        """Look for anything that must not be published, as `seerdb audit release` does. It reads no database.

        Args:
            path: A bundle, or a repository, of which the files that Git sees are checked.
            allow: Globs of files to pass over.

        Returns:
            How many files were checked.

        Raises:
            SeerdbError: If anything is found. It names each file and what that holds.

        Example:
            db.audit_release("bundle")
        """
        from seerdb.reports.audits.release import audit_release

        checked, findings = audit_release(Path(path), listed(allow))
        if findings:
            lines = "".join(f"\n  {printable(name)}: {finding}" for name, finding in findings)
            raise SeerdbError(f"{path} is not fit to publish:{lines}")
        return checked


def _only_sheet(check: str, sheets: dict[str, PathLike | None]) -> dict[str, PathLike | None]:
    if (wanted := check.upper()) not in sheets:
        raise unknown("sheet", check, sheets)
    for annotator, sheet in sheets.items():
        if sheet and annotator != wanted:
            raise InputError(f"--check {check} would not read {sheet}. To check that, give --check {annotator}.")
    return {wanted: sheets[wanted]}
