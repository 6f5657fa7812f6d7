"""SEER: ground the pair, then score Full, Marker and whatever else the run asks for."""

import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from seerdb.core.boxes import Box, Pair, checked_pair
from seerdb.core.datasets import DatasetProfile
from seerdb.core.errors import InputError
from seerdb.core.hashing import seeded
from seerdb.core.plans import Plan, Run, Stage, Step
from seerdb.core.relations import INVERSE, family_of
from seerdb.core.requests import View
from seerdb.core.samples import Item, Picture, own_statement
from seerdb.evidence import recipes
from seerdb.evidence.recipes import identified
from seerdb.methods.base import Method, Results
from seerdb.methods.prompts import option_word, statement
from seerdb.methods.seer.grounding import (
    BoxGrounder,
    DetectorGrounder,
    Grounder,
    OneByOneGrounder,
    ScanGrounder,
    region_of,
    shifted,
)
from seerdb.methods.seer.settings import CONTROLS, REPLY_ROLES, SeerSettings, default_tau
from seerdb.queries import QUERIES
from seerdb.store.database import Database, id_of
from seerdb.store.sql import query_tables


class Seer(Method):
    Settings = SeerSettings
    sql = QUERIES / "seer/decisions.sql"
    policy, baseline = "seer", "full"
    report = "seerdb.reports.seer.report:SeerReport"
    other_models, own_model_values = ("grounder",), ("self", "annotated")
    only_writer, takes_detectors = "grounder", ("grounder",)
    tuned_from, tuned = "tau_from", ("tau",)
    has_replies_read = False
    needs = "relations"

    settings: SeerSettings

    def check(self, data: DatasetProfile) -> None:
        if data.kinds["question"] or data.without_image or data.with_several_images:
            raise InputError(
                f"SEER needs one image, a subject and an object in every sample, and dataset '{data.dataset}' has "
                "samples without. To run on the rows that qualify, give a new --name."
            )
        if self.settings.grounder == "annotated" and not data.with_boxes:
            raise InputError(
                f"--grounder annotated needs boxes, and dataset '{data.dataset}' has none. "
                "Import it with subject_bbox and object_bbox, or use another grounder."
            )

    def prepare(self) -> None:
        grounder = self.models["grounder"]
        self.settings = settings = self.settings.resolved(grounder)
        self.reads_annotations = settings.grounding == "annotated"
        self._prompts, self._needs_all_pairs = settings.prompts, "wrong_pair" in settings.controls
        self._donors, self._ungrounded = _Donors(), set[int]()
        self._grounder: Grounder | None = None
        self.require_scores()
        if settings.grounding == "scan":
            self.require_scores("grounder")
            self._grounder = ScanGrounder(grounder, self._prompts["scan"])
        elif settings.grounding == "detector":
            self._grounder = DetectorGrounder(grounder, self._prompts["detect"], "pixels", grounder.reply_tokens)
        elif settings.box_format and settings.grounding_max_tokens and settings.grounding == "boxes":
            kind = OneByOneGrounder if settings.boxes_per_request == 1 else BoxGrounder
            prompt, limit = self._prompts[settings.box_prompt], settings.grounding_max_tokens
            self._grounder = kind(grounder, prompt, settings.box_format, limit)

    def prompts_used(self, items: Iterable[Item]) -> Iterator[str]:
        settings = self.settings
        grounding = {"scan": "scan", "detector": "detect", "boxes": settings.box_prompt}.get(str(settings.grounding))
        yield "marker"
        if grounding:
            yield grounding
        yield from (name for name in settings.controls if name in settings.prompts)
        yield from ("statement" if kind == "statement" else "full" for kind in self.data.kinds)

    def tune(self, database: Database, dev: Run) -> dict[str, float]:
        """Of equally accurate thresholds, the nearest to the default: it takes evidence to move it."""
        query = "SELECT tau FROM seer_sweep WHERE run = ? ORDER BY accuracy DESC, round(abs(tau - ?), 6), tau LIMIT 1"
        if not (best := database.rows(query, [dev.name, default_tau(self.settings.grounding)])):
            raise InputError(f"All samples of run '{dev.name}' are excluded, so it gives no tau. Name another run.")
        return best[0]

    def code(self) -> dict[str, str]:
        return dict(identified(control) for control in self.settings.controls if control not in CONTROLS)

    def review(self, database: Database, run: Run) -> Iterator[str]:
        query = "SELECT problem, count(*) AS n FROM _plans WHERE run_id = ? AND valid IS NOT NULL GROUP BY ALL ORDER BY n DESC, problem"
        if (reasons := database.rows(query, [id_of(run.name)])) and all(row["problem"] for row in reasons):
            yield (
                f"Run '{run.name}' has no valid pair of boxes, so SEER is Full on every sample. The most common reason, in "
                f"{reasons[0]['n']:,}: {reasons[0]['problem']}. Look at a sample with `seerdb show`."
            )

    def stages(self) -> list[Stage]:
        roles = (*REPLY_ROLES, "scan_subject_*", "scan_object_*")
        return [Stage("grounding", roles, "grounder", self._needs_all_pairs), Stage()]

    def after(self, stage: Stage) -> None:
        if not stage.whole_run:
            return
        if self._donors.distinct != 1:
            self._donors.seal()
        elif not self._ungrounded:  # or a retry may yet find a second pair
            raise InputError(
                "The wrong_pair control needs valid boxes for two different pairs, and this run has one. "
                "Raise --limit, or leave that control out. A run that already has it can be deleted and made again "
                "from its stored results."
            )

    def plan(self, item: Item, results: Results) -> Plan:
        picture = item.picture
        assert picture, "checked before the run starts"
        shown = recipes.crop(picture, item.crop) if item.crop else recipes.full(picture)
        steps, pair = self._ground(item, picture, results)
        if pair:
            self._ungrounded.discard(item.position)
        else:
            self._ungrounded.add(item.position)
        full = self._ask("full", item, shown)
        steps = [*steps, full]
        boxes = pair.boxes() if pair else None
        if not boxes:
            return Plan(item.position, steps, final=pair is not None, pair=pair)

        marker = self._ask("marker", item, self._marker_view(picture, boxes), "marker")
        steps.append(marker)
        final = True
        if self._needs_all_pairs and not self._donors.sealed:
            self._donors.add(item.position, picture, (item.subject, item.object), boxes)
            final = False
        for control in self.settings.controls:
            if control != "wrong_pair" or self._donors.sealed:
                steps.append(self._control(control, item, picture, boxes))

        reverse = _reversed(item) if self.settings.reciprocal else None
        if reverse:
            triggered = self.settings.reciprocal == "all" or self._triggered(item, boxes, full, marker, results)
            final = final and triggered is not None
            if triggered:
                steps.append(self._ask("reverse_full", reverse, shown))
                steps.append(self._ask("reverse_marker", reverse, self._marker_view(picture, boxes[::-1]), "marker"))
        return Plan(item.position, steps, final, pair)

    def _ground(self, item: Item, picture: Picture, results: Results) -> tuple[list[Step], Pair | None]:
        if self._grounder:
            return self._grounder.ground(picture, (item.subject, item.object), results, item.crop)
        return [], checked_pair(item.subject_box, item.object_box, picture.width, picture.height, "not annotated")

    def _marker_view(self, picture: Picture, boxes: tuple[Box, Box], kind: str = "marker") -> View:
        return recipes.marker(picture, *boxes, self.settings.padding, kind)

    def _ask(self, role: str, item: Item, view: View, template: str | None = None, **fields: object) -> Step:
        """The sample's question on a view, set within a template that explains the view."""
        names = {"subject": item.subject, "object": item.object}
        words = tuple(map(option_word, item.options))
        if item.claim:
            stated = own_statement(item) or statement(item.subject, item.claim, item.object)
            prompt = self._prompts["statement"].format(**names, statement=stated)
        else:
            prompt = self._prompts["full"].format(**names, options=", ".join(words))
        if template:
            prompt = self._prompts[template].format(**names, question=prompt, **fields)
        return self.score(role, view, prompt, item.options, words)

    def _control(self, control: str, item: Item, picture: Picture, boxes: tuple[Box, Box]) -> Step:
        names = (item.subject, item.object)
        if control not in CONTROLS:
            return self._ask(control, item, recipes.drawn(control, picture, boxes[0].pixels(), boxes[1].pixels()))
        if control == "auto_crop":
            around = boxes[0].union(boxes[1]).padded(self.settings.padding)
            return self._ask(control, item, recipes.crop(picture, around))
        if control == "text_bbox":
            region = region_of(picture, item.crop)
            view = recipes.crop(picture, region)
            first, second = (shifted(box, -region.x1, -region.y1).pixels() for box in boxes)
            places = {"subject_box": first, "object_box": second}
            return self._ask(control, item, view, control, width=view.width, height=view.height, **places)
        if control == "graph_of_mark":
            return self._ask(control, item, self._marker_view(picture, boxes, "graph"), control)
        if control == "swapped_marks":
            wrong = boxes[::-1]
        elif control == "random_boxes":
            wrong = _random_boxes(picture, boxes, self.settings.seed, *names)
        else:
            wrong = self._donors.borrow(item.position, picture, names)
        return self._ask(control, item, self._marker_view(picture, wrong), "marker")

    def _triggered(self, item: Item, boxes: tuple[Box, Box], full: Step, marker: Step, results: Results) -> bool | None:
        """Whether the reciprocal check applies, or None until Full and Marker are scored."""
        first, second = results.get(full), results.get(marker)
        if not (first and first.logprobs and second and second.logprobs):
            return None
        sized, tau = self.settings.grounding != "scan", self.settings.tau or 0.0
        return _needs_reciprocal(item, boxes, sized, tau, first.nll(), second.nll())


def _reversed(item: Item) -> Item | None:
    """The same question with the roles swapped, if its relations have inverses."""
    if item.claim:
        invertible = item.claim in INVERSE
    else:
        invertible = all(INVERSE.get(option) in item.options for option in item.options)
    if not invertible:
        return None
    return replace(item, subject=item.object, object=item.subject, claim=INVERSE.get(item.claim, ""), own_prompt="")


# The reciprocal check's trigger calls the macros that SEER's policies use, so that the rule is written once.

_NEEDS_RECIPROCAL = """
    WITH leaning AS (SELECT geometry_lean($family, $subject, $object, $sized) AS lean),
    placed AS (SELECT lean, geometry_relation($family, lean) AS placement FROM leaning),
    judged AS (
        SELECT geometry_answer(placement, $claim::VARCHAR, $options) AS answer, geometry_confidence(lean) AS confidence
        FROM placed
    )
    SELECT reciprocal_triggered(
        $claim::VARCHAR, $options, true, geometry_eligible(answer, confidence, $tau),
        best_option($full), best_option($marker)
    )
    FROM judged
"""


def _needs_reciprocal(
    item: Item,
    boxes: tuple[Box, Box],
    sized: bool,
    tau: float,
    full: Sequence[float],
    marker: Sequence[float],
) -> bool:
    """Whether the reciprocal check is triggered, given Full's and Marker's NLLs."""
    parameters = {
        "family": family_of([item.claim] if item.claim else item.options),
        "claim": item.claim or None,
        "options": list(item.options),
        "subject": boxes[0]._asdict(),
        "object": boxes[1]._asdict(),
        "sized": sized,
        "tau": tau,
        "full": full,
        "marker": marker,
    }
    return query_tables(_NEEDS_RECIPROCAL, parameters).column(0)[0].as_py()


# Boxes for the controls that put the marker in the wrong place.


def _random_boxes(picture: Picture, boxes: tuple[Box, Box], *seed: object) -> tuple[Box, Box]:
    """Boxes of the same sizes, at seeded places within the image."""
    chance = random.Random(seeded(picture.sha256, *seed))
    first, second = (
        Box.from_corner(
            chance.random() * (picture.width - box.width),
            chance.random() * (picture.height - box.height),
            box.width,
            box.height,
        )
        for box in boxes
    )
    return first, second


@dataclass(frozen=True, slots=True)
class _Donor:
    position: int
    names: frozenset[str]
    picture: Picture
    boxes: tuple[Box, Box]


class _Donors:
    """A run's valid pairs, from which the wrong-pair control borrows."""

    def __init__(self) -> None:
        self._by_position: dict[int, _Donor] = {}
        self._ordered: dict[str | None, list[_Donor]] = {}  # by image, and under None all of them

    def add(self, position: int, picture: Picture, names: tuple[str, str], boxes: tuple[Box, Box]) -> None:
        self._by_position[position] = _Donor(position, frozenset(names), picture, boxes)

    def seal(self) -> None:
        """Say that all samples have been grounded."""
        ordered = defaultdict[str | None, list[_Donor]](list, {None: []})
        for _, donor in sorted(self._by_position.items()):
            ordered[None].append(donor)
            ordered[donor.picture.sha256].append(donor)
        self._ordered = ordered

    @property
    def sealed(self) -> bool:
        return bool(self._ordered)

    @property
    def distinct(self) -> int:
        return len({(donor.picture.sha256, donor.names) for donor in self._by_position.values()})

    def borrow(self, position: int, picture: Picture, names: tuple[str, str]) -> tuple[Box, Box]:
        """The next sample's boxes for other entities of this image, else the next on another image, scaled to fit."""
        for donors in (self._ordered[picture.sha256], self._ordered[None]):
            start = bisect_right(donors, position, key=lambda donor: donor.position)
            for index in chain(range(start, len(donors)), range(start)):
                donor = donors[index]
                if (donor.picture.sha256, donor.names) != (picture.sha256, frozenset(names)):
                    scale = (picture.width / donor.picture.width, picture.height / donor.picture.height)
                    return donor.boxes[0].scaled(*scale), donor.boxes[1].scaled(*scale)
        raise AssertionError("sealed only with two distinct pairs")
