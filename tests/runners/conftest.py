import logging
from contextlib import ExitStack
from functools import partial
from unittest.mock import Mock

import pytest

from tests.support.chat_server import ChatServer
from tests.support.hosted_services import ask
from tests.support.servers import serving
from tests.support.tables import question_rows

SAFEGUARDS = "seerdb.runners.local.safeguards"


@pytest.fixture
def warnings(monkeypatch):
    messages = []
    monkeypatch.setattr(logging.getLogger("seerdb"), "warning", messages.append)
    return messages


@pytest.fixture
def no_fallback(monkeypatch):
    """Fails the test if a fast path gives way to the plain one."""
    monkeypatch.setattr(f"{SAFEGUARDS}.log", Mock(warning=pytest.fail))


@pytest.fixture
def no_halving(monkeypatch, no_fallback):
    """Or if a batch fails, which would be halved until it passed."""
    for module in ("runner", "generation"):
        monkeypatch.setattr(f"seerdb.runners.local.{module}.reason_for", lambda error: pytest.fail(repr(error)))


@pytest.fixture
def unchecked(monkeypatch):
    """Leaves out the check of the fast paths, whose plain pass would encode a view again."""
    monkeypatch.setattr(f"{SAFEGUARDS}.FastPathCheck._covers", lambda *_: True)


@pytest.fixture
def service(project):
    """Adds that many questions and starts a ChatServer, whose `ask` runs them."""

    def start(questions, *script, **options):
        if questions:
            project.add(rows=question_rows(project.folder, questions))
        server = ChatServer(*script, **options)
        server.address = servers.enter_context(serving(server))
        server.ask = partial(ask, project, server.address)
        return server

    with ExitStack() as servers:
        yield start
