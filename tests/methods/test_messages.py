"""Conversations as methods write them: their keys, their order and their stop strings."""

import pytest

import seerdb
from seerdb import Message, Picture, views
from seerdb.core.models import ModelInfo

A, B = (views.full(Picture(f"{name}.png", name * 64, 8, 6)) for name in "ab")


class Asker(seerdb.Method):
    def plan(self, item, results):
        return []


@pytest.fixture
def method():
    asker = Asker(seerdb.Settings())
    asker.models = {"model": ModelInfo("m", {}, "cpu")}
    return asker


def test_all_that_can_change_an_answer_is_in_its_key(method):
    said = [Message("user", "Hi"), Message("assistant", "Hello")]
    steps = [
        method.generate("r", A, "Where?"),
        method.generate("r", A, "Where?", stop="."),
        method.generate("r", A, "Where?", begun="On"),
        method.generate("r", A, "Where?", history=[Message("system", "Hi")]),
        method.generate("r", A, "Where?", history=said),
        method.generate("r", B, "Where?", history=said),
        method.generate("r", None, "Where?", history=[Message("user", A, "Hi"), said[1]]),
        method.generate("r", None, "Where?", history=[Message("user", "Hi", A), said[1]]),
        method.generate("r", A, "Where?", history=[said[0], Message("assistant", "Hello.")]),
    ]
    assert len({step.request.key for step in steps}) == len(steps)
    assert method.generate("r", A, "Where?", history=[], begun="", stop=[]).request.key == steps[0].request.key


def test_the_next_turn_has_the_images_where_they_were_and_the_whole_answer(method):
    first = method.generate("r", views.several([A, B]), "Is <image 2> like <image 1>?", begun="It is")
    assert first.followed_by(" like <image 1>.") == [
        Message("user", "Is ", B, " like ", A, "?"),
        Message("assistant", "It is like <image 1>."),
    ]
    assert method.generate("r", A, "Where?").followed_by(" Left.")[1] == Message("assistant", "Left.")
    assert method.generate("r", A, "Is <image 1> red?").followed_by("")[0].parts == (A, "Is <image 1> red?")


@pytest.mark.parametrize("roles", ["user", "assistant", "user assistant system", "system system"])
def test_speakers_must_take_turns(method, roles):
    with pytest.raises(seerdb.InputError, match="must take turns"):
        method.score("r", A, "Where?", ["left"], history=[Message(role, "text") for role in roles.split()])


def test_a_reply_ends_at_the_stop_string_that_is_completed_first(method):
    request = method.generate("r", None, "Count.", stop=["two three four", "three"]).request
    assert request.before_stop("one two three four") == "one two "
    assert request.before_stop("one two") is None


class Begins(seerdb.Method):
    policy = "plain"

    def plan(self, item, results):
        begun = {
            "open": "<think>Let me see:",
            "closed": "<think>Left?</think>It is",
            "plain": "It is",
            "no": "It is not",
        }
        return [self.generate(role, None, "Where?", begun=text) for role, text in begun.items()]


class GoesOn:
    def predict(self, image_path, question, image_bytes):
        return ""

    def predict_conversation(self, messages):
        return " left"


def test_a_reply_is_read_with_the_answer_that_was_begun_for_it(tmp_path):
    db = seerdb.connect(tmp_path / "a.duckdb")
    db.import_dataset([{"question": "Where?", "options": ["left", "right"], "answer": "left"}], name="d")
    db.run(Begins, "d", GoesOn())
    read = db.sql("SELECT role, reply, coalesce(prediction, '-') FROM step_answers ORDER BY role").to_numpy().tolist()
    assert read.pop(1)[2] != "left"
    assert read == [["closed", " left", "left"], ["open", " left", "-"], ["plain", " left", "left"]]
