"""Reading a log to its end before anything is stored. Its prompts and replies wait in a file, since they may not fit in memory."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from seerdb.core.errors import InputError, described
from seerdb.core.paths import without_homes
from seerdb.core.samples import Sample
from seerdb.core.secrets import keys_of_environment, redacted, secrets_in, without_keys
from seerdb.datasets.collector import BadRow
from seerdb.logs.matching import prompt_key
from seerdb.logs.records import Log, Row, Said

_BATCH_CHARACTERS, _BATCH_ROWS = 8_000_000, 20_000
_TEXTS = pa.schema(
    {"position": pa.int32(), "role": pa.string(), "prompt": pa.string(), "reply": pa.string(), "cut_off": pa.bool_()}
    | {"input_tokens": pa.int32(), "output_tokens": pa.int32()}
)
# What reading a record of another shape than the tool's raises.
OTHER_SHAPE = (BadRow, LookupError, TypeError, AttributeError, ValueError, OverflowError)


class Shown(NamedTuple):
    """One asking of a sample."""

    options: tuple[str, ...] | None  # in its order
    answer: str


@dataclass
class Staged:
    file: Path
    digest: str = ""  # of its rows, without their verdicts
    samples: list[Sample] = field(default_factory=list)
    prompts: list[int | None] = field(default_factory=list)  # a key of each sample's
    steps: dict[tuple[int, str], Shown] = field(default_factory=dict)  # by position and role
    said: dict[int, Said] = field(default_factory=dict)

    def batches(self) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(self.file, pre_buffer=False) as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group, use_threads=False).to_batches()


def other_shape(file: Path, error: BaseException) -> InputError:
    return InputError(f"{file} is not laid out as its tool writes it ({described(error)}). Check that it is unedited.")


def stage(log: Log, file: Path) -> Staged:
    staged, keys, hashed = Staged(file), keys_of_environment(), hashlib.sha256()
    positions: dict[str, int] = {}
    with pq.ParquetWriter(file, _TEXTS, compression="lz4", use_dictionary=False, write_statistics=False) as writer:
        for batch in _in_batches(log):
            texts = []
            for row in batch:
                sample = _cleaned_sample(row.sample, keys)
                position = positions.setdefault(sample.sample_id, len(positions))
                _add(log, staged, position, row, keys)
                prompt, reply = cleaned(row.prompt, keys), without_keys(row.reply, keys)
                hashed.update(
                    f"{sample.sample_id}\0{row.role}\0{sample.question}\0{sample.answer}\0{prompt}\0{reply}\0".encode()
                )
                texts.append((position, row.role, prompt, reply, row.cut_off, row.input_tokens, row.output_tokens))
            writer.write_table(pa.Table.from_struct_array(pa.array(texts, pa.struct(_TEXTS))))
    if not staged.samples:
        raise InputError(f"{log.file} has no samples. If it was cut short, copy it again.")
    staged.digest = hashed.hexdigest()
    return staged


def _in_batches(log: Log) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in log.rows:
        batch.append(row)
        size += len(row.reply) + len(row.prompt or "")
        if size > _BATCH_CHARACTERS or len(batch) == _BATCH_ROWS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _add(log: Log, staged: Staged, position: int, row: Row, keys: Sequence[str]) -> None:
    if (position, row.role) in staged.steps:
        raise InputError(f"{log.file} has the sample '{row.sample.sample_id}' twice. Keep one.")
    staged.steps[position, row.role] = Shown(row.sample.options, row.sample.answer)
    if position == len(staged.samples):
        staged.samples.append(row.sample)
        staged.prompts.append(None)
    if row.role == "answer":  # which a rotation may come before
        staged.samples[position], staged.prompts[position] = row.sample, prompt_key(row.prompt)
    if row.said:
        staged.said[position] = Said(row.said.credit, cleaned(row.said.prediction, keys), cleaned(row.said.given, keys))


def _cleaned_sample(sample: Sample, keys: Sequence[str]) -> Sample:
    for name in ("sample_id", "question", "answer", "options", "accepted", "image_id", "metadata"):
        setattr(sample, name, cleaned(getattr(sample, name), keys))
    return sample


def cleaned(value: Any, keys: Sequence[str]) -> Any:
    """At any depth, without secrets and home folders, which a bundle would refuse to carry."""
    if isinstance(value, str):
        text = redacted(value, keys) if any(secrets_in(value, keys)) else value
        return without_homes(text) if "/" in text or "\\" in text else text
    if isinstance(value, dict):
        return {name: cleaned(inner, keys) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(cleaned(inner, keys) for inner in value)
    return None if value != value else value  # NaN is no JSON
