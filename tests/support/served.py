"""Starting a stand-in server in a test, and opening a runner on it."""

import json
from contextlib import contextmanager
from functools import cache

from transformers import AutoConfig

from seerdb.runners.served.model import ServedModel, ServedSettings
from tests.support.servers import serving
from tests.support.stand_ins.engine import Engine
from tests.support.stand_ins.sglang import Sglang
from tests.support.stand_ins.vllm import Vllm

# The ways of asking, and the path that each ends up using.
ROUTES = {"vllm-chat": "/v1/chat/completions", "vllm-tokens": "/inference/v1/generate", "sglang": "/generate"}


@cache
def _engine(checkpoint, options):
    untiled = {"do_image_splitting": False} if AutoConfig.from_pretrained(checkpoint).model_type == "idefics3" else {}
    return Engine(checkpoint, **untiled | json.loads(options))


@contextmanager
def stand_in(route, checkpoint, name=None, processor=None, adapters=None, **options):
    """Started as the docs say. The server has its `address`, and its `model` as --model takes it."""
    engine = _engine(checkpoint, json.dumps(processor or {}))
    options["adapters"] = {each: _engine(folder, "{}") for each, folder in (adapters or {}).items()}
    if route == "sglang":
        server = Sglang(engine, name, **options)
    else:
        server = Vllm(engine, name, scale_out=route == "vllm-tokens", **options)
    with serving(server) as server.address:
        server.kind = route.partition("-")[0]
        server.model = f"{server.kind}:{server.name}"
        yield server


def open_served(server, name=None, **settings):
    settings = {"base_url": server.address, "concurrency": 2, "retries": 0} | settings
    return ServedModel(f"{server.kind}:{name or server.name}", ServedSettings(**settings)).open()
