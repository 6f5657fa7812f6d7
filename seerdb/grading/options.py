"""Options in a reply: by their letter, their text, or a synonym."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import islice, repeat

from seerdb.core.relations import canonical, spellings
from seerdb.core.samples import LETTERS, YES_NO
from seerdb.grading.language import (
    CLAUSE_ENDS,
    CLOSING_MARKUP,
    IN_THE_TEXT,
    NOT_A_SIDE,
    OPTION_WORDS,
    SENTENCE_END,
    after_markup,
    bare,
    folded,
    follows_is,
    lower_in_place,
    plain,
    unwrapped,
)
from seerdb.grading.numbers import NUMBER_WORDS, as_number
from seerdb.grading.replies import MOST_MENTIONS, SEVERAL, TOO_MANY, Mention

_SAME = {"yes": ("true", "yeah", "yep"), "no": ("false", "nope"), "true": ("yes",), "false": ("no",)}
_WORD_FOR = {str(value): word for word, value in NUMBER_WORDS.items()}
_ARTICLE = re.compile(r"^(?:the|an?(?! [0-9])) ")
_EITHER_WORD = re.compile(r"[a-z]{2,}/[a-z]{2,}")
_TWO_WORDS = re.compile(r"[a-z]{2,}[ -][a-z]{2,}")
_OWN_LABEL = re.compile(r"(?:[A-Za-z]+ )*?([A-Z])(?: [a-z ]+)?\.?")
_REFUSES = re.compile(r"cannot be|can't be|none of|not enough", re.I)
_LONE_CAPITAL = re.compile(r"[B-Z] ")
# These fill any sentence. They name an option only after "is", or at the end of a clause.
_EVERYDAY = frozenset("a an the i on in at to of over within no none one all both true false same other front".split())
_AFTER_A_VERB = re.compile(
    r"\b(?:is|are|it's|be|say|located|placed|positioned|sits?|sitting|lies|lying|stands?|standing)\W+$"
)
_TEXT_ENDS = re.compile(rf"{CLAUSE_ENDS.pattern}|\*| \(")

_LABELS = "point|box|picture|image|figure|object|region|view"
_WHOLE_LETTER = re.compile(rf"(?:(?:[Oo]ption|[Cc]hoice|[Ll]etter|{OPTION_WORDS}) )?\(?([A-Za-z])\)?")
_LABELLED_LETTER = re.compile(rf"(?i:{_LABELS}) ([A-Z])")
_IN_A_WORD = r"(?![\w'’]|-\w|\.[A-Za-z]\b)"
_LEADING_LETTER = re.compile(
    rf"((?:[Oo]ption|[Cc]hoice|[Ll]etter):? [*\"]*)?(?:\(\**([A-Za-z])\**\)|([A-Z]){_IN_A_WORD}\)?)"
)
_BEFORE_ITS_TEXT = re.compile(r"^[*.:]*\s*(?:[-–—]\s+)?")
_BEFORE_A_TEXT = re.compile(r"(?:\)|[A-Z]\.) \w")
_BETWEEN_LETTER_AND_TEXT = re.compile(r"[*.:),]* [*(]*(?:[Tt]he )?")
_AFTER_A_LETTER = (
    "is|because|since|as|and|or|seems|appears|would|the|fits|looks|instead|it is"  # none follows the article
)
_SET_OFF = re.compile(rf"[*\"`”$}}\]]|{CLOSING_MARKUP}(?:[.,;:!。…(\n]|[-–—]\s|$|(?:{_AFTER_A_LETTER})\b)")
_NO_ENGLISH = re.compile(r" (?:[^\0-\u036f\W]|(?:ist|est|es|é|è|o|oder|ou)\b)")  # so the A before it is no article
_SUBJECT = re.compile(r" (?:is|seems|appears)\b(?! (?:the )?(?:correct|right|answer)\b)")
_CAPITAL = re.compile(rf"[A-Z](?<![\w°'’\\].)(?<![^\WA-Z]-.)(?<!\b[A-Z]\..){_IN_A_WORD}")
_CHOSEN = re.compile(
    rf"""(?:\b(?:letter|is|be|it's|choose|select|pick|say|go with):? (?:(?:{_LABELS}) )?[*"]*|\*\*)$"""
)
_LABEL = re.compile(rf"""\b(?:{_LABELS}|label(?:l?ed)?(?: with| as)?|marked) [*"']*$""")


@lru_cache(maxsize=4096)
def are_only_letters(options: tuple[str, ...]) -> bool:
    """Whether the options have no text of their own, which then stands in the question or the image."""
    return len(options) <= len(LETTERS) and all(
        text.strip("().") == letter for text, letter in zip(options, LETTERS, strict=False)
    )


def _synonyms(text: str) -> Sequence[str]:
    if number := as_number(text):
        return number, _WORD_FOR.get(number, number)
    if not text[-1:].isalpha():
        return [text.strip("<>")] if text.startswith("<image ") else ()
    if _EITHER_WORD.fullmatch(text):
        return text.split("/")
    others = spellings(relation) if (relation := canonical(text)) else _SAME.get(text, ())
    if _TWO_WORDS.fullmatch(text):
        return *others, text.replace("-", " "), text.replace(" ", "-")
    return (*others, f"{text}-hand") if text in ("left", "right") else others


class Options:
    def __init__(self, options: tuple[str, ...], lettered: bool) -> None:
        self._options, self._lettered = options, lettered or are_only_letters(options)
        has_letters = lettered or options != YES_NO  # a yes/no question lists nothing that a letter could count
        self._by_letter = dict(zip(LETTERS, options, strict=False)) if has_letters else {}

    @cached_property
    def _by_spelling(self) -> dict[str, str]:
        """A looser spelling counts only where no option has it as a stricter one."""
        if are_only_letters(self._options):
            return {}
        a_is_a_label = any(map(_LONE_CAPITAL.match, self._options))  # as in "A is closer", "B is closer"
        strict: dict[str, str] = {}
        inner: dict[str, str] = {}
        loose: dict[str, str] = {}
        for option in self._options:
            written = folded(plain(option))
            text = bare(written)
            short = _ARTICLE.sub("", text) if text.startswith(("the ", "a ", "an ")) and not a_is_a_label else text
            for tier, each in ((strict, written), (inner, text), (loose, short), *zip(repeat(loose), _synonyms(short))):
                if each and tier.setdefault(each, option) != option:
                    tier[each] = SEVERAL
        return loose | inner | strict

    @cached_property
    def _by_label(self) -> dict[str, str]:
        """Where each option is about a thing called A, B or C, "point A" is that thing wherever its option stands."""
        labels = {found[1]: option for option in self._options if (found := _OWN_LABEL.fullmatch(option))}
        return labels if len(labels) > 1 and not are_only_letters(self._options) else {}

    def exactly(self, text: str) -> str | None:
        if not (forms := list(unwrapped(text))):
            return None
        letter = found[1] if (found := _WHOLE_LETTER.fullmatch(forms[-1])) else ""
        if self._lettered and letter in self._by_letter:
            return self._by_letter[letter]
        if option := self._by_text(forms):
            return option
        if self._lettered and (found := _LABELLED_LETTER.fullmatch(forms[-1])):
            return (self._by_label or self._by_letter).get(found[1])
        return self._by_letter.get(letter.upper())

    def _by_text(self, forms: list[str]) -> str | None:
        for form in forms:
            if form in self._options:
                return form
        for form in forms:
            if option := self._by_spelling.get(folded(form)):
                return option
        if not forms:
            return None
        return self._by_spelling.get(as_number(forms[-1]) or _ARTICLE.sub("", folded(forms[-1])))

    def at_start(self, line: str) -> Mention | None:
        start = after_markup(line)
        letter = self._letter_at(line, start)
        if letter:
            rest = _BEFORE_ITS_TEXT.sub("", line[letter.end :], count=1)
            if not rest:
                return letter
            if rest.startswith(letter.answer) and bare(rest) == bare(letter.answer):
                return letter._replace(end=len(line))
        lower, text = lower_in_place(line), self._text_at(line, start)
        if text and CLAUSE_ENDS.match(lower, text.end) and (not letter or text.end > letter.end or not self._lettered):
            return text
        return self._with_its_text(letter, line) if letter else None

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self._by_spelling), default=0)

    def _letter_at(self, line: str, start: int) -> Mention | None:
        found = _LEADING_LETTER.match(line, start)
        if not found or line.startswith("I would", start):
            return None
        if not (option := self._by_letter.get((found[2] or found[3]).upper())):
            is_invented = self._lettered and _BEFORE_A_TEXT.match(line, found.end() - 1)  # a fifth option, of four
            return Mention(start, found.end(), SEVERAL) if is_invented else None
        is_a_choice = found[1] or found[0].endswith(")")
        if not is_a_choice and _SET_OFF.match(line, found.end()):
            is_a_choice = not (self._by_label and _SUBJECT.match(line, found.end()))
        elif not is_a_choice and line.startswith(" ", found.end()):
            is_a_choice = self._stands_before_a_text(found[0], line[found.end() + 1 :])
        return Mention(start, found.end(), option) if is_a_choice else None

    def _stands_before_a_text(self, letter: str, rest: str) -> bool:
        """As in "B lamp". The A of "A lamp" is the article, unless that option is the lamp."""
        if not self._lettered or (text := self._text_at(rest, after_markup(rest))) is None:
            return False
        is_own, ends = text.answer == self._by_letter[letter], bool(_TEXT_ENDS.match(rest, text.end))
        if letter in "AI":
            return ends and (is_own or rest[0].isdigit())
        return ends or is_own

    def _text_at(self, line: str, start: int) -> Mention | None:
        article = _ARTICLE.match(line[start : start + 4].lower())
        starts = (start, start + len(article[0])) if article else (start,)
        texts = self._texts_in(line[: start + self._longest + 8])
        return next((each for each in texts if each.start in starts and each.end), None)

    def _with_its_text(self, letter: Mention, line: str) -> Mention:
        """A letter that is followed by another option's text gives two answers."""
        rest = _BEFORE_ITS_TEXT.sub("", line[letter.end :], count=1)
        start = len(line) - len(rest)
        if not self._by_spelling:
            return letter
        own = lower_in_place(letter.answer)
        if lower_in_place(rest).startswith(own) and not rest[len(own) :][:1].isalnum():
            letter = letter._replace(end=start + len(own))
        elif (text := self._text_at(rest, after_markup(rest))) and text.answer == letter.answer:
            letter = letter._replace(end=start + text.end)
        elif _REFUSES.match(rest):
            return letter._replace(answer=SEVERAL)
        written = self._by_text(list(unwrapped(SENTENCE_END.split(rest, maxsplit=1)[0])))
        return letter if written in (None, SEVERAL, letter.answer) else letter._replace(answer=SEVERAL)

    def mentions(self, text: str) -> list[Mention]:
        texts = self._texts_in(text)
        if not self._lettered or texts is TOO_MANY:
            return texts
        capitals = list(
            islice((each for each in _CAPITAL.finditer(text) if each[0] in self._by_letter), MOST_MENTIONS + 1)
        )
        if len(capitals) > MOST_MENTIONS:
            return TOO_MANY
        letters = [
            one
            for one in self._letters_among(capitals, text)
            if not any(t.start <= one.start < t.end for t in texts if t.end - t.start > 1)
        ]
        mentions: list[Mention] = []
        for one in sorted(texts + letters):
            last = mentions[-1] if mentions else None
            if last and last.answer == one.answer and _BETWEEN_LETTER_AND_TEXT.fullmatch(text, last.end, one.start):
                mentions[-1] = Mention(last.start, one.end, one.answer)
            else:
                mentions.append(one)
        return mentions

    def _letters_among(self, capitals: list[re.Match[str]], text: str) -> list[Mention]:
        mentions = []
        for found in capitals:
            option, (start, end) = self._by_letter[found[0]], found.span()
            before, around = text[max(0, start - 20) : start].lower(), text[start - 1 : start] + text[end : end + 1]
            is_enclosed = around in ("**", '""', "``", "[]", "{}") or (
                around.endswith(")") and not before[-2:-1].isalnum()
            )
            line = text[max(0, start - 200) : start] if around == " )" else "("
            is_enclosed = is_enclosed or line.count("(") <= line.count(")")  # as in "it is B) the lamp"
            is_label = bool(_LABEL.search(before))
            is_set_off = bool(_SET_OFF.match(text, end))
            labelled = self._by_label.get(found[0], option)
            if is_enclosed or before.endswith(("option ", "choice ")) or (is_set_off and _CHOSEN.search(before)):
                mentions.append(Mention(start, end, labelled if is_label else option))
            elif is_label or is_set_off or found[0] not in "AI" or _NO_ENGLISH.match(text, end):
                mentions.append(Mention(start, end, labelled, is_label and found[0] in labelled.strip("().").split()))
        return mentions

    def _texts_in(self, text: str) -> list[Mention]:
        """Of spellings that overlap, the longest stands, even if it runs into a word and so is no mention itself."""
        lower, places = lower_in_place(text), []
        for spelling, option in self._by_spelling.items():
            start = lower.find(spelling)
            while start >= 0:
                if not _joins(lower, start) or (follows_is(lower, start) and self._is_alone(spelling, lower)):
                    places.append((start, -len(spelling), option))
                if len(places) > MOST_MENTIONS:
                    return TOO_MANY
                start = lower.find(spelling, start + 1)
        mentions, reached = [], 0
        for start, length, option in sorted(places):
            if (end := start - length) <= reached:
                continue
            reached = end
            if not _joins(lower, end) and _names_it(text, lower, start, end):
                written = text[start:end]
                mentions.append(Mention(start, end, written if written in self._options else option))
        return mentions

    def _is_alone(self, spelling: str, lower: str) -> bool:
        return not any(other in lower and other not in spelling for other in self._by_spelling)

    def may_go_on(self, text: str) -> bool:
        so_far = folded(text)
        is_letter = self._lettered and text in self._by_letter
        longer = {option for spelling, option in self._by_spelling.items() if spelling.startswith(so_far)}
        return not is_letter and len(longer) > 1


def _joins(text: str, place: int) -> bool:
    """Whether a word or a number runs on across this place."""
    before, after = text[max(0, place - 2) : place].rjust(2), text[place : place + 2].ljust(2)
    if before[1].isalnum():
        goes_on = (after[0] in "-" and after[1].isalnum()) or (
            after[0] in ".,/:" and before[1].isdigit() and after[1].isdigit()
        )
        return after[0].isalnum() or (after[0] in "_'’" and after[1] != "s" and after[1].isalnum()) or goes_on
    runs_in = (before[1] in "-'’_" and before[0].isalnum()) or (
        before[1] in ".,/:" and before[0].isdigit() and after[0].isdigit()
    )
    return (after[0].isalnum() and runs_in) or (before[1] in "-−." and after[0].isdigit() and not before[0].isalnum())


def _names_it(text: str, lower: str, start: int, end: int) -> bool:
    words = lower[start:end]
    if len(words) == 1 and not words.isdigit():
        return bool(text[start].isupper() and _SET_OFF.match(text, end) and not text.startswith("'", end))
    if words in _EVERYDAY:
        follows_verb = words not in ("no", "one", "in") and _AFTER_A_VERB.search(lower, max(0, start - 16), start)
        return bool(follows_verb or CLAUSE_ENDS.match(lower, end))
    if words.endswith(("left", "right")):
        idioms = NOT_A_SIDE
    elif words in ("above", "below"):
        idioms = IN_THE_TEXT
    else:
        return True
    near = idioms.finditer(lower, max(0, start - 60), end + 20)
    return not any(idiom.start() < end <= idiom.end() for idiom in near)
