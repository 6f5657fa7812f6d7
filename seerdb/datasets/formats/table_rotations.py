"""VLMEvalKit's circular tables, which repeat a row with its options rotated at its index plus multiples of a million."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from seerdb.core.samples import LETTERS, Sample
from seerdb.datasets.catalogue.entries import Entry, Official
from seerdb.datasets.collector import SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.formats.table_options import without_letter

ROTATED = "it repeats a question with its options rotated"
_STEP = 1_000_000

Order = tuple[tuple[str, bool], ...]  # each option's text, and whether it is right


def drop_rotations(collector: SampleCollector) -> None:
    """Keep one sample a question, and record that the table is scored circularly: that control asks the rotations."""
    copies, whole = set(), set()  # ids: of repeats, and of questions that have just their rotations
    unlike, is_circular = [], False
    for first, *later in _same_questions(collector.samples):
        order, orders = _order(first), set()
        for sample in later:
            if sorted(own := _order(sample)) == sorted(order) and _same_images(collector, first, sample):
                copies.add(sample.sample_id)
                orders.add(own)
            else:
                unlike.append(sample)
        rotations = {order[by:] + order[:by] for by in range(1, len(order))}
        is_circular |= bool(orders & rotations)
        if orders == rotations:
            whole.add(first.sample_id)
    if not is_circular:
        return
    collector.samples = [sample for sample in collector.samples if sample.sample_id not in copies]
    collector.left_out[ROTATED] += len(copies)
    collector.summary["benchmark"] = _benchmark(collector)
    if other_orders := sum(bool(sample.options) and sample.sample_id not in whole for sample in collector.samples):
        collector.summary["benchmark"]["other_orders"] = other_orders  # than the circular control asks
    collector.note_rows(
        unlike, "have a rotation's index, but other options, answers or images. Each is a question of its own"
    )


def _number(index: Any) -> int | None:
    text = cells.whole(str(index))
    return int(text) if text.isdecimal() and len(text) < 20 else None


def _index(sample: Sample) -> int | None:
    """Beside a column of ids, `index` is metadata."""
    return _number(sample.metadata.get("index", sample.sample_id) if sample.metadata else sample.sample_id)


def _same_questions(samples: list[Sample]) -> Iterator[list[Sample]]:
    """Rows that ask the same and whose indexes are millions apart, the lowest first."""
    choices = (sample for sample in samples if 0 < len(sample.options or ()) <= len(LETTERS))
    indexed = [(index, sample) for sample in choices if (index := _index(sample)) is not None]
    remainders = Counter(index % _STEP for index, _ in indexed)
    indexed = [pair for pair in indexed if remainders[pair[0] % _STEP] > 1]
    groups = defaultdict(list)
    for index, sample in sorted(indexed, key=itemgetter(0)):
        groups[index % _STEP, cells.name(sample.question), sample.subject, sample.object].append(sample)
    yield from (group for group in groups.values() if _index(group[0]) != _index(group[-1]))


def _order(sample: Sample) -> Order:
    """A letter in an option's text may stay in its place or, as in CCBench, move with the option."""
    answers = sample.accepted or (sample.answer,)
    return tuple((without_letter(option), option in answers) for option in sample.options or ())


def _paths(sample: Sample) -> list[str]:
    return [image.path for image in sample.images] if sample.images else [sample.image_path or ""]


def _same_images(collector: SampleCollector, first: Sample, other: Sample) -> bool:
    """The other row may give the first one's index as its image, or a copy of its file under another name."""
    ours, theirs = _paths(first), _paths(other)
    if ours == theirs or _number(other.image_path) == _index(first):
        return True
    root = collector.image_root
    try:
        return len(ours) == len(theirs) and all(
            filecmp.cmp(root / one, root / two, shallow=False) for one, two in zip(ours, theirs, strict=True)
        )
    except (OSError, ValueError):  # embedded images are named by their content, and a missing file is reported later
        return False


def _benchmark(collector: SampleCollector) -> dict[str, Any]:
    path = collector.source.path
    name = (path.stem if path.is_file() else path.name) or collector.source.format
    has_category = any(sample.metadata and "category" in sample.metadata for sample in collector.samples)
    questions = collector.read - collector.left_out[ROTATED]
    return Entry(official=Official(policy="circular")).stored(name, questions, has_category)
