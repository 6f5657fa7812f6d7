"""SEER's planner: ground the pair, then score Full, Marker and whatever else the run asks for."""

from collections.abc import Mapping
from dataclasses import replace

from seerdb.core.boxes import Box, Pair, checked_pair
from seerdb.core.errors import InputError
from seerdb.core.models import ModelInfo
from seerdb.core.plans import Plan, Planner, Rules, Step
from seerdb.core.relations import INVERSE
from seerdb.core.requests import Result, Score, View
from seerdb.core.samples import Item, Picture
from seerdb.evidence import recipes
from seerdb.methods.prompts import option_word, statement
from seerdb.methods.seer.controls import Donors, random_boxes
from seerdb.methods.seer.grounding import BoxGrounder, Grounder, ScanGrounder
from seerdb.methods.seer.settings import SeerSettings


class SeerPlanner(Planner):
    settings: SeerSettings

    def __init__(self, settings: SeerSettings, model: ModelInfo, grounder: ModelInfo, rules: Rules) -> None:
        self.settings = settings = settings.resolved(grounder)
        self._model, self._rules, self._prompts = model.key, rules, settings.prompts
        self._donors, self._ungrounded = Donors(), set[int]()
        self.scorers = [model, grounder] if settings.grounding == "scan" else [model]
        self.needs_all_pairs = "wrong_pair" in settings.controls
        self._grounder: Grounder | None = None
        if settings.grounding == "scan":
            self._grounder = ScanGrounder(grounder.key, self._prompts["scan"])
        elif settings.box_format and settings.grounding_max_tokens and settings.grounding == "boxes":
            prompt = self._prompts[f"boxes_{settings.box_format}"]
            self._grounder = BoxGrounder(grounder.key, prompt, settings.box_format, settings.grounding_max_tokens)

    def all_grounded(self) -> None:
        if self._donors.distinct != 1:
            self._donors.seal()
        elif not self._ungrounded:  # or a retry may yet find a second pair
            raise InputError(
                "The wrong_pair control needs valid boxes for two different pairs, and this run has one. "
                "Raise --limit, or leave that control out. A run that already has it can be deleted and made again "
                "from its stored results."
            )

    def plan(self, item: Item, results: Mapping[str, Result]) -> Plan:
        picture = item.picture
        assert picture, "checked before the run starts"
        steps, pair = self._ground(item, picture, results)
        (self._ungrounded.discard if pair else self._ungrounded.add)(item.position)
        full = self._ask("full", item, recipes.full(picture))
        steps = [*steps, full]
        boxes = pair and pair.boxes()
        if not boxes:
            return Plan(item.position, steps, final=pair is not None, pair=pair)

        marker = self._ask("marker", item, self._marked(picture, boxes), "marker")
        steps.append(marker)
        final = True
        if self.needs_all_pairs and not self._donors.sealed:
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
                steps.append(self._ask("reverse_full", reverse, recipes.full(picture)))
                steps.append(self._ask("reverse_marker", reverse, self._marked(picture, boxes[::-1]), "marker"))
        return Plan(item.position, steps, final, pair)

    def _ground(self, item: Item, picture: Picture, results: Mapping[str, Result]) -> tuple[list[Step], Pair | None]:
        if self._grounder:
            steps, pair = self._grounder.ground(picture, (item.subject, item.object), results)
            return steps, self.kept_pairs.get(item.position, pair)
        return [], checked_pair(item.subject_box, item.object_box, picture.width, picture.height, "not annotated")

    def _marked(self, picture: Picture, boxes: tuple[Box, Box], kind: str = "marker") -> View:
        return recipes.marker(picture, *boxes, self.settings.padding, kind)

    def _ask(self, role: str, item: Item, view: View, template: str | None = None, **fields: object) -> Step:
        """The sample's question on a view, set within a template that explains the view."""
        names = {"subject": item.subject, "object": item.object}
        words = tuple(map(option_word, item.options))
        if item.claim:
            prompt = self._prompts["statement"].format(
                **names, statement=statement(item.subject, item.claim, item.object)
            )
        else:
            prompt = self._prompts["full"].format(**names, options=", ".join(words))
        if template:
            prompt = self._prompts[template].format(**names, question=prompt, **fields)
        return Step(role, Score(self._model, view, prompt, words), item.options)

    def _control(self, control: str, item: Item, picture: Picture, boxes: tuple[Box, Box]) -> Step:
        names = (item.subject, item.object)
        if control == "auto_crop":
            return self._ask(
                control, item, recipes.crop(picture, boxes[0].union(boxes[1]).padded(self.settings.padding))
            )
        if control == "text_bbox":
            places = {"subject_box": boxes[0].pixels(), "object_box": boxes[1].pixels()}
            return self._ask(
                control, item, recipes.full(picture), control, width=picture.width, height=picture.height, **places
            )
        if control == "graph_of_mark":
            return self._ask(control, item, self._marked(picture, boxes, "graph"), control)
        if control == "swapped_marks":
            wrong = boxes[::-1]
        elif control == "random_boxes":
            wrong = random_boxes(picture, boxes, self.settings.seed, *names)
        else:
            wrong = self._donors.borrow(item.position, picture, names)
        return self._ask(control, item, self._marked(picture, wrong), "marker")

    def _triggered(
        self, item: Item, boxes: tuple[Box, Box], full: Step, marker: Step, results: Mapping[str, Result]
    ) -> bool | None:
        """Whether the reciprocal check applies, or None until Full and Marker are scored."""
        first, second = results.get(full.request.key), results.get(marker.request.key)
        if not (first and first.logprobs and second and second.logprobs):
            return None
        sized, tau = self.settings.grounding != "scan", self.settings.tau or 0.0
        return self._rules.needs_reciprocal(item, boxes, sized, tau, first.logprobs, second.logprobs)


def _reversed(item: Item) -> Item | None:
    """The same question with the roles swapped, if its relations have inverses."""
    if item.claim:
        invertible = item.claim in INVERSE
    else:
        invertible = all(INVERSE.get(option) in item.options for option in item.options)
    if not invertible:
        return None
    return replace(item, subject=item.object, object=item.subject, claim=INVERSE.get(item.claim, ""))
