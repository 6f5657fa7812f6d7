"""An OpenAI-compatible chat endpoint that can be told to misbehave."""

import json
import threading
import time

KEY = "sk-or-v1-" + "0123456789abcdef" * 2


def completion(content="Yes.", finish_reason="stop", cost=0.01, **choice):
    usage = {"prompt_tokens": 100, "completion_tokens": 2, **({} if cost is None else {"cost": cost})}
    return {"choices": [{"message": {"content": content}, "finish_reason": finish_reason, **choice}], "usage": usage}


class ChatServer:
    """`script(prompt, attempt, body)` gives a completion, or (status, body, headers). `models` are (name, owner)."""

    def __init__(self, script=lambda *_: completion(), latency=0.0, models=()):
        self.script, self.latency, self.models = script, latency, models
        self.requests, self.most_at_once = [], 0
        self._lock, self._open = threading.Lock(), 0

    def __call__(self, request):
        if request.command == "GET":
            listed = [{"id": name, "object": "model", "owned_by": owner} for name, owner in self.models]
            return request.reply(200, json.dumps({"object": "list", "data": listed}).encode())
        body = json.loads(request.body)
        asked = [message for message in body["messages"] if message["role"] == "user"][-1]
        prompt = "".join(part.get("text", "") for part in asked["content"])
        with self._lock:
            attempt = sum(seen["prompt"] == prompt for seen in self.requests)
            self._open += 1
            self.requests.append({"prompt": prompt, "body": body, "headers": request.headers, "time": time.monotonic()})
            self.most_at_once = max(self.most_at_once, self._open)
        time.sleep(self.latency)
        answer = self.script(prompt, attempt, body)
        with self._lock:
            self._open -= 1
        status, reply, headers = answer if isinstance(answer, tuple) else (200, answer, {})
        request.reply(status, reply if isinstance(reply, bytes) else json.dumps(reply).encode(), headers)
