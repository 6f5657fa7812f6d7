"""A sample's page, its images and boxes, and the figure of the samples that are ticked."""

import io
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow.compute as pc
from flask import Response, render_template, request, send_file, url_for
from PIL.Image import Image

from seerdb.core.errors import InputError, RequestError
from seerdb.core.hashing import digest
from seerdb.core.paths import file_name
from seerdb.core.requests import View, shown_images
from seerdb.core.samples import Picture
from seerdb.evidence import recipes
from seerdb.evidence.draw import draw, preview
from seerdb.evidence.images import with_white_level
from seerdb.evidence.video import clip
from seerdb.reports.conversations import with_further_pictures
from seerdb.reports.explorer import gallery, gold_filter
from seerdb.reports.explorer.data import chosen_run, current_data
from seerdb.reports.plots.samples import sample_figure_file
from seerdb.reports.sample import Answer, SampleTrace, not_asked, policy_beside, runs_asking, trace_sample
from seerdb.reports.tables.request import MOST_SAMPLES, samples_request
from seerdb.store.database import id_of

_THUMBNAIL = (320, 320)
_PLACEHOLDER = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 320 240"><rect width="320" height="240" fill="#e8e8e8"/>'
    '<text x="160" y="125" text-anchor="middle" font-family="sans-serif" fill="#666">{what} not available</text></svg>'
)
_OUTLINES = """
    SELECT position, width, height, s.subject_box, s.object_box, p.subject_box AS subject_found, p.object_box AS object_found
    FROM _run_samples s LEFT JOIN _plans p USING (run_id, position)
    WHERE run = $run AND position IN (SELECT unnest($positions)) AND width IS NOT NULL
"""
_ENTITIES = ("subject", "object")

Outlines = list[tuple[str, Sequence[float]]]  # each box's CSS classes and edges


def sample() -> str:
    data, chosen, filters = gold_filter.page_data(), chosen_run(), gallery.chosen_filters()
    sample_id, beside = request.args.get("id", ""), _run_beside(filters)
    trace = trace_sample(data.database_of([chosen["run"]]), chosen["run"], sample_id, gallery.rows_under(data, filters))
    ids = gallery.matching(data, chosen["run"], filters)["sample_id"]
    place = pc.index(ids, sample_id).as_py()
    neighbours = {
        side: url_for(".sample", run=chosen["run"], id=ids[place + step].as_py(), **with_beside(filters))  # type: ignore[arg-type]
        for side, step in (("previous", -1), ("next", 1))
        if place >= 0 and 0 <= place + step < len(ids)
    }
    asking = runs_asking(data.database, chosen["run"], sample_id)
    others = [run for run in asking if run != chosen["run"]]
    policy = filters.get("policy") or next(iter(data.policies(chosen["run"])), None)
    columns, unpaired = [_column(trace, trace.answer(policy))], None
    if beside in others:
        other = trace_sample(data.database_of([beside]), beside, asking[beside], data.rows_of)
        columns.append(_column(other, other.answer(policy_beside(trace, other, policy), trace)))
    elif beside:
        unpaired, others = not_asked(data.database, trace, beside), [*others, beside]  # the next sample may be in both
    return render_template(
        "sample.html",
        run=data.run(chosen["run"]),
        filters=with_beside(filters),
        trace=trace,
        metadata=json.loads(trace.sample["metadata"] or "{}"),
        columns=columns,
        beside=beside,
        others=others,
        unpaired=unpaired,
        remarks=list(gallery.idle_parameters(data, chosen["run"], filters)),
        neighbours=neighbours,
        place=place,
        total=len(ids),
    )


def _run_beside(filters: Mapping[str, str]) -> str | None:
    """An empty `beside` turns off the one that a filter implies."""
    name = request.args.get("beside", next((filters[key] for key in gallery.OTHER_RUNS if key in filters), ""))
    return current_data().run(name)["run"] if name and name != chosen_run()["run"] else None


def with_beside(filters: Mapping[str, str]) -> dict[str, str]:
    """What a link to another sample keeps."""
    return {**filters, **{name: request.args[name] for name in ("beside", "view", "field") if name in request.args}}


def _column(trace: SampleTrace, answer: Answer) -> dict[str, Any]:
    # Each recipe once, after its first role and its number of images, and before any video's frames.
    views: dict[str, tuple[str, int, str, list[int]]] = {}
    for role, view in trace.prompts_views().items():
        if not trace.fold_of(role):
            frames = recipes.frame_indices(view) if view.frames else []
            views.setdefault(view.recipe, (role, len(shown_images(view)), view.recipe, frames))
    run, boxes = current_data().run(trace.sample["run"]), _outlines(trace.sample, trace.found_boxes())
    return {"run": run, "trace": trace, "answer": answer, "views": list(views.values()), "boxes": boxes}


def _outlines(sample: Mapping[str, Any], found: Mapping[str, Sequence[float]]) -> Outlines:
    annotated = [(f"{entity} annotated", box) for entity in _ENTITIES if (box := sample[f"{entity}_box"])]
    return [*annotated, *found.items()]


def card_overlays(run: str, cards: Sequence[Mapping[str, Any]]) -> dict[int, dict[str, Any]]:
    """By position, for the cards that have boxes: those, and the size of their image."""
    if not cards:
        return {}
    positions, overlays = tuple(card["position"] for card in cards), {}
    for row in current_data().query(_OUTLINES, run=run, positions=positions).to_pylist():
        found = {entity: list(box.values()) for entity in _ENTITIES if (box := row[f"{entity}_found"])}
        if boxes := _outlines(row, found):
            overlays[row["position"]] = {"width": row["width"], "height": row["height"], "boxes": boxes}
    return overlays


def other_runs(run: str) -> dict[str, list[str]]:
    """By dataset, its own first: a run on another may ask the same questions, but seldom does."""
    data = current_data()
    by_dataset: dict[str, list[str]] = {data.listed(run)["dataset"]: []}
    for name, other in data.runs().items():
        if name != run:
            by_dataset.setdefault(other["dataset"], []).append(name)
    return {dataset: names for dataset, names in by_dataset.items() if names}


def figure_tray(run: str, filters: Mapping[str, str]) -> dict[str, Any]:
    """The figure shows the answers that the page does: under its policy and parameters, and beside its other run."""
    data = current_data()
    active = gallery.in_force(data, run, filters)
    return {
        "key": f"figure {digest([str(data.database.path), run])}",
        "most": MOST_SAMPLES,
        "settings": {name: active[name] for name in ("policy", *data.report(run).parameters) if name in active},
        "others": other_runs(run),
        "beside": _run_beside(filters),
    }


def figure() -> Response:
    data, run, given = current_data(), chosen_run()["run"], request.args
    wanted = samples_request(
        {
            "run": run,
            "samples": given.getlist("id"),
            "policies": given.getlist("policy"),
            "at": {name: given[name] for name in data.report(run).parameters if name in given},
            **{name: given.get(name) or None for name in ("beside", "width", "across")},
        }
    )
    suffix, is_preview = given.get("format", "png"), "preview" in given
    content = sample_figure_file(data.database, wanted, suffix)
    name = f"{file_name(run)}-samples.{suffix}"
    return send_file(io.BytesIO(content), download_name=name, as_attachment=not is_preview)


def image_version(sample: Mapping[str, Any], recipe: str | None = None) -> str:
    """For an image's address, so that an open page fetches it again once another run has taken its run's name."""
    return digest([sample["image_sha256"], [image["sha256"] for image in sample["images"] or ()], recipe])[:8]


def _as_imported(picture: Picture) -> Image:
    return draw(recipes.middle_frame(picture) if picture.n_frames else recipes.full(with_white_level(picture)))


def _as_shown(view: View) -> Image:
    """Of a video, the frame that the address names, or else all."""
    place = request.args.get("frame", -1, int)
    return clip(view).frames[place] if 0 <= place < (view.frames or 0) else preview(view)


def image() -> Response:
    """A sample's image or one of its recorded views. The URL names a sample, never a file."""
    data, run_name, position = current_data(), chosen_run()["run"], request.args.get("position", -1, int)
    pictures, buffer = data.pictures(run_name, position), io.BytesIO()
    images = [recipes.full(picture) for picture in pictures]
    if role := request.args.get("role"):
        query = "SELECT recipe, width, height FROM _steps WHERE run_id = ? AND position = ? AND role = ? AND recipe IS NOT NULL"
        if not (steps := data.database.rows(query, [id_of(run_name), position, role])):
            raise InputError(f"This sample has no view '{role}'.")
        pictures = with_further_pictures(data.database, run_name, pictures, [steps[0]["recipe"]])
        images = list(shown_images(recipes.stored(**steps[0], pictures=pictures)))
    if images:
        if not 1 <= (number := request.args.get("number", 1, int)) <= len(images):
            raise InputError(f"This sample has no image {number}.")
        with suppress(RequestError):
            view = images[number - 1]
            drawn = _as_shown(view) if role else _as_imported(view.picture)
            if role:
                drawn.save(buffer, "PNG", compress_level=1)
                return Response(buffer.getvalue(), mimetype="image/png")
            drawn.thumbnail(_THUMBNAIL if request.args.get("small") else (1280, 1280))
            drawn.save(buffer, "JPEG", quality=88)
            return Response(buffer.getvalue(), mimetype="image/jpeg")
    return Response(
        _PLACEHOLDER.format(what="video" if pictures and pictures[0].n_frames else "image"), mimetype="image/svg+xml"
    )
