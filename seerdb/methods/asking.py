"""How a sample is put to a model: in its benchmark's form or by seerdb's templates, as it is or with its options rotated."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, repeat
from string import Formatter

from seerdb.core.datasets import DatasetProfile, Protocol
from seerdb.core.errors import InputError
from seerdb.core.requests import View
from seerdb.core.samples import LETTERS, YES_NO, Item
from seerdb.datasets.formats.table_answers import PLACES, WIDE_LETTERS
from seerdb.evidence import recipes
from seerdb.grading.options import are_only_letters
from seerdb.methods.prompts import Template, option_word, statement

PROMPTS = {
    "question": Template("{question}", ("question",)),
    "yes_no": Template("{question} Answer yes or no.", ("question",)),
    "choice": Template("{question} Answer with one of: {options}.", ("question", "options")),
    "relation": Template("Where is the {subject} relative to the {object}?", ("subject", "object")),
    "statement": Template("Is it true that {statement}?", ("statement",)),
    "lettered": Template(
        "{question}\n{options}Answer with the letter of one option.", ("question", "options"), added=True
    ),
}
INSTRUCTION = "instruction"  # among the names of templates, for a prompt that has a protocol's form
ROTATION = "rotation_"  # begins the role of a step whose options are rotated
# Options that refer to others.
_BY_PLACE = re.compile("of the above", re.IGNORECASE)
_BY_LETTER = re.compile(r"\b[A-J]\)?,? (and|or|&|nor) \(?[A-J]\b")
_MOST_ROTATED = 100  # options; each rotation lists them all, so the cost grows with the square
_ASKS_FOR_YES_OR_NO = re.compile(r"\byes\W+(or\W+)?no\b", re.IGNORECASE)
_PLAIN_FORM = Protocol()


@dataclass(frozen=True)
class Wording:
    """All that a run says of its prompts."""

    protocol: Protocol | None = None
    instruction: str | None = None  # in place of the protocol's
    prompts: Mapping[str, str] = field(default_factory=lambda: {name: own.text for name, own in PROMPTS.items()})
    force_binary: bool = False
    scores: bool = False  # whether the options are scored, and no reply is read

    @property
    def form(self) -> Protocol:
        return self.protocol or _PLAIN_FORM


@dataclass(slots=True)
class Asking:
    """One way to ask a sample: its prompt, and its options in the order that they are shown."""

    wording: Wording
    question: str
    own_prompt: str
    words: tuple[str, ...]  # the options as they are shown
    options: tuple[str, ...]  # the sample's option for which each of the words stands
    lettered: bool
    template: str = INSTRUCTION
    question_template: str | None = None  # where the sample has no question of its own
    unmirrored: Callable[[str], str] = str  # from an open answer to this asking to the sample's own
    has_video: bool = False

    @classmethod
    def of(cls, item: Item, wording: Wording) -> "Asking":
        words = tuple(map(option_word, item.options)) if item.kind == "choice" else item.options
        asking = cls(wording, item.question, item.own_prompt, words, item.options, item.lettered and bool(words))
        asking.has_video = bool(item.picture and item.picture.n_frames)
        if not item.question and (item.claim or item.subject):
            asking.question_template = "statement" if item.claim else "relation"
            stated = statement(item.subject, item.claim, item.object)
            names = {"statement": stated, "subject": item.subject, "object": item.object}
            asking.question = wording.prompts[asking.question_template].format(**names)
        template = asking._usual_template(item)
        is_reworded = wording.prompts[template] != PROMPTS[template].text
        is_forced = template == "yes_no" and wording.force_binary
        if is_reworded or is_forced or (wording.protocol is None and wording.instruction is None):
            asking.template = template
        elif not item.own_prompt and "{letter}" not in wording.form.option:
            asking.lettered = False
        return asking

    def _usual_template(self, item: Item) -> str:
        if self.words == YES_NO and not self.lettered:
            # A user's own question goes as written, unless the run insists on a yes or a no.
            insists = self.wording.force_binary or self.wording.scores or not (item.question or item.own_prompt)
            says_so = _ASKS_FOR_YES_OR_NO.search(self.own_prompt or self.question)
            return "yes_no" if insists and not says_so else "question"
        if self.own_prompt or not self.words:
            return "question"
        return "lettered" if self.lettered else "choice"

    def rotations(self, as_authors_do: bool = False) -> Iterator[tuple[int, "Asking"]]:
        """Each with how far it is rotated. There are none where the prompt has no list of options to rotate.

        Nor where that would change what an option means, unless a benchmark's official score rotates every question.
        """
        if (self.words == YES_NO and not self.lettered) or are_only_letters(self.words):
            return
        listed = "\n".join(self.words)
        if not as_authors_do and (_BY_PLACE.search(listed) or (self.lettered and _BY_LETTER.search(listed))):
            return
        for by in range(1, len(self.words)):
            if rotated := self.showing(self.words[by:] + self.words[:by], self.options[by:] + self.options[:by]):
                yield by, rotated

    def showing(self, words: tuple[str, ...], options: tuple[str, ...]) -> "Asking | None":
        own_prompt = _relisted(self.own_prompt, self.words, words)
        if self.own_prompt and not own_prompt:
            return None
        question = _relisted(self.question, self.words, words) or self.question
        return replace(self, question=question, own_prompt=own_prompt or "", words=words, options=options)

    def templates(self) -> Iterator[str]:
        """The names of those that its prompt is made of."""
        if self.template != INSTRUCTION or any(INSTRUCTION in _fields_in(line) for line in self._lines()):
            yield self.template
        if self.question_template and not self.own_prompt:
            yield self.question_template

    def prompt(self) -> str:
        if self.template == INSTRUCTION:
            return self._in_form()
        listed = self._in_a_line()
        if self.template == "lettered":
            listed = "" if self.is_listed() else lettered_lines(self.words)
        return self.wording.prompts[self.template].format(question=self.own_prompt or self.question, options=listed)

    def _lines(self) -> list[str]:
        return self.wording.form.around_prompt if self.own_prompt else self.wording.form.around_question

    def _in_form(self) -> str:
        given, form = self.wording.instruction, self.wording.form
        values = {"prompt": self.own_prompt, "question": self.question, "options": self._listed_as(form)}
        values[INSTRUCTION] = form.instruction_for(bool(self.words), given)
        lines = (line for line in self._lines() if not _fields_in(line) or any(map(values.get, _fields_in(line))))
        opening = [form.before_video] if form.before_video and self.has_video else []
        return "\n".join([*opening, *(line.format(**values) for line in lines)])

    def _listed_as(self, protocol: Protocol) -> str:
        if self.own_prompt or not self.words or (self.is_listed() if self.lettered else self.words == YES_NO):
            return ""
        if not self.lettered and "{letter}" in protocol.option:
            return f"Options: {self._in_a_line()}"
        named = zip(chain(LETTERS, repeat("")), self.words, strict=False)
        return protocol.separator.join(protocol.option.format(letter=letter, option=word) for letter, word in named)

    def is_listed(self) -> bool:
        return are_only_letters(self.words) or bool(_relisted(self.question, self.words, self.words))

    def _in_a_line(self) -> str:
        return (" | " if any(" " in word or "," in word for word in self.words) else ", ").join(self.words)

    def continuations(self) -> tuple[str, ...]:
        return tuple(LETTERS[: len(self.words)]) if self.lettered else self.words

    def meant(self, said: str | None) -> str | None:
        """The answer to the sample itself, given the answer to this asking of it."""
        if said is None:
            return None
        return self.options[self.words.index(said)] if self.words else self.unmirrored(said)


def unrotated(role: str) -> str:
    """The role that a user's method gave a step, which the circular control has put behind `rotation_N/`."""
    return re.sub(rf"^{ROTATION}[0-9]+/", "", role)


def required_control(data: DatasetProfile) -> str | None:
    """The one that its benchmark's official score rests on."""
    return (data.benchmark.get("official") or {}).get("policy")


def check_rotations(data: DatasetProfile) -> None:
    if data.most_options > _MOST_ROTATED:
        raise InputError(
            f"A sample of '{data.dataset}' has {data.most_options:,} options, and the circular control has a limit of "
            f"{_MOST_ROTATED}, since it asks once for each. Leave the control out, or give fewer options."
        )


def whole_view(item: Item, frames: int = recipes.FRAMES) -> View | None:
    """All that the sample shows, as it was published. `frames` is for a video."""
    if item.picture is None:
        return None
    if item.picture.n_frames:
        return as_placed(item, recipes.video(item.picture, frames))
    if item.pictures:
        return recipes.several([recipes.full(each) for each in item.pictures])
    return recipes.crop(item.picture, item.crop) if item.crop else recipes.full(item.picture)


def as_placed(item: Item, view: View) -> View:
    """A view of the sample's one picture, which its text may place as `<image 1>`."""
    return recipes.several([view]) if item.pictures else view


@cache
def _fields_in(line: str) -> list[str]:
    return [name for _, name, _, _ in Formatter().parse(line) if name]


def lettered_lines(words: Sequence[str]) -> str:
    return "".join(f"{letter}. {word}\n" for letter, word in zip(LETTERS, words, strict=False))


def _relisted(text: str, old: Sequence[str], new: Sequence[str]) -> str | None:
    """The text with other words in its last lettered list of options, or None if it has no such list."""
    pieces, end = [], len(text)
    for letter, before, after in reversed(list(zip(LETTERS, old, new, strict=False))):
        label = re.compile(rf"(?:(?<![^\W_])\(?|（)[{letter}{WIDE_LETTERS[PLACES[letter]]}][.):．）：、]\s*")
        starts = [found.end() for found in label.finditer(text, 0, end) if text.startswith(before, found.end(), end)]
        if not starts:
            return None
        pieces += [text[starts[-1] + len(before) : end], after]
        end = starts[-1]
    return text[:end] + "".join(reversed(pieces))
