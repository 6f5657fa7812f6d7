"""RECAP's planner: yes/no probes of a statement, its opposite and its support, with the image and without."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from pydantic import Field, field_validator

from seerdb.core.datasets import DatasetProfile
from seerdb.core.errors import InputError, first_few
from seerdb.core.plans import Step
from seerdb.core.relations import FAMILY_OF, INVERSE, OPPOSITE
from seerdb.core.requests import View
from seerdb.core.samples import YES_NO, Item, own_statement
from seerdb.core.settings import parse_names
from seerdb.evidence import recipes
from seerdb.methods.base import Method, Results
from seerdb.methods.prompts import PromptedSettings, Template, statement
from seerdb.queries import QUERIES

log = logging.getLogger("seerdb")

BASELINES = ("prompt_sc", "vcd", "constraint", "templates")
_TEMPLATES = ("canonical", "image", "careful", "visible_only")
_ALIASES = (
    {"recap_vcd": "vcd", "prompt_robustness": "templates", "recap": "none"}
    | dict.fromkeys(("constraint_aware", "constraint_bidirectional", "constraint_combined"), "constraint")
    | dict.fromkeys(_TEMPLATES, "templates")
)

_SWAPPED = ("right_of", "below", "contains", "behind")  # asked as their inverses, with the roles swapped
_SUPPORT = {"on": "above"}

_ASK = "Is it true that {statement}? Answer yes or no."
_BOTH_WAYS = "A relation must hold from both sides: if {statement}, then {converse}. "
_TEXTS = {
    "canonical": _ASK,
    "image": "In this image, is it true that {statement}? Answer yes or no.",
    "careful": "Work out where each object is before you answer. " + _ASK,
    "visible_only": "Go by what can be seen, not by what is usual. " + _ASK,
    "prompt_sc_1": "Does the picture show that {statement}? Answer yes or no.",
    "prompt_sc_2": "Would it be right to say that {statement}? Answer yes or no.",
    "prompt_sc_3": "Someone claims that {statement}. Are they correct? Answer yes or no.",
    "prompt_sc_4": "Can you confirm that {statement}? Answer yes or no.",
    "constraint_bidirectional": _BOTH_WAYS + _ASK,
    "constraint_combined": _BOTH_WAYS
    + "It must also agree with where each of the two is beside any third object. "
    + _ASK,
}
PROMPTS = {name: Template(text, ("statement", "converse", "subject", "object")) for name, text in _TEXTS.items()}


class RecapSettings(PromptedSettings):
    probes: list[str] = Field(
        default_factory=list,
        description="Baselines to add: `prompt_sc` asks four paraphrases, `vcd` shows a noisy image, `constraint` states the "
        "converse, and `templates` repeats RECAP's probes in three other wordings; or `all`.",
    )
    support_beta: float = Field(
        0.5,
        ge=0,
        description="β: how much it counts against a claim such as `on` that the image speaks against `above`.",
    )
    noise: float = Field(
        0.5, gt=0, description="The deviation of the `vcd` probes' Gaussian noise, as a share of the 0-255 range."
    )
    seed: int = Field(0, description="Seeds the `vcd` probes' noise.")

    templates: ClassVar[Mapping[str, Template]] = PROMPTS
    additive: ClassVar[frozenset[str]] = frozenset({"probes"})

    @field_validator("probes", mode="before")
    @classmethod
    def _known_probes(cls, given: Any) -> list[str]:
        return parse_names(given, BASELINES, "probe set", _ALIASES)

    def idle(self) -> dict[str, str]:
        return {} if "vcd" in self.probes else dict.fromkeys(("noise", "seed"), "--probes vcd")


Claim = tuple[str, str, str]  # subject, relation, object


def _evidence_claims(subject: str, relation: str, object: str) -> dict[str, Claim]:
    """The claim in its canonical direction, its opposite, and any relation that it needs."""
    if relation in _SWAPPED:
        subject, relation, object = object, INVERSE[relation], subject
    relations = {"claim": relation, "anti": OPPOSITE[relation], "support": _SUPPORT.get(relation)}
    return {part: (subject, asked, object) for part, asked in relations.items() if asked}


class Recap(Method):
    Settings = RecapSettings
    sql = QUERIES / "recap/decisions.sql"
    report = "seerdb.reports.recap.report:RecapReport"
    has_replies_read = False
    needs = "statements"

    settings: RecapSettings

    def check(self, data: DatasetProfile) -> None:
        others = [kind for kind in data.kinds if kind != "statement"]
        if others or data.without_image or data.with_several_images:
            found = f"{others[0]} samples" if others else "samples with no image, or several"
            raise InputError(
                "RECAP needs yes/no statements, each with an image, a subject, a relation and an object, as in VSR or "
                f"What'sUp. Dataset '{data.dataset}' has {found}. To run on the rows that qualify, give a new --name."
            )
        unprobed = {relation: n for relation, n in data.claims.most_common() if relation not in FAMILY_OF}
        listed = first_few((f"{relation} {n:,}" for relation, n in unprobed.items()), 8)
        if len(unprobed) == len(data.claims):
            raise InputError(
                f"RECAP has no probes for any of these relations: {listed}. It knows {', '.join(FAMILY_OF)}."
            )
        if unprobed:
            log.warning(f"{sum(unprobed.values()):,} samples are left out, as RECAP has no probes for: {listed}.")

    def prepare(self) -> None:
        self.require_scores()

    def prompts_used(self, items: Iterable[Item]) -> Iterator[str]:
        yield from self._templates()
        yield from self._baseline_prompts()

    def _templates(self) -> Sequence[str]:
        return _TEMPLATES if "templates" in self.settings.probes else _TEMPLATES[:1]

    def _baseline_prompts(self) -> list[str]:
        """Those of prompt_sc_N and constraint_* that the run asks for."""
        return [name for name in PROMPTS if name.rpartition("_")[0] in self.settings.probes]

    def plan(self, item: Item, results: Results) -> list[Step]:
        return list(self._probes(item)) if item.claim in FAMILY_OF else []

    def _probes(self, item: Item) -> Iterator[Step]:
        assert item.picture, "checked before the run starts"
        image = recipes.crop(item.picture, item.crop) if item.crop else recipes.full(item.picture)
        own = (item.subject, item.claim, item.object)
        claims, own_words = _evidence_claims(*own), own_statement(item)
        for template in self._templates():
            prefix = "" if template == "canonical" else f"{template}."
            yield self._ask(f"{prefix}orig", template, own, image, own_words)
            yield self._ask(f"{prefix}text_only", template, own, None, own_words)
            for part, claim in claims.items():
                yield self._ask(f"{prefix}recap_img__{part}__{claim[1]}", template, claim, image)
                yield self._ask(f"{prefix}recap_text__{part}__{claim[1]}", template, claim, None)
        if "vcd" in self.settings.probes:
            if item.crop:
                raise InputError(
                    "the vcd probes add noise to a whole image, and this sample is a crop. Leave them out."
                )
            noisy = recipes.noise(item.picture, self.settings.noise, self.settings.seed)
            for part in ("claim", "anti"):
                yield self._ask(f"recap_vcd__{part}__{claims[part][1]}", "canonical", claims[part], noisy)
        for name in self._baseline_prompts():
            yield self._ask(name, name, own, image, own_words)

    def _ask(self, role: str, template: str, claim: Claim, view: View | None, words: str | None = None) -> Step:
        subject, relation, object = claim
        converse = statement(object, INVERSE.get(relation, "below"), subject)  # what is on a thing has it below
        fields = {"statement": words or statement(*claim), "converse": converse, "subject": subject, "object": object}
        return self.score(role, view, self.settings.prompts[template].format(**fields), YES_NO, YES_NO)
