"""Driving a runner directly."""

from seerdb.core.hashing import file_sha256
from seerdb.core.messages import Message, laid_out_messages
from seerdb.core.requests import Job
from seerdb.core.samples import Picture
from seerdb.evidence import recipes
from seerdb.runners.local.checkpoint import Checkpoint, LocalSettings
from tests.support.tables import write_image


def view_of(folder, size=(64, 48), seed=0):
    path = write_image(folder / f"{size[0]}x{size[1]}-{seed}.png", size, (size, seed))
    return recipes.full(Picture(str(path), file_sha256(path), *size))


def open_runner(name, stored=None, **settings):
    return Checkpoint(str(name), LocalSettings(**settings), stored).open()


def encoded_images(runner):
    """A list that gains an entry for each row that the model is given with pixels."""
    rows = []

    def count(_, __, inputs):
        if inputs.get("pixel_values") is not None:
            rows.extend(inputs["input_ids"])

    runner._model.register_forward_pre_hook(count, with_kwargs=True)
    return rows


def answer_all(runner, jobs, close=True):
    for job in jobs:
        runner.submit(job)
    results = {}
    while len(results) < sum(len(job.requests) for job in jobs):
        results |= {result.key: result for result in runner.collect()}
    if close:
        runner.close()
    return results


def answer_one(runner, request):
    return answer_all(runner, [Job(request.view, [request])])[request.key]


def request_of(kind, talk, last, **more):
    shown, layout = laid_out_messages([Message(role, *parts) for role, parts in talk])
    return kind("m", recipes.several(shown) if shown else None, "?", last, conversation=layout, **more)


def answers(runner, requests):
    results = answer_all(runner, [Job(request.view, [request]) for request in requests], close=False)
    return [results[request.key] for request in requests]
