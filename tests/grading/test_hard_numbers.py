"""Replies with numbers that a hasty reader gets wrong. They are model-written, and so are their readings."""

import subprocess
import sys

import pytest

from seerdb import Reply, read_reply

METERS = "How far is the sofa from the door, in meters?"
CHAIRS = "How many chairs are in the room?"


def number(text, question="", cut_off=False):
    return read_reply(Reply(text, numeric=True, cut_off=cut_off, question=question)).prediction


@pytest.mark.parametrize("frame", ["{}", "Answer: {}", "It comes to **{}**.", "$\\boxed{{{}}}$"])
@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("−5", "-5"), ("–0.5", "-0.5"), ("negative three", "-3"), ("-$1,200.50", "-1200.5"), ("-€40", "-40"), ("+7", "7"),
        ("5 degrees below zero", "-5"), ("3/4", "0.75"), ("-1/4", "-0.25"), ("1 1/2", "1.5"), ("¾", "0.75"), ("2 ½", "2.5"),
        ("\\dfrac{3}{8}", "0.375"), ("2\\frac{1}{2}", "2.5"), ("-\\frac12", "-0.5"), ("1/3", "0.3333333333"), ("half", "0.5"),
        ("three quarters", "0.75"), ("one and a quarter", "1.25"), ("2 and a half", "2.5"), ("zero point two five", "0.25"),
        ("a hundred and twelve", "112"), ("two thousand three hundred", "2300"), ("two hundred thousand", "200000"),
        ("1.5 million", "1500000"), ("a dozen", "12"), ("half a dozen", "6"), ("1e3", "1000"), ("2.5 × 10^3", "2500"),
        ("1{,}200", "1200"), ("12.5\\%", "12.5"), ("twenty percent", "20"), ("~3", "3"), ("4 × 5 = 20", "20"),
        ("\\sqrt{2}", None), ("2√3", None), ("2\\pi", None), ("2^3", None), ("10²", None), ("1/0", None), ("2-3", None),
        ("3:30", None), ("2,5", None), ("1/2/2024", None), ("2 + 1", None), ("5+", None), ("3 or more", None),
        ("one two", None), ("3rd", None), ("\\frac{x}{2}", None), ("\\frac{\\pi}{2}", None), ("9" * 5000, None),
    ],
    ids=lambda value: str(value)[:30],
)  # fmt: skip
def test_a_number_is_read_whole_or_not_at_all(frame, text, value):
    assert number(frame.format(text)) == value


@pytest.mark.parametrize(
    ("question", "text", "value"),
    [
        ("What is 3 minus 8?", "– 5", "-5"),
        ("What is 3 minus 8?", "Answer: − 5", "-5"),
        (METERS, "- 5 meters", "5"),
        (METERS, "3 cm", "0.03"),
        (METERS, "250cm", "2.5"),
        (METERS, "About 10 feet.", "3.048"),
        (METERS, "12 in.", "0.3048"),
        (METERS, "5 feet 6 inches", "1.6764"),
        (METERS, "5'6\"", "1.6764"),
        (METERS, "1 m 20 cm", "1.2"),
        (METERS, "half a metre", "0.5"),
        (METERS, "2 furlongs", "402.3368047"),
        (METERS, "\\boxed{150\\,\\text{cm}}", "1.5"),
        (METERS, "It is 8.2 ft (2.5 m) away.", "2.5"),
        (METERS, "150 cm, or 1.5 meters", "1.5"),
        (METERS, "The 2 objects are 3 meters apart.", "3"),
        (METERS, "It is 3 in this view.", "3"),
        (METERS, '{"answer": "3"}', "3"),
        (METERS, "2 meters or 20 feet", None),
        (METERS, "Answer: 3 (cm)", "0.03"),
        (METERS, "3 steps", None),
        (METERS, "a meter and a half", None),
        (METERS, "3 kg", None),
        (METERS, "120 pixels", None),
        (METERS, "3 square meters", None),
        ("What is the length of the stove, measured in centimeters?", "1.2 m", "120"),
        ("What is the size of this room (in square meters)?", "100 sq. ft", "9.290304"),
        ("What is the size of this room (in square meters)?", "20 m²", "20"),
        ("What is the size of this room (in square meters)?", "$20\\,\\text{m}^2$", "20"),
        ("What is the size of this room (in square meters)?", "It is 4 m by 5 m, about 20 square metres.", "20"),
        ("How many minutes does it take?", "1.5 hours", "90"),
        ("What is the mass (kg)?", "500 grams", "0.5"),
        ("What is its speed in km/h?", "10 m/s", "36"),
        ("What does it show, in degrees Celsius?", "41°F", "5"),
        ("What does it show, in degrees Celsius?", "5 degrees", "5"),
        ("What does it show, in degrees?", "-5 °C", "-5"),
        ("What does it show, in degrees?", "3 decibel cubed", None),
        ("What is the revenue, in millions?", "$2.5 million", "2.5"),
        ("What percentage of the bars are blue?", "1/5", "20"),
        ("What percentage of the bars are blue?", "2 of the 10 bars are, so 20%.", "20"),
        ("What fraction of the bars are blue?", "20%", "20%"),
        ("How long is it?", "3 cm", "3"),
        ("How many cups are in the second row?", "3 cups", "3"),
    ],
)
def test_an_amount_is_given_in_the_unit_that_is_asked_for(question, text, value):
    assert number(text, question) == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("I see 2 on the left and 2 on the right, for a total of 4 chairs.", "4"),
        ("Left: 2\nRight: 1\nTotal: 3", "3"),
        ("Two at the desk and one by the bed, making three.", "3"),
        ("2 chairs, 1 more by the door, so there are 3 chairs.", "3"),
        ("There are 3 chairs: 2 at the table and 1 by the wall.", "3"),
        ("In total there are 5 chairs, 4 at the table and 1 by the wall.", "5"),
        ("There are 3 chairs:\n1. by the door\n2. at the desk\n3. by the bed", "3"),
        ("2 chairs + 2 chairs = 4 chairs", "4"),
        ("There are 2 rows, and 2 × 3 = 6.", "6"),
        ("3 (2 + 1)", "3"),
        ("Total: 5 (2 red, 3 blue)", "5"),
        ("– 5", "5"),
        ("The room has 2 tables and 6 chairs.", "6"),
        ("One chair and two sofas.", "1"),
        ("There are 2 tables but no chairs.", "0"),
        ("No, there are no chairs.", "0"),
        ("None.", "0"),
        ("There are 2 seats.", "2"),
        ("There are 3 chairs. Wait, I missed one, so 4.", "4"),
        ("3. Actually, there are 4 chairs.", "4"),
        ("3\n\nQuestion: How many tables are there?\nAnswer: 1", "3"),
        ("There are 2 chairs by the table and 1 by the wall.", None),
        ("2 chairs by the table, 1 by the wall and 1 by the door.", None),
        ("2 red chairs and 1 blue.", None),
        ("2 chairs and 1 folding chair.", None),
        ("2 chairs and 1 armchair.", None),
        ("2 + 1 = 3. With the one at the door there are 4.", None),
        ("There are 5 in total, and 3 are stools.", None),
        ("There are no chairs by the window.", None),
        ("2 pairs", None),
        ("3 rows of 4 chairs", None),
        ("2 chairs and another by the door.", None),
        ("There is a single chair.", "1"),
        ("There are two chairs in the image, one on each side of the bed.", "2"),
        ("Between 3 and 5 chairs.", None),
    ],
)
def test_a_count_is_of_what_is_asked_and_of_all_of_it(text, value):
    assert number(text, CHAIRS) == value


@pytest.mark.parametrize(
    ("text", "value"),
    [("3 c", None), ("3.", None), ("2 + 1 =", None), ("2.5 meters. The sofa", "2.5"), ("3 cm.", "0.03")],
)
def test_an_amount_that_was_cut_off_counts_only_if_it_is_finished(text, value):
    assert number(text, METERS, cut_off=True) == value


def test_plain_amounts_load_no_library():
    script = f"""
import sys, seerdb
for text in ("3", "Two", "2.5 m", "It is about 3 metres away."):
    assert seerdb.read_reply(seerdb.Reply(text, numeric=True, question={METERS!r})).prediction
assert not {{"pint", "text_to_num"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("question", "text", "answer"),
    [
        ("", "Yes.", "yes"),
        ("", "No, there isn't.", "no"),
        ("", "No, there isn't one.", "no"),
        ("", "True", "yes"),
        ("", "<answer>false</answer>", "no"),
        ("", "The answer is no.", "no"),
        ("", "No idea.", None),
        ("", "Yes or no.", None),
        ("Is there a dog?", "1", "1"),
        ("Is there a dog?", "Yes, there are 2 dogs.", "yes"),
        ("Is there a dog?", "There is no dog in the image.", "no"),
        ("Are there two dogs?", "No, there is only one.", "no"),
        ("Is there a dog? Answer 1 or 0.", "Yes, at first sight.\nAnswer: 0", "0"),
        ("Can you count the chairs?", "Yes, there are 3.", "3"),
        (CHAIRS, "Yes, I see 3 chairs.", "3"),
        (CHAIRS, "There are no chairs.", "0"),
        (CHAIRS, "No chairs.", "0"),
    ],
)
def test_a_plain_yes_or_no_is_read_where_the_right_answer_is_a_number(question, text, answer):
    assert number(text, question) == answer


@pytest.mark.parametrize("options", [(), ("3", "2", "1", "0")])
@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("There is one chair on the left and one on the right.", None),
        ("I see 2 chairs on the left and 2 on the right.", None),
        ("There are 2 chairs on each side of the table.", None),
        ("I see 2 chairs on the left. The 2 chairs in view are red.", "2"),
    ],
)
def test_equal_parts_are_not_taken_for_the_count(text, value, options):
    assert read_reply(Reply(text, options, numeric=not options, question=CHAIRS)).prediction == value


@pytest.mark.parametrize(
    ("text", "question", "value"),
    [("1.5万", "", "15000"), ("3千万个", "", "30000000"), ("3千米", METERS, "3000"), ("1m50", METERS, None)],
)
def test_a_scale_or_a_rest_after_a_number_is_not_dropped(text, question, value):
    assert number(text, question) == value
