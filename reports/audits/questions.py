"""What each kind of audit asks, and the instructions that say so."""

import re

KEY_MARK = "seerdb_private_audit_key"
GROUNDING_LABELS = ("intended", "duplicate", "role_swap", "wrong_object", "unjudgeable")
COLUMNS = {"semantic": ("pair_correct", "supported_answer", "another_valid"), "grounding": ("grounding",)}

_OPENING = """\
# {title}

You have one sheet, A or B. Fill it in on your own, without seeing the other or discussing any card.
Go through the cards in `cards.html`, and answer every column but `notes` for every card.
Save the sheet under the same name, as CSV, .xlsx or .ods.

Each card names a subject (S) and an object (O). **S has a red frame, and O a blue one.** A frame runs just outside its box, and
may break off where it meets the other box. The bars in the margin show where each box begins and ends. Each box is also shown
alone, enlarged, and brightened if it is dark. Click a picture to open it by itself.

**A loose box** still counts. A box is on a thing if it plainly points to that thing and to no other of its kind: it holds most of
the thing, or its middle lies on the thing. It need not fit, and other things may show in it.

**Do not guess.** Write `cannot tell` if a thing is too small, dark or covered to make out, or if you do not know what a name means.

"""
INSTRUCTIONS = {
    "semantic": _OPENING.format(title="Does the image support an answer?")
    + """\
| Column | Write |
| --- | --- |
| `pair_correct` | `yes` if the boxes are on the two things named (with no boxes: if both are in the image), else `no`; or `cannot tell` |
| `supported_answer` | The one listed answer that the image supports best, as it is written, with any square brackets; \
`none` if you can see that none is true; or `cannot tell` |
| `another_valid` | `yes` if a second listed answer would also be true, else `no`; or `cannot tell` |

Judge where the things are, not where their boxes are.

| Answer | Holds when |
| --- | --- |
| left of, right of | The middle of S is further left, or right, than the middle of O, as you see them |
| above, below | The middle of S is higher, or lower, **in the picture** than the middle of O. \
It need not be straight over or under it, nor higher off the ground |
| on | S rests on O, is fixed to it or is worn by it. Where `on` is listed and holds, `above` and `below` do not count as second answers |
| in front of, behind | S is nearer to the camera than O, or further from it |
| inside, contains | S is within O, or O within S, in the scene and not only in the picture |
""",
    "grounding": _OPENING.format(title="Are the boxes on the right things?")
    + """\
Judge the red box against the subject and the blue box against the object. Where a card has a second row of pictures, it shows
the instances that were meant. Write the first of these that applies in the column `grounding`.

| Write | When |
| --- | --- |
| `cannot tell` | The image or the boxes do not let you tell, as when a box holds several of the kind alike |
| `role_swap` | S is on the object and O on the subject |
| `wrong_object` | A box is on something of another kind, or on nothing |
| `duplicate` | A box is on the right kind of thing, but on another instance than was meant |
| `intended` | Both boxes are on the instances that were meant |
""",
}


def as_listed(option: str) -> str:
    """An option as a card lists it. In brackets, a spreadsheet makes no number, date or formula of it."""
    words = option.replace("_", " ")
    return f"[{words}]" if re.search(r"\d|^\W", words) else words
