"""A user's folder outside the checkout, with the examples in it."""

import importlib
import shutil
import sys
from contextlib import contextmanager
from textwrap import dedent

from tests.support.project import ROOT
from tests.support.tables import relation_rows

MIRROR = "mirror:Mirror"


class UserFolder:
    def __init__(self, path):
        self.path = path

    def write(self, name, text):
        """As if the next command were a new process."""
        (self.path / name).write_text(dedent(text))
        self.forget()
        return self.path / name

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def remove(self, *names):
        for name in names:
            (self.path / name).unlink()
        self.forget()

    def forget(self):
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__")).startswith(str(self.path)):
                del sys.modules[name]
        importlib.invalidate_caches()


@contextmanager
def user_folder(path, monkeypatch):
    for file in (ROOT / "examples").glob("*/*.*"):
        shutil.copy(file, path)
    monkeypatch.chdir(path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # an edit within a second would be missed
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # for the fake models
    try:
        yield (folder := UserFolder(path))
    finally:
        folder.forget()


def sides(folder, **shape):
    """Left/right choices."""
    rows = relation_rows(folder, **shape)
    return [
        row | {"options": ["left_of", "right_of"][:: 1 if n % 2 else -1], "answer": "right_of" if n % 3 else "left_of"}
        for n, row in enumerate(rows)
    ]
