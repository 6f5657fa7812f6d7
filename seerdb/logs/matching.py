"""Which stored samples a log's rows are. They have no pixels, and one question may be asked of many images."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import PurePosixPath
from typing import NamedTuple

from seerdb.core.samples import Sample
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info, load_samples

FORMAT = "log"  # of a log's own dataset
_AGREEMENT = 0.9  # the share of common questions on which two fields must be equal to name the same thing
_NOT_ASKED = re.compile(r"<(image|video)[ _]?\d*>|^\s*(Hint:.*|Question:)", re.IGNORECASE | re.MULTILINE)
_NOT_A_LETTER = re.compile(r"[\W_]+")
# A cheap first cut, since a database may hold millions of samples.
_CANDIDATES = """
SELECT dataset, question, own_prompt, options, answer FROM _samples JOIN _datasets USING (dataset_id)
WHERE format <> $format AND coalesce(dataset = $dataset, true) AND coalesce(question, own_prompt) IS NOT NULL
    AND (regexp_replace(lower(answer), '[^\\pL\\pN]', '', 'g') IN (SELECT unnest($answers::VARCHAR[])) OR own_prompt IS NOT NULL)
ORDER BY imported_at"""

Keys = Sequence[Hashable | None]  # one for each sample


class Match(NamedTuple):
    dataset: str
    samples: dict[int, Sample]  # by position in the log


def plain(text: str) -> str:
    """An option or an answer, whichever tool wrote it out."""
    return " ".join(text.casefold().split()).rstrip(".,;。")


def prompt_key(prompt: str | None) -> int | None:
    return hash(_letters(prompt)) if prompt else None


def _letters(text: str) -> str:
    return _NOT_A_LETTER.sub("", _NOT_ASKED.sub("", text).lower())


def _question_key(question: str | None, options: Sequence[str] | None, answer: str) -> int:
    """Each tool sets its own words around a question, but leaves the line that asks."""
    lines = _NOT_ASKED.sub("", question or "").strip().split("\n")
    asking = next((re.split("[?？]", line)[0] for line in lines if "?" in line or "？" in line), lines[0])
    return hash((_letters(asking), tuple(sorted(map(plain, options or ()))), plain(answer)))


def _keys(question: str | None, own_prompt: str | None, options: Sequence[str] | None, answer: str) -> Keys:
    return _question_key(question or own_prompt, options, answer), prompt_key(own_prompt or question)


def find_match(database: Database, samples: Sequence[Sample], prompts: Keys, dataset: str | None) -> Match | None:
    """In the dataset that is named, or else that with most of the log's questions. Half of the smaller must be common."""
    ours = [[_question_key(each.question, each.options, each.answer) for each in samples], prompts]
    known, common = [set(keys) - {None} for keys in ours], defaultdict[tuple[str, int], set[Hashable]](set)
    answers = sorted({_NOT_A_LETTER.sub("", sample.answer.lower()) for sample in samples})
    for batch in database.query(_CANDIDATES, {"format": FORMAT, "dataset": dataset, "answers": answers}).to_batches():
        for name, *content in zip(*batch.to_pydict().values(), strict=True):
            for way, key in enumerate(_keys(*content)):
                if key in known[way]:
                    common[name, way].add(key)
    covered = {(name, way): sum(key in keys for key in ours[way]) for (name, way), keys in common.items()}
    for name, way in sorted(covered, key=lambda each: -covered[each]):
        if dataset or 2 * covered[name, way] >= min(len(samples), dataset_info(database, name).n):
            stored = load_samples(database, name)
            theirs = [_keys(each.question, each.own_prompt, each.options, each.answer)[way] for each in stored]
            if pairs := _pairs(samples, ours[way], stored, theirs):
                return Match(name, {position: stored[place] for position, place in pairs.items()})
    return None


def _pairs(ours: Sequence[Sample], our_keys: Keys, theirs: Sequence[Sample], their_keys: Keys) -> dict[int, int]:
    """Samples that ask the same are told apart by each id or field that both sides prove to share. None is guessed."""
    shared = set(our_keys).intersection(their_keys) - {None}
    left: dict[int, Hashable] = {place: key for place, key in enumerate(our_keys) if key in shared}
    right: dict[int, Hashable] = {place: key for place, key in enumerate(their_keys) if key in shared}
    our_fields, their_fields = _fields(ours, left), _fields(theirs, right)
    their_fields[":position"] = Counter((key, str(place)) for place, key in right.items()), list(map(str, right))
    telling = [
        (own, other)
        for (own_counts, own), (other_counts, other) in product(our_fields.values(), their_fields.values())
        if (own_counts & other_counts).total() >= _AGREEMENT * min(len(left), len(right))
    ]
    singles = [_singles(side, [pair[number] for pair in telling]) for number, side in enumerate((left, right))]
    return {place: singles[1][key] for key, place in singles[0].items() if key in singles[1]}


def _fields(samples: Sequence[Sample], keys: dict[int, Hashable]) -> dict[str, tuple[Counter[Hashable], list[str]]]:
    """By name: how often each question has each of its values, and the values in order."""
    named = [_names(samples[place]) for place in keys]
    columns = {name: [own.get(name, "") for own in named] for name in sorted({name for own in named for name in own})}
    return {
        name: (Counter(pair for pair in zip(keys.values(), values, strict=True) if pair[1]), values)
        for name, values in columns.items()
    }


def _names(sample: Sample) -> dict[str, str]:
    """An id may stand behind its group, and an image in any folder."""
    names = {":id": re.split("[/:]", sample.sample_id)[-1], ":image": sample.image_id, ":path": sample.image_path}
    every = names | (sample.metadata or {})
    return {name: PurePosixPath(str(value)).stem.lower() for name, value in every.items() if value is not None}


def _singles(keys: dict[int, Hashable], columns: Sequence[Sequence[str]]) -> dict[Hashable, int]:
    whole = list(zip(keys.values(), *columns, strict=True))
    counts = Counter(whole)
    return {key: place for key, place in zip(whole, keys, strict=True) if counts[key] == 1}


def with_match(samples: Sequence[Sample], match: Match) -> list[Sample]:
    """A matched sample is the stored one, with the log's fields too, by which the tool may have aggregated."""
    taken, merged = {sample.sample_id for sample in match.samples.values()}, []
    for position, own in enumerate(samples):
        if stored := match.samples.get(position):
            merged.append(replace(stored, metadata=(stored.metadata or {}) | (own.metadata or {}) or None))
        else:
            merged.append(replace(own, sample_id=f"unmatched:{own.sample_id}") if own.sample_id in taken else own)
    return merged
