"""Looking at single samples: as text, in a notebook, as a figure, and in the explorer."""

import base64
import io
import logging
import threading
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seerdb.api.arguments import Names, PathLike
from seerdb.api.base import FailedWithResult, Subject, write_file
from seerdb.core.errors import InputError, RequestError, SeerdbError
from seerdb.core.requests import View, shown_images
from seerdb.store.flush import caught_up

if TYPE_CHECKING:
    from werkzeug.serving import BaseWSGIServer

    from seerdb.reports.conversations import Conversation
    from seerdb.reports.sample import SampleTrace

log = logging.getLogger("seerdb")

_THUMBNAIL, _SHEET = (320, 320), (640, 640)


class ShownSample:
    """It prints as `seerdb show` does, and a notebook adds the views. `trace` and `beside` have the facts."""

    def __init__(self, text: str, trace: "SampleTrace", beside: "SampleTrace | None") -> None:
        self._text, self.trace, self.beside = text, trace, beside

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        figures = "".join(
            f'<figure style="margin:0">{_images(view)}<figcaption>{escape(caption)}</figcaption></figure>'
            for caption, view in self._views()
        )
        talks = "".join(
            _conversation(each) for trace in (self.trace, self.beside) if trace for each in trace.conversations()
        )
        return f'<div style="display:flex;flex-wrap:wrap;gap:1em">{figures}</div>{talks}<pre>{escape(self._text)}</pre>'

    def _views(self) -> Iterator[tuple[str, View]]:
        """Each distinct view of a run once, under the first role that has it."""
        for trace in filter(None, (self.trace, self.beside)):
            views = trace.prompts_views()
            first_roles: dict[str, str] = {}
            for role, view in views.items():
                first_roles.setdefault(view.recipe, role)
            for role in first_roles.values():
                yield f"{trace.sample['run']}: {role}" if self.beside else role, views[role]


def _conversation(conversation: "Conversation") -> str:
    rows = []
    for title, turn in conversation.turns:
        parts = (f"<pre>{escape(part)}</pre>" if isinstance(part, str) else _images(part.view) for part in turn.parts)
        rows.append(f"<dt>{escape(title)}</dt><dd>{''.join(parts)}</dd>")
    return f"<p><b>Conversation of {escape(conversation.role)}</b> {escape(conversation.opening)}</p><dl>{''.join(rows)}</dl>"


def _images(view: View) -> str:
    from seerdb.evidence.draw import preview

    try:
        images = [(preview(each), each.frames) for each in shown_images(view)]
    except RequestError as error:  # as for a bundle's run, which came without its images
        return f"<p>{escape(str(error))}</p>"
    tags = []
    for image, frames in images:
        image.thumbnail(_SHEET if frames else _THUMBNAIL)
        image.save(png := io.BytesIO(), "PNG")
        tags.append(f'<img alt="" src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">')
    return "".join(tags)


class Explorer:
    """It serves at `url` until `stop`, the end of its `with` block, or the end of the process."""

    def __init__(self, server: "BaseWSGIServer") -> None:
        self.url = f"http://127.0.0.1:{server.port}/"
        self._server = server
        self._thread = threading.Thread(target=server.serve_forever, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        from seerdb.reports.explorer.run_list import score_ahead

        # Only here, since a notebook goes on to its next cell, which may need the file.
        # It is no daemon, as DuckDB aborts a process that ends during a query.
        threading.Thread(target=score_ahead, args=[self._server.app]).start()
        while self._thread.is_alive():
            self._thread.join(1)  # on Windows, Ctrl-C cannot end a wait that has no timeout

    def stop(self) -> None:
        self._server.shutdown()
        self._thread.join()

    def __enter__(self) -> "Explorer":
        return self

    def __exit__(self, *_error: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"The explorer at {self.url}"

    def _repr_html_(self) -> str:
        return f'The explorer at <a href="{self.url}" target="_blank">{self.url}</a>'


class Samples(Subject):
    def show(self, run: str, sample: str, *, beside: str | None = None, out: PathLike | None = None) -> ShownSample:
        """One sample's prompts, boxes and scores, and why it was decided so, as `seerdb show` prints them.

        Args:
            run: The run's name.
            sample: The sample's id.
            beside: A second run, which asks the same question.
            out: A folder for the sample's views, as PNG.

        Returns:
            Something to print, which a notebook displays with the views. Its `trace` is the `SampleTrace`.

        Example:
            print(db.show("demo", "shapes-0"))
        """
        from seerdb.reports.sample import trace_beside, trace_sample
        from seerdb.reports.sample_text import as_text, both_as_text, save_views
        from seerdb.reports.tables import marks

        database = caught_up(self._database)
        trace = trace_sample(database, run, str(sample))
        other = None if beside is None else trace_beside(database, trace, beside)
        with database.open_to_read() as connection:
            marked = {name: marks.as_text(own) for name, own in marks.stored_marks(connection).items()}
        text = both_as_text(trace, other, marked) if other else as_text(trace, marked.get(trace.sample["run"], ""))
        shown = ShownSample(text, trace, other)
        if out:
            try:
                for each, folder in ((trace, Path(out)), (other, Path(out, "beside"))):
                    if each:
                        log.info(f"Wrote {len(save_views(each, folder))} views to {folder}")
            except SeerdbError as error:
                raise FailedWithResult(str(error), shown) from None
        return shown

    def export_figure(self, run: str, samples: Names, out: PathLike, **options: Any) -> Path:
        """Draw chosen samples as one figure, with their boxes, questions and answers, as `seerdb export figure` does.

        Args:
            run: The run's name.
            samples: Their ids, in the figure's order.
            out: A .pdf, .png or .svg file.
            **options: Those of such a figure in a paper's file: `beside`, `policies`, `at`, `width`, `across`, `names`.

        Returns:
            The file.

        Example:
            db.export_figure("first", ["1", "2"], "examples.pdf", beside="second", width="column")
        """
        from seerdb.reports.plots.samples import sample_figure_file
        from seerdb.reports.tables.request import samples_request

        request, file = samples_request({"run": run, "samples": samples} | options), Path(out)
        return write_file(file, sample_figure_file(caught_up(self._database), request, file.suffix.lower()[1:]))

    def view(self, port: int = 8642) -> Explorer:
        """Start the explorer of `seerdb view` in the background, on 127.0.0.1 alone.

        Args:
            port: The port to listen on. 0 takes any free one.

        Returns:
            The explorer, which a notebook displays as a link. It has `url`, `stop()` and `wait()`.

        Example:
            explorer = db.view(port=0)
            print(explorer.url)
            explorer.stop()
        """
        from seerdb.reports.explorer.app import create_server

        if not 0 <= port <= 65535:
            raise InputError(f"There is no port {port}. Choose one up to 65535, or 0 for any.")
        database = caught_up(self._database)
        database.query("SELECT 1")  # a file that cannot be read is refused now, and not on every page
        return Explorer(create_server(database, port))
