"""SEER's settings and prompt templates."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from seerdb.core.errors import InputError
from seerdb.core.extensions import is_extension, loadable_reference
from seerdb.core.markup import TAGGED_ONE, TAGGED_PAIR
from seerdb.core.models import BoxFormat, ModelInfo
from seerdb.core.settings import Added, parse_names
from seerdb.methods.prompts import PromptedSettings, Template

CONTROLS = ("auto_crop", "text_bbox", "random_boxes", "swapped_marks", "wrong_pair", "graph_of_mark")
POLICIES = ("full", "marker", "margin", "geometry_full", "seer", "seer_reciprocal")
REPLY_ROLES = ("ground", "ground_subject", "ground_object")
_CONTROL_ALIASES = {"crop": "auto_crop", "random": "random_boxes", "swap": "swapped_marks", "graph": "graph_of_mark"}
# An entry point of one of these names is no control.
_TAKEN = (*CONTROLS, *_CONTROL_ALIASES, *POLICIES, *REPLY_ROLES, "reverse_full", "reverse_marker", "all", "none")

_NAMES = ("subject", "object")
_FIND = "Find the {subject} and the {object} in this image. "
_AS_JSON = (
    'Reply with a JSON list of two entries: [{{"label": "{subject}", "bbox_2d": [x1, y1, x2, y2]}}, '
    '{{"label": "{object}", "bbox_2d": [x1, y1, x2, y2]}}]. '
)
PROMPTS = {
    "full": Template(
        "Where is the {subject} relative to the {object}? Answer with one of: {options}.", (*_NAMES, "options")
    ),
    "statement": Template("Is it true that {statement}? Answer yes or no.", (*_NAMES, "statement")),
    "marker": Template(
        "The red box labelled S is the {subject}. The blue box labelled O is the {object}. {question}",
        (*_NAMES, "question"),
    ),
    "text_bbox": Template(
        "The image is {width} by {height} pixels. The {subject} is at {subject_box} and the {object} is at "
        "{object_box}, as [x1, y1, x2, y2]. {question}",
        (*_NAMES, "question", "width", "height", "subject_box", "object_box"),
    ),
    "graph_of_mark": Template(
        "Mark 1 is the {subject} and mark 2 is the {object}. An arrow goes from 1 to 2. {question}",
        (*_NAMES, "question"),
    ),
    "scan": Template("Is there a {name} in this image? Answer yes or no.", ("name",)),
    "boxes_pixels": Template(_FIND + _AS_JSON + "Give coordinates in pixels.", _NAMES),
    "boxes_thousandths": Template(_FIND + _AS_JSON + "Give coordinates from 0 to 1000.", _NAMES),
    "boxes_tagged": Template(TAGGED_PAIR, _NAMES),
    "boxes_fractions": Template(
        _FIND + "Reply with one line for each: its name, then its box as [x1, y1, x2, y2] with values from 0 to 1.",
        _NAMES,
    ),
    "boxes_box_2d": Template(
        _FIND + 'Reply with a JSON list of two entries: [{{"box_2d": [ymin, xmin, ymax, xmax], "label": "{subject}"}}, '
        '{{"box_2d": [ymin, xmin, ymax, xmax], "label": "{object}"}}]. Give coordinates from 0 to 1000.',
        _NAMES,
        added=True,
    ),
    "one_tagged": Template(TAGGED_ONE, ("name",), added=True),
    "one_points": Template("Point to the {name}.", ("name",), added=True),
    "detect": Template("{name}", ("name",), added=True),
}


def default_tau(grounding: str | None) -> float:
    """A scan box is twice as wide as the step between strips, which halves geometry's confidence."""
    return 0.25 if grounding == "scan" else 0.5


class SeerSettings(PromptedSettings):
    grounder: str = Field(
        "self",
        description="Who finds the subject's and the object's boxes: `self` for the evaluated model, `annotated` for the "
        "dataset's own boxes, or another model or a detector.",
    )
    grounding: Literal["scan", "boxes", "annotated", "detector"] | None = Field(
        None,
        description="How a model finds them: `boxes` asks for coordinates, and `scan` asks whether each strip of the image "
        "has the thing. Default: by its family. `annotated` and `detector` follow from the grounder.",
    )
    tau: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The confidence that geometry needs to decide. Default: 0.5, and with `scan` 0.25.",
    )
    tau_from: Annotated[str | None, Added(None)] = Field(
        None, min_length=1, description="A development run, or its dataset, on which the most accurate tau is chosen."
    )
    padding: float = Field(
        0.7,
        ge=0,
        le=100,
        description="The Marker view's margin on each side of the two boxes, as a share of their union.",
    )
    box_format: BoxFormat | None = Field(
        None, description="The coordinates in which the grounder is asked for boxes. Default: those of its family."
    )
    boxes_per_request: Annotated[int | None, Added(2)] = Field(
        None,
        ge=1,
        le=2,
        description="Whether one request asks for both boxes, or each for one. Default: 2; for InternVL and `points` 1.",
    )
    grounding_max_tokens: int | None = Field(
        None, ge=1, description="The longest reply that gives boxes. Default: 4,096; 40,960 if the grounder thinks."
    )
    reciprocal: bool | Literal["all"] = Field(
        False,
        description="Also ask with subject and object swapped: `true` where the reciprocal check is triggered, and `all` "
        "for every valid pair.",
    )
    controls: list[str] = Field(
        default_factory=list,
        description=f"Further views to score: any of `{'`, `'.join(CONTROLS)}`, or `all`, or your own as `module:function`.",
    )
    seed: int = Field(0, description="Seeds the places of the `random_boxes` control.")

    templates: ClassVar[Mapping[str, Template]] = PROMPTS
    inferred: ClassVar[frozenset[str]] = frozenset({"box_format", "boxes_per_request"})
    additive: ClassVar[frozenset[str]] = frozenset({"reciprocal", "controls"})
    limits: ClassVar[frozenset[str]] = frozenset({"grounding_max_tokens"})

    @field_validator("grounder")
    @classmethod
    def _names_a_model(cls, given: str) -> str:
        if given in ("detector", "scan", "boxes") and not is_extension("model", given) and not Path(given).is_dir():
            raise InputError(
                f"'{given}' is a way of grounding, and --grounder takes self, annotated or a model, such as the detector "
                "google/owlvit-base-patch32. For scan or boxes, give --set grounding=."
            )
        return given

    @field_validator("controls", mode="before")
    @classmethod
    def _known_controls(cls, given: Any) -> list[str]:
        if callable(given):
            given = [given]
        parts = given.split(",") if isinstance(given, str) else given or []
        names = [loadable_reference("view", part) if callable(part) else str(part).strip() for part in parts]
        own = {name for name in names if name not in _TAKEN and is_extension("view", name)}
        return [*parse_names(set(names) - own, CONTROLS, "control", _CONTROL_ALIASES), *sorted(own)]

    @classmethod
    def grown(cls, name: str, stored: Any, given: Any) -> Any:
        if name == "reciprocal":
            return max(stored, given, key=[False, True, "all"].index)
        return super().grown(name, stored, given)

    def idle(self) -> dict[str, str]:
        of_boxes = () if self.grounding == "boxes" else ("box_format", "boxes_per_request", "grounding_max_tokens")
        of_control = {} if "random_boxes" in self.controls else {"seed": "--controls random_boxes"}
        return dict.fromkeys(of_boxes, "grounding=boxes") | of_control

    def only_deciding(self) -> set[str]:
        """The reciprocal check's trigger reads tau."""
        return set() if self.tau is None or self.reciprocal is True else {"tau"}

    def resolved(self, grounder: ModelInfo) -> "SeerSettings":
        """With the defaults that depend on the grounding model filled in."""
        grounding = self._grounding_by(grounder)
        if grounding == "detector" and "{name" not in self.prompts["detect"]:
            raise InputError(
                "Prompt 'detect' lacks {name}, so the subject and the object would get one box. Put it in."
            )
        defaults: dict[str, Any] = {"grounding": grounding, "tau": default_tau(grounding)}
        if grounding == "boxes":
            defaults |= {"box_format": grounder.box_format, "grounding_max_tokens": grounder.reply_tokens}
            defaults["boxes_per_request"] = 1 if self._finds_one_a_request(grounder) else 2
        filled = self.model_copy(
            update={name: value for name, value in defaults.items() if getattr(self, name) is None}
        )
        if grounding == "boxes" and filled.box_prompt not in PROMPTS:
            raise InputError(
                f"Setting boxes_per_request={filled.boxes_per_request} does not go with box_format={filled.box_format}. "
                "Leave it out."
            )
        return filled

    def _grounding_by(self, grounder: ModelInfo) -> str:
        if self.grounder == "annotated":
            possible = ["annotated"]
        elif grounder.detects:
            possible = ["detector"]
        else:
            possible = ["boxes", "scan"] if grounder.writes_boxes else ["scan", "boxes"]
        if self.grounding and self.grounding not in possible:
            raise InputError(
                f"Setting grounding={self.grounding} does not go with --grounder {self.grounder}. Leave it out."
            )
        return self.grounding or possible[0]

    def _finds_one_a_request(self, grounder: ModelInfo) -> bool:
        """Molmo and InternVL are trained to. A prompt of the user's own for both boxes is still used."""
        box_format = self.box_format or grounder.box_format
        is_internvl = box_format == grounder.box_format == "tagged"
        return box_format == "points" or (is_internvl and self.prompts["boxes_tagged"] == TAGGED_PAIR)

    @property
    def box_prompt(self) -> str:
        """The name of the prompt that asks for boxes."""
        return f"{'one' if self.boxes_per_request == 1 else 'boxes'}_{self.box_format}"
