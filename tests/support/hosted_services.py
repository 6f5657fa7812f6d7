"""Errors and habits of hosted services, in their own forms, and a way to put requests to a stand-in."""

import base64
import io
import json
import os
from contextlib import closing
from dataclasses import dataclass

import pytest
from PIL import Image

from seerdb.core.errors import SeerdbError
from seerdb.core.hashing import file_sha256
from seerdb.core.requests import Generate, Job
from seerdb.core.samples import Picture
from seerdb.core.settings import parse_settings
from seerdb.evidence import recipes
from seerdb.runners.hosted.model import HostedModel, HostedSettings
from tests.support.chat_server import KEY, ChatServer, completion
from tests.support.servers import serving


@pytest.fixture(autouse=True)
def quick_retries_and_a_key(monkeypatch):
    monkeypatch.setattr("seerdb.runners.hosted.retries._FIRST_WAIT", 0.01)
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    # These servers speak plain HTTP. A file of certificates would be read for every client, and a folder is not.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", os.devnull)


def openai_error(status, message, param=None, code=None, type="invalid_request_error"):
    return status, {"error": {"message": message, "type": type, "param": param, "code": code}}, {}


def openrouter_error(status, message, headers=(), **metadata):
    return status, {"error": {"code": status, "message": message, "metadata": metadata}}, headers


def through_openrouter(upstream):
    status, body, _ = upstream
    return openrouter_error(status, "Provider returned error", raw=json.dumps(body), provider_name="Lab")


def anthropic_error(message):
    return 400, {"type": "error", "error": {"type": "invalid_request_error", "message": message}}, {}


def gemini_error(message):
    return 400, [{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}], {}


def said(content, finish_reason="stop", top=None, usage=None, **message):
    """A completion. `top` has the log-probabilities at its first token."""
    reply = completion(content, finish_reason)
    reply["choices"][0]["message"] |= message
    if top:
        listed = [{"token": token, "logprob": value} for token, value in top.items()]
        reply["choices"][0]["logprobs"] = {"content": [listed[0] | {"top_logprobs": listed}]}
    reply["usage"] |= usage or {}
    return reply


def openai_reasoner(prompt, attempt, body):
    for name in ("top_k", "repetition_penalty", "chat_template_kwargs"):
        if name in body:
            return openai_error(400, f"Unknown parameter: '{name}'.", name, "unknown_parameter")
    for name, advice in {"max_tokens": " Use 'max_completion_tokens' instead.", "top_p": "", "logprobs": ""}.items():
        if name in body:
            message = f"Unsupported parameter: '{name}' is not supported with this model.{advice}"
            return openai_error(400, message, name, "unsupported_parameter")
    if body.get("temperature", 1) != 1:
        message = f"Unsupported value: 'temperature' does not support {body['temperature']} with this model."
        return openai_error(400, message, "temperature", "unsupported_value")
    return said("Yes.", usage={"completion_tokens_details": {"reasoning_tokens": 64}})


def openrouter_reasoner(prompt, attempt, body):
    """It leaves out what no provider takes, unless the request requires its parameters."""
    if body.get("provider", {}).get("require_parameters") and body.keys() & {"temperature", "top_k", "logprobs"}:
        return openrouter_error(404, "No endpoints found that can handle the requested parameters.")
    return said("Yes.", reasoning="Let me look.")


def image_in(body):
    url = body["messages"][0]["content"][0]["image_url"]["url"]
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def view_of(path, image):
    image.save(path)
    return recipes.full(Picture(str(path), file_sha256(path), *image.size))


def questions(count):
    return [Generate("m", None, f"Is it number {number}?", 50) for number in range(count)]


def number_in(prompt):
    return int(prompt.removeprefix("Is it number ").partition("?")[0])


def hosted(name="openai:m", **settings):
    return HostedModel(name, parse_settings(HostedSettings, settings))


@dataclass
class Exchange:
    results: list  # in the order of the requests, as far as they came
    stop: SeerdbError | None
    server: ChatServer

    @property
    def bodies(self):
        return [request["body"] for request in self.server.requests]

    @property
    def errors(self):
        return [result.error for result in self.results]


def exchange(script=None, requests=None, model="openai:m", handler=None, **settings):
    """Put the requests to a ChatServer, to one that follows a script, or to a `handler` of raw requests."""
    server = handler or (script if isinstance(script, ChatServer) else ChatServer(script))
    requests, results, stop = requests or questions(1), {}, None
    with serving(server) as address, closing(hosted(model, base_url=f"{address}/v1", **settings).open()) as runner:
        submitted = 0
        try:
            while len(results) < len(requests):
                for request in requests[submitted : len(results) + runner.capacity]:
                    runner.submit(Job(request.view, [request]))
                    submitted += 1
                results |= {result.key: result for result in runner.collect()}
        except SeerdbError as error:
            stop = error
    return Exchange([results[request.key] for request in requests if request.key in results], stop, server)


def ask(project, address, *settings, method="qa", model="openrouter:lab/model", **options):
    assignments = [part for setting in (f"base_url={address}/v1", *settings) for part in ("--set", setting)]
    return project.run(*assignments, method=method, model=model, **options)
