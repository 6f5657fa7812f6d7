"""A `vllm` command. Its model is in the test's own process, so it starts at once, and only passes requests on."""

import argparse
import json
import os
import socket
import socketserver
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection

parser = argparse.ArgumentParser(prog="vllm")
parser.add_argument("--version", action="version", version="INFO [importing.py:5] 3.1 is no release\n0.32.0+cpu")
parser.formatter_class = argparse.RawTextHelpFormatter
parser.add_argument("command", choices=["serve"])
parser.add_argument("model")
for flag in "enforce-eager enable-scale-out trust-remote-code disable-uvicorn-access-log".split():
    parser.add_argument(f"--{flag}", action=argparse.BooleanOptionalAction)
for flag in "mm-processor-kwargs limit-mm-per-prompt hf-overrides".split():
    parser.add_argument(f"--{flag}", type=json.loads, default={})
for flag in "port tensor-parallel-size kv-cache-memory-bytes".split():
    parser.add_argument(f"--{flag}", type=int)
for flag in "host served-model-name dtype max-model-len generation-config quantization".split():
    parser.add_argument(f"--{flag}")
for flag in "revision tokenizer-revision code-revision".split():
    parser.add_argument(f"--{flag}")
given = parser.parse_args()
assert given.host == "127.0.0.1"

engine_core = subprocess.Popen(["sleep", "600"])
test = HTTPConnection("127.0.0.1", int(os.environ["STAND_IN_PORT"]))
variables = {name: value for name, value in os.environ.items() if name.startswith(("VLLM_", "CUDA_", "OMP_"))}
test.request("POST", "/", json.dumps(vars(given) | {"variables": variables, "pids": [os.getpid(), engine_core.pid]}))
orders = json.load(test.getresponse())
print(orders["output"], flush=True)
time.sleep(orders["seconds"])
if orders["status"]:
    sys.exit(orders["status"])


def pass_on(source, sink):
    while data := source.recv(1 << 16):
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", orders["port"])) as model:
            threading.Thread(target=pass_on, args=(self.request, model), daemon=True).start()
            pass_on(model, self.request)


threading.excepthook = lambda _: None  # either end may hang up first
socketserver.ThreadingTCPServer((given.host, given.port), Relay).serve_forever()
