"""The writing that grading rests on: typography, denial, words that only look like answers, and other languages."""

import re
import unicodedata
from collections.abc import Iterator

# The few words of other languages that tell whether a letter in their sentences is chosen or refused.

# Han, kana, Hangul and Thai: a Latin letter or a figure stands among them with no space around it.
_UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"

# Chinese, Japanese, Korean, Russian, German, French, Spanish, Portuguese, Italian, Dutch, Polish, Turkish, Indonesian,
# Swedish, Greek, Thai, Vietnamese, Hindi and Arabic.
ANSWER_WORDS = (
    *"答案 答 答え 正解 回答 정답 ответ antwort réponse respuesta resposta risposta antwoord odpowiedź cevap jawaban".split(),
    *("svaret", "απάντηση", "คำตอบ", "đáp án", "उत्तर", "الإجابة", "الجواب"),
)
IS = r"应该是|应为|应选|[是为為は은는]|คือ|(?:это|ist|lautet|est|es|é|è|is|to|adalah|är|είναι|là|هي|هو)\b"
OPTION_WORDS = "选项|選択肢|[Вв]ариант|[Oo]pción|[Oo]pção|[Oo]pzione"
_CHOOSING = (
    r"选(?!项)|選(?!項|択肢)|正确|正確|正しい|です|입니다|(?:выбираю|правильн\w+|верн\w+|wähle|richtig\w*|choisis|correcte|c'est|elijo"
    r"|correct[ao]|escolho|corret[ao]|scelgo|corrett[ao]|kies|wybieram|doğru|pilih|chọn|सही|أختار)(?!\w)"
)
_REFUSING = (
    r"[不没错錯]|并非|排除|ではな|ではあり|じゃな|間違|誤|아니|아닙|오답|틀|ไม่|नहीं|गलत|(?<!\w)(?:не|нет|неверн\w+|неправильн\w+|nicht|kein\w*"
    r"|falsch\w*|pas|fau(?:x|sse)|mauvaise|no es|incorrect[aeo]|não|incorret[ao]|errad[ao]|non(?!-)|sbagliat[ao]|niet|fout|nie"
    r"|değil\w*|yanlış|bukan|salah|inte|δεν|không|sai|ليس\w*|خاطئ\w*)(?!\w)"
)
_YES = "是 是的 对 对的 有 有的 はい 네 예 да ja oui sí sim sì tak evet ya có हाँ نعم".split()
_NO = "不是 不 否 没有 不对 いいえ 아니요 아니오 нет nein non não nee nie hayır tidak không नहीं لا".split()
YES_OR_NO = dict.fromkeys(_YES, "yes") | dict.fromkeys(_NO, "no")

_CHOOSES = re.compile(rf"{'|'.join(ANSWER_WORDS)}|{_CHOOSING}")
_IS_IT = re.compile(r"(?:[是为為は]|\b(?:это|ist|est|es|é|è))(?: (?:l[ae]|[ao]|die|вариант|op\w+|l'op\w+))* [*(]*$")
_REFUSES = re.compile(_REFUSING)
_DOUBTS = re.compile("无法|無法|[否难難如若]")
_BREAK = re.compile(r"[.,;!?。、\n而但]| (?:und|sondern|aber|et|mais|y|sino|pero|mas|ma|а|но) ")
_ENGLISH = re.compile(r"(?:the|and|answer|with|from|than) |answer:")
_REACH = 60


def _clause(lower: str, start: int, end: int) -> tuple[str, str]:
    """What stands before this place in its clause, and after it. Nothing, where that is plainly English."""
    near = lower[max(0, start - _REACH) : end + _REACH]
    if near.isascii() and (_ENGLISH.search(near) or len(near) < len("pas b")):
        return "", ""
    return _BREAK.split(lower[max(0, start - _REACH) : start])[-1], _BREAK.split(lower[end : end + _REACH])[0]


def _is_refused(lower: str, start: int, end: int) -> bool:
    """In many languages the denial comes after what it denies."""
    before, after = _clause(lower, start, end)
    return bool((before or after) and _REFUSES.search(f"{before} {after}"))


def is_put_forward(lower: str, start: int, end: int) -> bool:
    """Whether its clause speaks of answering or choosing, or ends in "is" and this."""
    before, after = _clause(lower, start, end)
    return bool(_CHOOSES.search(f"{before} {after}") or (_IS_IT.search(before) and not after.strip(" *)")))


def follows_is(lower: str, start: int) -> bool:
    """Whether a Chinese "is" ends here. With no spaces, little else shows where a word begins."""
    return lower.endswith("是", 0, start) and not _DOUBTS.search(_clause(lower, start, start)[0])


# Typography, wrapping, denial, and words that only look like answers.

# Full-width, circled and mathematical characters. NFKC on all would turn 10² into 102.
# Such wide ranges are slow to compile, so `re` does it at their first use.
_VARIANT = "[\u00a0\u3000\uff01-\uff5e\u24b6-\u24e9\U0001d400-\U0001d7ff]+"
_USUAL_SIGNS = {"’": "'", "【": "[", "】": "]", "「": "[", "」": "]"}
_UNSPACED = f"[{_UNSPACED_SCRIPTS}]"
_BETWEEN_SCRIPTS = rf"(?<=[{_UNSPACED_SCRIPTS}])(?=[A-Za-z0-9(-])|(?<=[A-Za-z0-9)])(?=[{_UNSPACED_SCRIPTS}])"
_EMPHASIS = re.compile(r"</?(?:strong|em|code|mark|span)(?: [^<>]{0,80})?>|<([biu])>(?=[^<]{0,200}</\1>)|</[biu]>")
_LINE_BREAK = re.compile(r"</?(?:p|div|li|br) ?/?>")
_STRUCK_OUT_OR_FENCE = re.compile(r"~~[^~\n]{1,200}~~|^```[a-z]{0,12}\n|\n```$", re.M)

_WRAPPERS = (
    ("**", "**"), ("*", "*"), ("__", "__"), ('"', '"'), ("'", "'"), ("`", "`"), ("“", "”"), ("‘", "’"), ("(", ")"), ("<", ">"),
    ("[", "]"), ("{", "}"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"), ("\\text{", "}"), ("\\textbf{", "}"), ("\\mathrm{", "}"),
    ("\\mathbf{", "}"), ("\\boxed{", "}"),
)  # fmt: skip
_OPENERS = frozenset(opening[0] for opening, _ in _WRAPPERS)
_END_PUNCTUATION = frozenset(".,;:!。！")
# Markdown and LaTeX that may stand before an answer, and after it.
_OPENING_MARKUP = re.compile(r"""(?:[\s*_"'`“‘$#>\[{]|\\[(\[]|\\(?:text(?:bf)?|math(?:rm|bf)|boxed)\{)*""")
CLOSING_MARKUP = r"""(?:[ \t\r*_"`”$\]}]|\\[)\]]){0,12}"""
CLAUSE_ENDS = re.compile(rf"\)?{CLOSING_MARKUP}(?:[.,;:!。、…](?![0-9])|[-–—]\s|—|$|\n|(?:because|since|as|instead)\b)")
# Between a subject and its verb: "the lamp (blue box) is", "the lamp, on the left, is".
ASIDE = r"[*)]{0,5}(?: \([^()\n]{0,80}\)\*{0,3}){0,2}(?:,(?: [^,.\n]{1,60},)?)?"
GOES_ON_ABOUT_IT = re.compile(
    rf"{ASIDE}:? (?:is|are|was|has|seems?|appears?|looks?|would|could|might|sits?|stands?|lies?|shows?"
    r"|does|says|states|claims|suggests|implies|means|describes|refers|indicates)\b"
)
SENTENCE_END = re.compile(r"""[.!?。！？\n](?:(?<![.!?])|[*"”')]*(?:\s|$)|(?<!\.)(?=[^\0-\u2fff]))""")

_CLAUSE_BREAK = re.compile(
    r"[.!?]\s|[;\n]|[,:](?!\W*(?:n?or|and)\b)|\s[-–—]\s|\b(?:(?<!thing )but|so|therefore|thus|hence)\b"
)
_DENIAL = re.compile(
    r"\b(?:not|cannot|never|neither|nor|unable|impossible|unclear|unsure|except|apart from|unlike|without|whether|if|unless|assuming"
    r"|(?:any|every)thing but|tempt(?:ing|ed)|barely|(?:rather|other) than|instead of|opposite"
    r"|incorrect|wrong|eliminat\w+|exclud\w+|rul\w+ out|unlikely|hard to|difficult to)\b"
    r"|n['’]t\b|\bno\s+(?=\w|$)"
)
_DENIED_AFTER = re.compile(
    r"""[\s*"')]{0,8}(?:\?|[-–—:]\s*(?:incorrect|wrong|no\b|too\b)|(?:is|are|was|does|do|would|could|can|seems?|looks?)"""
    r"(?:n?['’]t|not|(?: also| clearly| definitely)?"
    r" (?:not|never|(?:be )?(?:too|tempting|wrong|incorrect|unlikely|ruled out|eliminated|excluded)))\b)"
)
# What follows is supposed, or someone else's view, or an earlier one. But "If I had to choose, B" is an answer.
_SUPPOSES = re.compile(
    r"\W{0,8}(?:(?:if|unless)\b(?! (?:i|we|you|one|forced)\b)|at first\b|initially\b|i (?:first |initially )?thought\b"
    r"|(?:one|you|some|many|most|others|someone)(?: people)?"
    r" (?:might|may|could|would) (?:think|say|guess|assume|argue|expect|pick|choose)\b)"
)
_TURNS = re.compile(r"\b(?:but|however|yet)\b")
_LOOK_BACK = 160  # characters; no clause of an answer is longer

_LEADS_TO_A_SIDE = "the turn turns turned turning go move your my its his her their far top bottom front back".split()
_AFTER_NO_LEAD = "".join(
    rf"(?<!\b{lead}[ -])" for lead in (*_LEADS_TO_A_SIDE, "left or", "left and", "right or", "right and")
)
# "Right" as correct, square or directly, and "left" as remaining. But "on the right behind the sofa" is a side.
NOT_A_SIDE = re.compile(
    r"\bright(?:-angled?|\s+(?:answers?|options?|choices?|letters?|angles?|triangles?|side up|of way))\b"
    rf"|\b{_AFTER_NO_LEAD}right\s+(?:now|away|here|there|before|after|above|below"
    r"|behind|beside|under|underneath|beneath|next to|in front|on top)\b"
    r"|\b(?:that's|that is|you're|you are|all) right\b|\b(?:which|following|statement|description|caption|answer) is right(?=[?:.])"
    rf"|\b{_AFTER_NO_LEAD}left (?:over|out|unattended|open|empty|blank)\b"
    r"|\bhow (?:many|much) [^.?]{0,40}\b(?:is|are|be|was|were) left\b(?! of)",
    re.I,
)
# "Above" and "below" as places in the text.
IN_THE_TEXT = re.compile(
    r"\b(?:the|described|mentioned|noted|stated|listed|given|explained|discussed|as shown|see|options|choices|analysis|reasoning)"
    r" (?:above|below)\b(?! (?:the|an?|it)\b)"
)


def plain(text: str) -> str:
    """Without wide characters, HTML, code fences or what is struck out."""
    if not text.isascii():
        text = re.sub(_VARIANT, lambda found: unicodedata.normalize("NFKC", found[0]), text)
        for sign, usual in _USUAL_SIGNS.items():
            text = text.replace(sign, usual)
        text = re.sub(_BETWEEN_SCRIPTS, " ", text) if re.search(_UNSPACED, text) else text
    if "</" in text or "<br" in text:
        text = _LINE_BREAK.sub("\n", _EMPHASIS.sub("**", text)).strip()
    if "~~" in text or "```" in text:
        text = _STRUCK_OUT_OR_FENCE.sub("\n", text).strip()
    return text


def unwrapped(text: str) -> Iterator[str]:
    """The text, then with one more stop or wrapping gone each time. `5!` and `A'` are met before `5` and `A`."""
    text = text.strip()
    while text:
        yield text
        if text[-1] in _END_PUNCTUATION:
            text = text[:-1].rstrip()
        elif text[0] in _OPENERS and (inner := _inside(text)):
            text = inner
        else:
            return


def _inside(text: str) -> str | None:
    for opening, closing in _WRAPPERS:
        if text.startswith(opening) and text.endswith(closing):
            return text[len(opening) : -len(closing)].strip()
    return None


def after_markup(text: str) -> int:
    return _OPENING_MARKUP.match(text).end()  # type: ignore[union-attr]


def bare(text: str) -> str:
    return text if text[:1].isalnum() and text[-1].isalnum() else [text, *unwrapped(text)][-1]


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).lower().split())


def is_denied(lower: str, start: int, end: int) -> bool:
    """Whether the words at this place are negated, supposed or asked about, and so not asserted."""
    sentence = lower[max(0, start - _LOOK_BACK) : start].rpartition("\n")[2].rpartition(". ")[2]
    is_negated = _DENIAL.search(sentence) and _DENIAL.search(_CLAUSE_BREAK.split(sentence)[-1])  # the first is quicker
    is_supposed = _SUPPOSES.match(sentence) and not _TURNS.search(sentence)
    if is_negated or is_supposed or _DENIED_AFTER.match(lower, end) or _is_refused(lower, start, end):
        return True
    stop = SENTENCE_END.search(lower, end, end + 2 * _LOOK_BACK)
    return bool(stop and stop[0][0] in "?？")


def lower_in_place(text: str) -> str:
    """Lower case in which every character keeps its place, as İ would not."""
    return text.replace("İ", "I").lower()
