"""What each kind of audit asks, and the instructions that say so."""

KEY_MARK = "seerdb_private_audit_key"
GROUNDING_LABELS = ("intended", "duplicate", "role_swap", "wrong_object", "unjudgeable")
COLUMNS = {"semantic": ("pair_correct", "supported_answer", "another_valid"), "grounding": ("grounding",)}

_OPENING = """\
# {title}

You have one sheet, A or B. Fill it in on your own, without seeing the other or discussing any card.
Open `cards.html`, or the images in `cards/`. Answer every column but `notes` for every card.
Save the sheet under the same name, as CSV or as .xlsx.

"""
INSTRUCTIONS = {
    "semantic": _OPENING.format(title="Does the image support an answer?")
    + """\
Where the image has boxes, the red one (S) should be the subject and the blue one (O) the object.
Left and right are as you see them.

| Column | Write |
| --- | --- |
| `pair_correct` | `yes` if the boxes are on the two things named (with no boxes: if both are in the image), else `no` |
| `supported_answer` | The one listed answer that the image supports best, as it is written, or `none` |
| `another_valid` | `yes` if a second listed answer would also be true, else `no` |
""",
    "grounding": _OPENING.format(title="Are the boxes on the right things?")
    + """\
Judge the red box (S) against the subject and the blue box (O) against the object. Where a card has a second
image, it shows the instances that were meant. Write the first of these that applies in the column `grounding`.

| Write | When |
| --- | --- |
| `unjudgeable` | The image or the boxes do not let you tell |
| `role_swap` | S is on the object and O on the subject |
| `wrong_object` | A box is on something of another kind, or on nothing |
| `duplicate` | A box is on the right kind of thing, but on another instance than was meant |
| `intended` | Both boxes are on the instances that were meant |
""",
}
