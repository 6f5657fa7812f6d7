"""Any text as LaTeX that every engine compiles, and an estimate of its width.

pylatexenc's commands, such as those for Cyrillic, need font encodings that a venue's template may not load.
"""

import re
import unicodedata
from functools import cache
from itertools import groupby

from seerdb.reports.render.table import DASH

# \seerdbtext{TEXT}{SPELLING} prints the text where a Unicode engine's font has all of it, and else the spelling.
OTHER_SCRIPTS = "\n".join(
    [
        r"\gdef\seerdbhas#1{\ifx\relax#1\else\iffontchar\font`#1 \else\def\seerdbpick##1##2{##2}\fi"
        r"\expandafter\seerdbhas\fi}%",
        r"\ifdefined\seerdbtext\else\protected\gdef\seerdbtext#1#2{{\def\seerdbpick##1##2{##2}\ifdefined\Umathcode"
        r"\def\seerdbpick##1##2{##1}\seerdbhas#1\relax\fi\seerdbpick{#1}{#2}}}\fi",
    ]
)
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau upsilon phi chi psi omega"
_MATH = (
    {"†": r"\dagger", "‡": r"\ddagger", "§": r"\mathsection", "¶": r"\mathparagraph", "↓": r"\downarrow"}
    | {"↑": r"\uparrow", "→": r"\rightarrow", "←": r"\leftarrow", "±": r"\pm", "≤": r"\leq", "≥": r"\geq"}
    | {"·": r"\cdot", "°": r"^\circ", "²": "^2", "³": "^3", "≈": r"\approx", "µ": r"\mu"}
    | {"\N{MULTIPLICATION SIGN}": r"\times", "\N{MINUS SIGN}": "-"}
    | {chr(0x3B1 + place): name if name == "o" else f"\\{name}" for place, name in enumerate(_GREEK.split())}
    | {"Γ": r"\Gamma", "Δ": r"\Delta", "Θ": r"\Theta", "Λ": r"\Lambda", "Ξ": r"\Xi", "Π": r"\Pi", "Σ": r"\Sigma"}
    | {"Φ": r"\Phi", "Ψ": r"\Psi", "Ω": r"\Omega"}
)
_COMMANDS = (
    {symbol: "\\" + symbol for symbol in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\`{}"}
    | {"\n": " ", "\t": " ", "\N{NO-BREAK SPACE}": "~", "…": r"\dots{}", "\N{EN DASH}": r"\textendash{}"}
    | {"—": r"\textemdash{}", "“": "{``}", "”": "{''}", "\u2018": "{`}", "\u2019": "{'}", "\u0131": r"\i{}"}
    | {letter: f"\\{name}{{}}" for letter, name in zip("ßøØłŁæÆœŒ", "ss o O l L ae AE oe OE".split(), strict=True)}
    | {symbol: rf"\ensuremath{{{command}}}" for symbol, command in _MATH.items()}
)
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327", "`'^~=u.\"rHvdc", strict=True)
)
_CYRILLIC = "a,b,v,g,d,e,zh,z,i,y,k,l,m,n,o,p,r,s,t,u,f,kh,ts,ch,sh,shch,'',y,',e,yu,ya".split(",")
_LONG_WORD = 20  # characters; a longer one may break anywhere
# In ems of Computer Modern at 8 pt, which is wider than the fonts that venues use.
_EMS = {"il.,:;!'|[]`": 0.3, " fj-": 0.36, "rst()I": 0.42, "cez": 0.48, "w+=<>&": 0.83, "m%#@M": 0.97, "W": 1.1}
_WIDTHS = {letter: ems for letters, ems in _EMS.items() for letter in letters}


@cache
def _command(letter: str) -> str | None:
    """How LaTeX's own fonts print a character, if they can."""
    if letter in _COMMANDS or " " <= letter <= "~":
        return _COMMANDS.get(letter, letter)
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        dotless = r"\i" if base == "i" and _ACCENTS[accents[0]] not in "dc" else base
        return f"\\{_ACCENTS[accents[0]]}{{{dotless}}}"
    return None


@cache
def _spelt(letter: str) -> str:
    """In characters that LaTeX's own fonts have: by its sound where Unicode tells that, and else by its code."""
    base, name = unicodedata.normalize("NFKD", letter)[0], unicodedata.name(letter, "")
    if 0 <= (place := ord(letter.lower()[0]) - 0x430) < len(_CYRILLIC):
        sound = _CYRILLIC[place]
    elif name.startswith(("LATIN", "GREEK", "FULLWIDTH")) and letter.isalnum() and _command(base):
        return base
    elif (found := re.fullmatch(r"(?:HIRAGANA LETTER|KATAKANA LETTER|HANGUL SYLLABLE) (?:SMALL )?(\w+)", name)) or (
        found := re.fullmatch(r"LATIN \w+ LETTER (\w) WITH .*", name)
    ):
        sound = found[1].lower()
    else:
        return f"[U+{ord(letter):04X}]"
    return sound.capitalize() if letter.isupper() else sound


def spelt(text: str) -> str:
    return "".join(letter if _command(letter) else _spelt(letter) for letter in unicodedata.normalize("NFC", text))


def escaped(text: str) -> str:
    if text == DASH:
        return "--"
    parts = []
    for is_known, letters in groupby(unicodedata.normalize("NFC", text), key=lambda each: _command(each) is not None):
        run = "".join(letters)
        known = "".join(_command(letter) or "" for letter in spelt(run))
        parts.append(known if is_known or not run.isprintable() else rf"\seerdbtext{{{run}}}{{{known}}}")
    return re.sub(r"-(?=-)", "-{}", "".join(parts))


def number(text: str) -> str:
    """With true minus signs."""
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped(text))


def paragraph(text: str) -> str:
    """Running text, in which no word is too long for a line."""

    def word(letters: str) -> str:
        if len(letters) <= _LONG_WORD and width(letters) <= _LONG_WORD * 0.6:
            return escaped(letters)
        return r"\hspace{0pt}".join(map(escaped, wrapped(letters, 6)))

    return " ".join("-" if letters == DASH else word(letters) for letters in text.split())


def raised(signs: str) -> str:
    symbols = (_MATH.get(sign) or (sign if sign == "*" else rf"\mathrm{{{escaped(sign)}}}") for sign in signs)
    return f"$^{{{''.join(symbols)}}}$"


@cache
def _ems(letter: str) -> float:
    if _command(letter) is None:
        return max(1.0, width(_spelt(letter)))
    return _WIDTHS.get(letter, 0.532 if letter.isdigit() else 0.57 if letter.islower() or letter == "_" else 0.8)


def width(text: str) -> float:
    """In ems."""
    return sum(map(_ems, text)) + 0.47 * len(re.findall(r"(?<![\w-])-(?=\d)", text))


def wrapped(text: str, ems: float) -> list[str]:
    """Broken at spaces, else behind punctuation, else anywhere."""
    if width(text) <= ems:
        return [text]
    lines = [""]
    for word in re.findall(r"\S+\s*", text):
        for part in [word] if width(word.rstrip()) <= ems else re.findall(r"[^-_/:]+[-_/:]*\s*|[-_/:]+\s*", word):
            for piece in [part] if width(part.rstrip()) <= ems else part:
                if lines[-1] and piece.strip() and width((lines[-1] + piece).rstrip()) > ems:
                    lines.append("")
                lines[-1] += piece
    return [line.rstrip() for line in lines]
