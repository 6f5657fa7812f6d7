"""What a user's code is known by. Each version is loaded from a file of its own, as by another command."""

import importlib
import os
import subprocess
import sys

import pytest

from seerdb.core.extensions import fingerprint

CODE = """
import functools, logging, re
import numpy as np
from PIL import ImageFilter
import importlib, pydantic
import helpers

RADIUS = 8
FILTER = ImageFilter.GaussianBlur(3)
KERNEL = np.ones(4000)
WORDS = {"left", "right", "up"}
PATTERN = re.compile("a+")
log = logging.getLogger("mine")

@functools.cache
def cached():
    return 11

def scaled(factor):
    return lambda x: x * factor

double, part = scaled(2), functools.partial(max, 17)

class Brush:
    width = 5

    @staticmethod
    def stroke():
        return 23

class Config(pydantic.BaseModel):
    radius: int = 41

@functools.singledispatch
def chosen(value):
    return 0

@chosen.register
def _(value: int):
    return 43

def tagged(name):
    from lab import config
    return tagged.size, getattr(helpers, name), globals()["LEVEL"], importlib.import_module("later")

tagged.size, LEVEL = 47, 53

def unused():
    return 99

def view(image, strength=0.5):
    # a comment
    import late
    log.debug(view)
    return RADIUS, FILTER, KERNEL, WORDS, PATTERN, cached(), double(1), part(1), Brush(), helpers.shade(), Config(), chosen, tagged
"""
FILES = {
    "mine": CODE,
    "helpers": "DEPTH = 59\ndef shade():\n    return 31\n",
    "late": "X = 37\n",
    "later": "X = 61\n",
    "lab/__init__": "",
    "lab/config": "X = 67\n",
}


@pytest.fixture
def load(tmp_path_factory, monkeypatch):
    def loaded(old="", new=""):
        folder = tmp_path_factory.mktemp("code")
        (folder / "lab").mkdir()
        assert not old or sum(text.count(old) for text in FILES.values()) == 1
        for name, text in FILES.items():
            (folder / f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module("mine")

    yield loaded
    for name in FILES:
        sys.modules.pop(name, None)


def test_whatever_a_function_refers_to_is_in_its_fingerprint(load):
    edits = {
        "= 8": "= 9",
        "Blur(3)": "Blur(4)",
        "np.ones(4000)": "np.ones(4000); KERNEL[2000] = 0",
        '"up"': '"down"',
        "a+": "b+",
        "11": "12",
        "scaled(2)": "scaled(3)",
        "x * factor": "x + factor",
        "17": "18",
        "width = 5": "width = 6",
        "23": "24",
        "31": "32",
        "37": "38",
        "0.5": "0.6",
        **{str(number): "100" for number in (41, 43, 47, 53, 59, 61, 67)},
    }
    found = [fingerprint(load(*edit).view) for edit in [(), *edits.items()]]
    assert len(set(found)) == len(found)


def test_comments_layout_and_other_functions_are_not(load):
    edits = {"a comment": "another", "99": "98", "RADIUS = 8": "\n\nRADIUS  =  8", "(image, s": "(image,\n  s"}
    assert len({fingerprint(load(*edit).view) for edit in [(), *edits.items()]}) == 1


def test_it_is_the_same_in_another_process(load):
    module = load()
    script = "import mine; from seerdb.core.extensions import fingerprint; print(fingerprint(mine.view))"
    environment = os.environ | {"PYTHONPATH": os.path.dirname(module.__file__), "PYTHONHASHSEED": "7"}
    printed = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True).stdout
    assert printed.strip() == fingerprint(module.view)


def test_code_that_still_runs_after_its_file_was_edited_does_not_pass_for_the_edit(load):
    edited = fingerprint(load("log.debug", "log.error").view)
    module = load()
    with open(module.__file__, "w") as file:
        file.write(CODE.replace("log.debug", "log.error") + "\n")
    assert fingerprint(module.view) != edited
