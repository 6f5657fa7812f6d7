"""A sample's page, and its images."""

import io
from contextlib import suppress

import pyarrow.compute as pc
from flask import Response, render_template, request, url_for

from seerdb.core.errors import InputError, RequestError
from seerdb.core.requests import shown_images
from seerdb.evidence import recipes
from seerdb.evidence.draw import draw
from seerdb.evidence.images import with_white_level
from seerdb.reports.explorer import gallery
from seerdb.reports.explorer.data import chosen_run, current_data
from seerdb.reports.sample import trace_sample
from seerdb.store.database import id_of

_THUMBNAIL = (320, 320)
_PLACEHOLDER = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 320 240"><rect width="320" height="240" fill="#e8e8e8"/>'
    '<text x="160" y="125" text-anchor="middle" font-family="sans-serif" fill="#666">image not available</text></svg>'
)


def sample() -> str:
    data, chosen, filters, sample_id = (
        current_data(),
        chosen_run(),
        gallery.chosen_filters(),
        request.args.get("id", ""),
    )
    trace = trace_sample(data.database, chosen["run"], sample_id, gallery.rows_under(data, filters))
    ids = gallery.matching(data, chosen["run"], filters)["sample_id"]
    place = pc.index(ids, sample_id).as_py()
    neighbours = {
        side: url_for(".sample", run=chosen["run"], id=ids[place + step].as_py(), **filters)  # type: ignore[arg-type]
        for side, step in (("previous", -1), ("next", 1))
        if place >= 0 and 0 <= place + step < len(ids)
    }
    views: dict[str, tuple[str, int]] = {}  # by recipe: the first role that shows it, and how many images it has
    for role, view in trace.views().items():
        if not trace.fold_of(role):
            views.setdefault(view.recipe, (role, len(shown_images(view))))
    return render_template(
        "sample.html",
        run=chosen,
        filters=filters,
        trace=trace,
        views=list(views.values()),
        neighbours=neighbours,
        place=place,
        total=len(ids),
    )


def image() -> Response:
    """A sample's image or one of its recorded views. The URL names a sample, never a file."""
    data, run_name, position = current_data(), chosen_run()["run"], request.args.get("position", -1, int)
    pictures, buffer = data.pictures(run_name, position), io.BytesIO()
    if pictures:
        images = [recipes.full(picture) for picture in pictures]
        if role := request.args.get("role"):
            query = "SELECT recipe, width, height FROM _steps WHERE run_id = ? AND position = ? AND role = ? AND recipe IS NOT NULL"
            if not (steps := data.database.rows(query, [id_of(run_name), position, role])):
                raise InputError(f"This sample has no view '{role}'.")
            images = list(shown_images(recipes.stored(**steps[0], pictures=pictures)))
        if not 1 <= (number := request.args.get("number", 1, int)) <= len(images):
            raise InputError(f"This sample has no image {number}.")
        with suppress(RequestError):
            view = images[number - 1]
            drawn = draw(view if role else recipes.full(with_white_level(view.picture)))
            if role:
                drawn.save(buffer, "PNG", compress_level=1)
                return Response(buffer.getvalue(), mimetype="image/png")
            drawn.thumbnail(_THUMBNAIL if request.args.get("small") else (1280, 1280))
            drawn.save(buffer, "JPEG", quality=88)
            return Response(buffer.getvalue(), mimetype="image/jpeg")
    return Response(_PLACEHOLDER, mimetype="image/svg+xml")
