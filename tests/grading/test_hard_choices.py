"""Replies to a choice that a hasty reader gets wrong. They are model-written, and so are their readings."""

import pytest

from seerdb import Reply, read_reply

ROOM = ("the sofa", "the lamp", "the door", "the window")
NEAREST = "Which object is nearest to the camera?"
LISTED = "A. the sofa\nB. the lamp\nC. the door\nD. the window"


def letter(text, cut_off=False):
    option = read_reply(Reply(text, ROOM, lettered=True, cut_off=cut_off, question=NEAREST)).prediction
    return option and "ABCD"[ROOM.index(option)]


@pytest.mark.parametrize("cut_off", [False, True])
@pytest.mark.parametrize("own", ["B", "Answer: B", "B. the lamp", "<think>A?</think>B", "<answer>B</answer>"])
@pytest.mark.parametrize(
    "more",
    [
        f"\n\nQuestion: Which object is the largest?\n{LISTED}\nAnswer: A",
        f"\n\nWhich object is the largest?\n{LISTED}\nAnswer: A",
        f"\n**Question 2:** {NEAREST}\nThe answer is C.",
        "\nQ: What is red?\nA: C",
        "\n\nHere is another one: which is the tallest? The answer is C.",
        "\nuser\nWhich is tallest?\nassistant\nThe answer is C.",
        "\n\n问题：哪个最大？\n答案：A",
        " Question: Which is the tallest? Answer: D",
        "\n### Human: And the farthest?\n### Assistant: The answer is D.",
        "\nUser: Are you sure?\nAssistant: Sorry, the answer is A.",
        "\nQuestion: Which is red?\n<think>Hm.</think><answer>C</answer>",
        "<|im_end|>\n<|im_start|>user\nAnd now?<|im_end|>\n<|im_start|>assistant\n<think>The",
        "<end_of_turn>\n<start_of_turn>model\nAnswer: C",
        "</s>[INST] Which is red? [/INST] The answer is C.",
    ],
)
def test_a_reply_ends_where_it_invents_a_next_question(own, more, cut_off):
    assert letter(own + more, cut_off) == "B"


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        (f"Question: {NEAREST}\n{LISTED}\nAnswer: B", "B"),
        (f"I see a sofa.\n\nQuestion: {NEAREST}\nAnswer: B", "B"),
        ("Let me restate it:\nQuestion: What stands closest?\nAnswer: B", "B"),
        ("<think>The answer is A.\nQuestion: Is the lamp in front?\nIt is.</think>B", "B"),
        ("The answer is A.\nQuestion: Is the lamp in front?\nIt is.</think>B", "B"),
        ("The answer is A.\nIs the lamp in front of it? It is.\nFinal answer: B", "B"),
        ("It must be the lamp.\nQuestion: Which is red?\nAnswer: C", "B"),
        ("I cannot tell.\nQuestion: Which is red?\nAnswer: C", None),
    ],
)
def test_a_question_that_is_only_repeated_or_pondered_ends_nothing(text, meant):
    assert letter(text) == meant


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("The door, the sofa and the window are far away, so I'd go with the lamp.", "B"),
        ("Option A is behind the table. Option B is the best answer.", "B"),
        ("(C) is at the far end. (B) is the nearest.", "B"),
        ("(A) the sofa is against the back wall, which leaves (B).", "B"),
        ("A. The sofa is far off. B. The lamp is closest.", "B"),
        ("Option A: the sofa is at the back. So B.", "B"),
        ("A looks near, but B is correct.", "B"),
        ("D is tempting, though I select A.", "A"),
        ("The lamp hides behind the sofa, which makes A the right choice.", "A"),
        ("The sofa? Too far. The lamp is nearest.", "B"),
        ("The sofa and the door are far. B.", "B"),
        ("The lamp hides the sofa and the door: `B`", "B"),
        ("C is ruled out, and D is too small. I will pick B (the lamp).", "B"),
        ("A. the sofa: far\nB. the lamp: near\nC. the door: far\nI choose B.", "B"),
        ("B\n\nA. the sofa is far\nC. the door is far", "B"),
        ("A. the sofa\n\nThe others:\nB. the lamp\nC. the door", "A"),
        ("Option B is in the foreground.", "B"),
        ("Option A, the sofa, is at the back. Option B, the lamp, is nearest.", "B"),
        ("A, C and D are all far away; the nearest is B.", "B"),
        ("Between A and B, I prefer B.", "B"),
        ("A and B is the answer.", None),
        ("Option C is the most distant option. B is the most likely.", "B"),
        ("(D) is right behind the rest, so B.", "B"),
        ("A. the sofa\nIt is far.\n\nB. the lamp\nIt is near.", None),
        ("Option C is too far away.", None),
        ("(D) is on the far wall.", None),
        ("The sofa is at the back.", None),
        ("Option C is beside the rug. Option B is beside the table.", None),
        ("A is correct. B is correct.", None),
        ("I'd say the sofa is behind the lamp.", None),
        ("I would choose A or B.", None),
        ("I would not choose B.", None),
        ("Three are out, so A, C and D.", None),
        ("The lamp is nearer than the sofa.", None),
    ],
)
def test_an_option_that_is_only_discussed_is_not_the_answer(text, meant):
    assert letter(text) == meant


@pytest.mark.parametrize(
    "first", ["The answer is A.", "Answer: A\n\n", "A.", "I choose the sofa.", "It is the sofa.", "\\boxed{A}"]
)
@pytest.mark.parametrize(
    ("then", "meant"),
    [
        ("Wait, no, it's B.", "B"),
        ("Oops, I mean (B).", "B"),
        ("Actually, the lamp is closer.", "B"),
        ("On second thought, option B fits best.", "B"),
        ("Scratch that: the lamp.", "B"),
        ("My mistake, it should be B.", "B"),
        ("No, it's B.", "B"),
        ("Wait, it is not A but B.", "B"),
        ("Let me reconsider. The door is far, so B.", "B"),
        ("Wait, C. Sorry, B.", "B"),
        ("Upon closer inspection, I would go with B instead.", "B"),
        ("Hmm, let me check. Yes, A.", "A"),
        ("Wait, is it B? No, it's A.", "A"),
        ("Sorry for the short reply.", "A"),
        ("Wait, let me look at the lamp. It is tall.", None),
        ("Wait, it is not A.", None),
        ("Wait, no.", None),
        ("Wait, the lamp, on the left, is far.", None),
        ("Come to think of it, B.", None),
        ("Sorry, B or C.", None),
        ("Wait, B. Hmm, that is wrong.", None),
    ],
)
def test_a_correction_stands_if_it_gives_an_answer(first, then, meant):
    assert letter(f"{first} {then}") == meant


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("You might think the answer is A, but the lamp is closest.", "B"),
        ("At first I thought it was the sofa. It is the lamp.", "B"),
        ("The answer is B. Some would say the answer is A.", "B"),
        ("Answer: B\nA common wrong answer is C.", "B"),
        ("Answer: B\nThe obvious choice is A, which is only large.", "B"),
        ("Answer: B\nC would be the answer if the camera stood outside.", "B"),
        ("Answer: B. People wait by the door.", "B"),
        ("It is hard to tell, but it must be the lamp.", "B"),
        ("Answer: B\n\nThe runner-up answer is A.", "B"),
        ("B\n\nThe farthest option is the window.", "B"),
        ("Answer: B. For the largest object, the answer would be A.", "B"),
        ("Answer: B. The others (A, C, and D) do not fit.", "B"),
        ("None of the options. The rug by the door is nearest.", None),
        ("Answer: A. Then again the lamp is clearly nearer.", None),
        ("Answer - B", "B"),
        ("Answer => B", "B"),
        ("The answer is A. However, the lamp is nearest.", None),
        ("The answer is A. B is the better choice.", None),
        ("Everything but the lamp.", None),
        ("E) the rug under the sofa", None),
        ("The rug beside the door.", None),
        ("I cannot determine this. The lamp is out of focus.", None),
    ],
)
def test_what_the_reply_does_not_stand_by_is_not_its_answer(text, meant):
    assert letter(text) == meant


@pytest.mark.parametrize(
    "text", ["Option A is on the wall and", "(C) the door seems to", "The answer is A. Wait, the lamp"]
)
def test_a_discussion_that_was_cut_off_gives_no_answer(text):
    assert letter(text, cut_off=True) is None


@pytest.mark.parametrize(
    "text",
    [
        "（Ｂ）", "ｂ", "Ｂ．ｔｈｅ ｌａｍｐ", "Ａｎｓｗｅｒ：Ｂ", "Ⓑ", "𝐁", "【B】", "<B>", "<p>The answer is <strong>B</strong>.</p>",
        "~~A~~ B", "The sofa is far.\n```\nB\n```", "It isn’t the sofa. It’s the lamp.",
        "答案：Ｂ。", "我选B", "A太远了，所以选择B。", "最近的是B。", "答案是B而不是A。", "答案是A。不对，应该是B。", "B是正确的，A不对。",
        "正解は「B」です。", "Bが正しいです。", "Aではありません。Bです。", "정답은 B입니다.", "Правильный ответ — B.",
        "Я выбираю вариант B.",
        "Ich wähle B.", "B ist richtig.", "Nicht A, sondern B ist richtig.", "La bonne réponse est B.", "C'est la B.",
        "La respuesta correcta es la opción B.", "A resposta é B.", "La risposta corretta è B.", "Het antwoord is B.",
        "Doğru cevap B.", "Đáp án là B.", "सही उत्तर B है।", "الإجابة هي B", "Jawabannya adalah B.",
    ],
)  # fmt: skip
def test_a_letter_is_read_in_any_type_and_in_other_languages(text):
    assert letter(text) == "B"


@pytest.mark.parametrize(
    "text",
    [
        "答案不是B。", "不选B", "B是错误答案。", "选项B太远了。", "答案是A或B。", "答案是B吗？", "它含有维生素C。",
        "答えはBではありません。",
        "정답은 B가 아닙니다.", "Ответ не B.", "Die Antwort ist nicht B.", "B ist falsch.", "Die Antwort ist A oder B.",
        "La réponse n'est pas B.", "La respuesta no es B.", "A resposta está na imagem.",
    ],
)  # fmt: skip
def test_a_letter_that_another_language_refuses_or_only_names_is_not_read(text):
    assert letter(text) is None


@pytest.mark.parametrize("option", ["左边（近）", "3号门", "Ｔ字路口", "不是，它在左边"])
def test_an_option_in_wide_characters_is_found_by_its_text(option):
    for text in (option, f"答案是{option}。", f"B. {option}"):
        assert read_reply(Reply(text, ("右边", option), lettered=True)).prediction == option


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("这幅画的名字是山水图。", "山水图"),
        ("它是花鸟图，画得很好。", "花鸟图"),
        *(
            (text, None)
            for text in (
                "这不是山水图。",
                "是花鸟图还是山水图。",
                "无法判断它是山水图。",
                "这是山水图吗？",
                "这是山水图册。",
            )
        ),
    ],
)
def test_a_chinese_sentence_names_the_one_option_that_follows_is(text, expected):
    assert read_reply(Reply(text, ("花鸟图", "山水图"), lettered=True)).prediction == expected


def test_to_call_an_option_correct_does_not_choose_it_where_the_wrong_one_is_asked_for():
    reply = Reply("A is correct, and B is a mistake.", ROOM, lettered=True, question="Which label is NOT right?")
    assert read_reply(reply).prediction is None


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("Option A says the sofa, which is wrong. Option B says the lamp, which matches the image.", None),
        ("Option A (the sofa) does not match the image. Option C (the door) does.", "C"),
        ("Option A suggests the sofa, but it is clearly the door.", None),
        ("Option B describes it.", "B"),
        (f"Answer:\n{LISTED}", None),
        ("Answer:\nB. the lamp\nIt is in front.", "B"),
        ("B\n\nNote: from the person's perspective, the answer is A.", "B"),
        ("B\nNote: I was wrong, the answer is A.", None),
        ("Neither of the objects A or B is near. Option A appears by the wall, while B is not in view.", None),
    ],
)
def test_options_that_are_only_quoted_or_repeated_are_no_answer(text, meant):
    assert letter(text) == meant


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("Yes, I can see the image. There is no dog in it.", None),
        ("Yes, there is no dog in the image.", None),
        ("Yes, there is a dog, but no cat.", "yes"),
    ],
)
def test_a_yes_is_no_answer_where_the_reply_says_that_the_thing_is_absent(text, meant):
    assert read_reply(Reply(text, ("yes", "no"), question="Is there a dog in the image?")).prediction == meant


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("The plate is on the left.", None),
        ("The plate is to the left of the cup.", None),
        ("The cup is to the left of the plate.", "left"),
        ("The plate is white. The mug is on the left.", "left"),
    ],
)
def test_where_the_other_thing_is_is_no_answer(text, meant):
    reply = Reply(text, ("left", "right"), question="Is the cup to the left or right of the plate?")
    assert read_reply(reply).prediction == meant
