"""Driving a runner directly."""

from seerdb.core.hashing import file_sha256
from seerdb.core.samples import Picture
from seerdb.evidence import recipes
from seerdb.runners.local.checkpoint import Checkpoint, LocalSettings
from tests.support.tables import write_image


def view_of(folder, size=(64, 48), seed=0):
    path = write_image(folder / f"{size[0]}x{size[1]}-{seed}.png", size, (size, seed))
    return recipes.full(Picture(str(path), file_sha256(path), *size))


def open_runner(name, **settings):
    return Checkpoint(str(name), LocalSettings(**settings)).open()


def answer_all(runner, jobs):
    for job in jobs:
        runner.submit(job)
    results = {}
    while len(results) < sum(len(job.requests) for job in jobs):
        results |= {result.key: result for result in runner.collect()}
    runner.close()
    return results
