"""Question answering: one request a sample, for a reply or for the options' scores."""

import re
from collections.abc import Mapping
from typing import ClassVar, Literal

from pydantic import Field

from seerdb.core.models import ModelInfo
from seerdb.core.plans import Plan, Planner, Step
from seerdb.core.requests import Generate, Result, Score
from seerdb.core.samples import YES_NO, Item
from seerdb.evidence import recipes
from seerdb.methods.prompts import PromptedSettings, Template, option_word, statement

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


class QaPlanner(Planner):
    settings: QaSettings

    def __init__(self, settings: QaSettings, model: ModelInfo) -> None:
        self._model, self._max_tokens = model.key, settings.max_tokens or model.reply_tokens
        self.settings = settings.model_copy(update={"max_tokens": self._max_tokens})
        self.scorers = [model] if settings.answer == "likelihood" else []

    def plan(self, item: Item, results: Mapping[str, Result]) -> Plan:
        picture, words = item.picture, tuple(map(option_word, item.options)) if item.kind == "choice" else item.options
        view = (recipes.crop(picture, item.crop) if item.crop else recipes.full(picture)) if picture else None
        prompt = self._prompt(item, words)
        request = (
            Score(self._model, view, prompt, words)
            if self.scorers
            else Generate(self._model, view, prompt, self._max_tokens)
        )
        return Plan(item.position, [Step("answer", request, item.options if self.scorers else None)])

    def _prompt(self, item: Item, words: tuple[str, ...]) -> str:
        prompts, question = self.settings.prompts, item.question
        if not question and item.claim:
            question = prompts["statement"].format(statement=statement(item.subject, item.claim, item.object))
        question = question or prompts["relation"].format(subject=item.subject, object=item.object)
        if item.options == YES_NO:
            # A user's own question goes as written, unless the run insists on a yes or a no.
            insists = self.settings.force_binary or self.scorers or not item.question
            template = "yes_no" if insists and not _ASKS_FOR_YES_OR_NO.search(question) else "question"
        else:
            template = "choice" if words else "question"
        separator = " | " if any(" " in word or "," in word for word in words) else ", "
        return prompts[template].format(question=question, options=separator.join(words))
