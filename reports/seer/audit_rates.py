"""What audits estimate: how often a run's boxes, and a dataset's pairs and answers, are right."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from seerdb.reports.audits.cards import GROUNDING_LABELS
from seerdb.reports.context import Context, NotApplicable
from seerdb.reports.names import natural_key
from seerdb.reports.render.table import Table
from seerdb.reports.statistics import Drawn, note_few_images, weighted_share_estimate

Row = dict[str, Any]
Card = tuple[int, tuple[float, ...] | None]  # its sample's position, and the boxes that it showed
_SPLIT = "no_consensus"
_UNKNOWN_DRAW = (
    "Audit '{audit}' has no rates, since its key does not say which samples it was drawn from. "
    "Build it again with the same runs, --n and --seed, and load its sheets with the new --key and --name {audit}."
)
# Of every run, chosen or not, since they tell from which the cards were drawn.
# And of every sample: to drop the cards that were found wrong would leave only those found right.
_SAMPLES = """
SELECT run, dataset, position, relation, image_id, valid, _edges(subject_found, object_found) AS boxes
FROM _all_seer_evidence SEMI JOIN _audit_labels USING (dataset_id) ORDER BY run, position"""


def audit_rates(context: Context) -> Table:
    audits: dict[tuple[str, str, str], dict[Card, Row]] = defaultdict(dict)
    for row in context.rows("FROM _audit_cards JOIN (SELECT dataset_id, dataset FROM _datasets) USING (dataset_id)"):
        audits[row["audit"], row["audit_kind"], row["dataset"]][_card(row, row["audit_kind"])] = row
    datasets: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in context.rows(_SAMPLES) if audits else []:
        datasets[row["dataset"]][row["run"]].append(row)
    chosen, records, notes, images = {run.run: run for run in context.runs}, [], [], []
    unknown: list[str] = []
    for (audit, kind, dataset), cards in sorted(audits.items()):
        if any(card["drawn_from"] is None for card in cards.values()):
            unknown.append(audit)
            continue
        for run, (limit, samples) in _populations(kind, cards, datasets[dataset]).items():
            if run not in chosen:
                continue
            drawn = [sample | cards[_card(sample, kind)] for sample in samples if _card(sample, kind) in cards]
            sizes, counts = (Counter(each["relation"] for each in own) for own in (samples, drawn))
            weights = {relation: sizes[relation] / count for relation, count in counts.items()}
            covered = sum(sizes[relation] for relation in counts)
            head = {"run": run, "model": chosen[run].model, "dataset": dataset, "audit": audit}
            records += [head | rates for rates in _rates(kind, drawn, weights, covered)]
            images.append(len({each["image_id"] for each in drawn}))
            if limit < (size := len(datasets[dataset][run])):
                notes.append(
                    f"{audit} was drawn from the first {limit:,} of the {size:,} samples of {run}, and says nothing of the rest."
                )
            if covered < len(samples):
                notes.append(
                    f"{audit} says nothing of {len(samples) - covered:,} samples of {run}, whose relations have no card."
                )
    withheld = [_UNKNOWN_DRAW.format(audit=audit) for audit in dict.fromkeys(unknown)]
    if not records:
        raise NotApplicable(
            " ".join(withheld)
            or "This table needs a loaded audit of the runs' boxes or datasets. See `seerdb audit build`."
        )
    table = Table.of_records(sorted(records, key=lambda record: natural_key(record["run"])))
    table.notes += notes + withheld
    note_few_images(table, images)
    return table


def _card(row: Row, kind: str) -> Card:
    return row["position"], tuple(row["boxes"]) if kind == "grounding" else None


def _populations(
    kind: str, cards: Mapping[Card, Row], runs: Mapping[str, Sequence[Row]]
) -> dict[str, tuple[int, list[Row]]]:
    """By run, how many first samples the cards are a fair draw of, and those among them that could have had a card."""
    pools = {run: [s for s in samples if s["valid"] or kind == "semantic"] for run, samples in runs.items()}
    shown = {run: cards.keys() & {_card(sample, kind) for sample in samples} for run, samples in pools.items()}
    of_no_run = set(cards).difference(*shown.values())
    limits = {run: min((cards[card]["drawn_from"] for card in own), default=0) for run, own in shown.items()}
    pools = {run: [s for s in samples if s["position"] < limits[run]] for run, samples in pools.items()}
    shown = {run: {card for card in own if card[0] < limits[run]} for run, own in shown.items()}

    def is_fair(run: str) -> bool:
        """Not if it only happens to share some boxes with an audited run, be that one stored or gone: those are the easy ones."""
        unshown = {sample["position"] for sample in pools[run]} - {position for position, _ in shown[run]}
        missed = {card for card in cards if card[0] in unshown}
        is_part = any(shown[run] < other for other in shown.values())
        return not (missed and is_part) and len(missed & of_no_run) < len(shown[run])

    return {run: (limits[run], samples) for run, samples in pools.items() if is_fair(run)}


def _findings(kind: str, card: Row) -> dict[str, list[bool]]:
    """Whether each annotator found it."""
    if kind == "semantic":
        return {name: card[name] for name in ("pair_correct", "answer_supported", "another_valid", "confirmed")}
    first, second = card["labels"]
    return {label: [first == label, second == label] for label in GROUNDING_LABELS} | {_SPLIT: [first != second]}


def _rates(kind: str, cards: Sequence[Row], weights: Mapping[str, float], samples: int) -> Iterator[Row]:
    findings = [_findings(kind, card) for card in cards]
    for name in findings[0]:
        record = {"finding": name, "n": len(cards), "samples": samples, "cards": sum(all(f[name]) for f in findings)}
        for column, rule in (("rate", all), ("either", any)):
            drawn = [
                Drawn(card["image_id"], weights[card["relation"]], rule(found[name]))
                for card, found in zip(cards, findings, strict=True)
            ]
            share, interval = weighted_share_estimate(drawn)
            values = (share, *(interval[:2] if interval else (None, None)))
            for end, value in zip(("", "_low", "_high"), values, strict=True):
                record[column + end] = None if value is None or (name, column) == (_SPLIT, "either") else 100 * value
        yield record
