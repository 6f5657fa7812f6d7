"""Question answering: one request a sample, for a reply or for the options' scores."""

import re
from collections.abc import Mapping
from typing import ClassVar, Literal

from pydantic import Field

from seerdb.core.datasets import DatasetProfile
from seerdb.core.errors import InputError
from seerdb.core.plans import Step
from seerdb.core.samples import YES_NO, Item
from seerdb.evidence import recipes
from seerdb.methods.base import Method, Results
from seerdb.methods.prompts import PromptedSettings, Template, option_word, statement
from seerdb.queries import QUERIES

PROMPTS = {
    "question": Template("{question}", ("question",)),
    "yes_no": Template("{question} Answer yes or no.", ("question",)),
    "choice": Template("{question} Answer with one of: {options}.", ("question", "options")),
    "relation": Template("Where is the {subject} relative to the {object}?", ("subject", "object")),
    "statement": Template("Is it true that {statement}?", ("statement",)),
}
_ASKS_FOR_YES_OR_NO = re.compile(r"\byes\W+(or\W+)?no\b", re.IGNORECASE)


class QaSettings(PromptedSettings):
    answer: Literal["generate", "likelihood"] = "generate"
    max_tokens: int | None = Field(None, ge=1)
    force_binary: bool = False

    templates: ClassVar[Mapping[str, Template]] = PROMPTS


class Qa(Method):
    Settings = QaSettings
    sql = QUERIES / "qa/decisions.sql"
    report = "seerdb.reports.qa.report:QaReport"

    settings: QaSettings

    def check(self, data: DatasetProfile) -> None:
        if self.settings.answer == "likelihood" and data.without_options:
            raise InputError(
                f"answer=likelihood scores options, and {data.without_options:,} samples of '{data.dataset}' have none. "
                "Add an `options` column, or leave the setting out."
            )

    def prepare(self) -> None:
        self.settings.max_tokens = self.settings.max_tokens or self.models["model"].reply_tokens
        if self.settings.answer == "likelihood":
            self.require_scores()

    def plan(self, item: Item, results: Results) -> list[Step]:
        picture, words = item.picture, tuple(map(option_word, item.options)) if item.kind == "choice" else item.options
        view = (recipes.crop(picture, item.crop) if item.crop else recipes.full(picture)) if picture else None
        view = recipes.several([recipes.full(each) for each in item.pictures]) if item.pictures else view
        prompt = self._prompt(item, words)
        if self.settings.answer == "likelihood":
            return [self.score("answer", view, prompt, item.options, words)]
        return [self.generate("answer", view, prompt, self.settings.max_tokens)]

    def _prompt(self, item: Item, words: tuple[str, ...]) -> str:
        prompts, question = self.settings.prompts, item.question
        if not question and item.claim:
            question = prompts["statement"].format(statement=statement(item.subject, item.claim, item.object))
        question = question or prompts["relation"].format(subject=item.subject, object=item.object)
        if item.options == YES_NO:
            # A user's own question goes as written, unless the run insists on a yes or a no.
            insists = self.settings.force_binary or self.settings.answer == "likelihood" or not item.question
            template = "yes_no" if insists and not _ASKS_FOR_YES_OR_NO.search(question) else "question"
        else:
            template = "choice" if words else "question"
        separator = " | " if any(" " in word or "," in word for word in words) else ", "
        return prompts[template].format(question=question, options=separator.join(words))
