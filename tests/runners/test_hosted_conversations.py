"""Conversations as a hosted service and a user's class get them."""

import json

import pytest

import seerdb
from seerdb import Message, views
from tests.support.chat_server import completion
from tests.support.hosted_services import hosted, openai_error, quick_retries_and_a_key  # noqa: F401
from tests.support.tables import question_rows

TWO_TURNS = f"{__name__}:TwoTurns"


class TwoTurns(seerdb.Method):
    policy = "second"

    def plan(self, item, results):
        first = self.generate("first", views.full(item.picture), "Look.", history=[Message("system", "Be brief.")])
        if not (seen := results.get(first)):
            return [first]
        history, closer = first.followed_by(seen.reply), views.mirrored(item.picture)
        return [first, self.generate("second", closer, "And now?", history=history, begun="It is ", stop="|")]


class OneTurn:
    def predict(self, image_path, question, image_bytes=None):
        return "yes"


class Talker(OneTurn):
    def predict_conversation(self, messages):
        def told(part):
            if part["type"] == "text":
                return part["text"]
            with open(part["path"], "rb") as file:
                return file.read() == part["bytes"]

        return json.dumps([[each["role"], *map(told, each["content"])] for each in messages[-2:]]) + "| and on"


def kinds(message):
    content = message["content"]
    return [message["role"], *([content] if isinstance(content, str) else [p.get("text", p["type"]) for p in content])]


@pytest.mark.parametrize("takes_stop", [True, False])
def test_a_service_sees_system_and_assistant_messages(project, service, takes_stop):
    def script(prompt, attempt, body):
        if "stop" in body and not takes_stop:
            return openai_error(400, "Unsupported parameter: 'stop' is not supported with this model.", "stop")
        return completion("<think>Hm.</think>\n\nA cup." if prompt == "Look." else " yes| and on", "stop")

    server = service(1, script)
    server.ask(method=TWO_TURNS, model="openai:m")
    body = server.requests[-1]["body"]
    assert list(map(kinds, body["messages"])) == [
        ["system", "Be brief."],
        ["user", "image_url", "Look."],
        ["assistant", "A cup."],
        ["user", "image_url", "And now?"],
        ["assistant", "It is"],
    ]
    assert body["continue_final_message"] and not body["add_generation_prompt"] and ("stop" in body) == takes_stop
    assert project.value("SELECT reply FROM steps WHERE role = 'second'") == " yes"


def test_a_service_that_would_not_go_on_from_a_begun_answer_is_refused(project, service):
    server = service(1)
    refusal = server.ask(method=TWO_TURNS, model="openrouter:openai/gpt-5", code=2).stderr
    assert "would not go on from it" in refusal and len(server.requests) == 1
    assert not hosted(base_url="https://api.openai.com/v1").info.takes_begun_answers


def test_a_class_takes_messages_or_is_refused_before_it_is_asked(project):
    project.add(rows=question_rows(project.folder, 1))
    refusal = project.run(method=TWO_TURNS, model=f"{__name__}:OneTurn", code=2).stderr
    assert "needs a method predict_conversation(messages)" in refusal and not project.rows("FROM runs")
    project.run(method=TWO_TURNS, model=f"{__name__}:Talker")
    reply = project.value("SELECT reply FROM steps WHERE role = 'second'")
    assert json.loads(reply) == [["user", True, "And now?"], ["assistant", "It is"]]
