"""Error analysis: labelling samples, and finding those whose gold answer is in doubt."""

from collections.abc import Iterable

from seerdb.api.arguments import Names, Tags, listed
from seerdb.api.base import FrameOrText, Subject, checked_format, frame_or_text
from seerdb.reports.render.table import Table
from seerdb.store.flush import caught_up
from seerdb.store.sample_labels import check_dataset, label_samples


class Labels(Subject):
    def label(
        self,
        dataset: str,
        samples: str | int | Iterable[str | int],
        labels: Tags = (),
        *,
        remove: Names = (),
        note: str | None = None,
        exclude: bool | None = None,
    ) -> list[str]:
        """Give samples labels or a note, take them off, or exclude the samples, as `seerdb label` does.

        Args:
            dataset: The dataset's name. Its labels are the same for every run on it, and on its splits.
            samples: The samples' ids.
            labels: The labels to give. A sample has one value of each key.
            remove: The keys of the labels to take off.
            note: The samples' note. Empty text removes it.
            exclude: True leaves the samples out of every table but an official score. False takes that back.

        Returns:
            The ids of the samples.

        Example:
            db.label("demo", ["1", "2"], {"failure": "depth"}, note="The cup is hidden.")
            db.label("demo", "3", exclude=True, note="The gold answer is wrong.")
        """
        given = [samples] if isinstance(samples, str) or not isinstance(samples, Iterable) else samples
        ids = list(dict.fromkeys(map(str, given)))
        label_samples(self._database, dataset, ids, labels, listed(remove), note, exclude)
        return ids

    def disputed(self, dataset: str, *, format: str | None = None) -> FrameOrText:
        """The samples on which nearly all runs agree on another answer, as `seerdb label --disputed` lists them.

        Args:
            dataset: The dataset's name.
            format: Return text in this format, such as "table" or "csv", and not a DataFrame.

        Returns:
            The dataset's rows of the view `disputed_samples`, the most agreed on first.

        Example:
            db.disputed("demo")
        """
        checked_format(format)
        database = caught_up(self._database)
        check_dataset(database, dataset)
        found = database.query("SELECT * EXCLUDE (dataset) FROM disputed_samples WHERE dataset = ?", [dataset])
        return frame_or_text([Table.of("disputed_samples", f"Disputed samples of {dataset}", found)], format)
