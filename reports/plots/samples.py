"""Chosen samples as one figure for a paper. The explorer, the command, Python and a paper's file ask in the same words."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure
from PIL.Image import Image

from seerdb.core.boxes import Box
from seerdb.core.errors import InputError, RequestError, unknown
from seerdb.core.requests import View
from seerdb.core.samples import YES_NO, Picture
from seerdb.evidence import recipes
from seerdb.evidence.draw import preview
from seerdb.evidence.images import with_white_level
from seerdb.reports.base import report_of
from seerdb.reports.context import Context
from seerdb.reports.plots import sample_panels as panels
from seerdb.reports.plots.figures import PRINT_DPI, Sheet, check_figure_format, saved, styled
from seerdb.reports.plots.panels import GREY, PAGE_HEIGHT, WIDTHS
from seerdb.reports.plots.sample_panels import Outline, Panel, Paragraph, Tile
from seerdb.reports.pointing import with_region
from seerdb.reports.sample import RowsOf, SampleTrace, policy_beside, trace_beside, trace_sample
from seerdb.reports.tables import catalog
from seerdb.reports.tables.marks import as_text
from seerdb.reports.tables.request import SamplesRequest
from seerdb.store.database import Database
from seerdb.store.runs import choose_one

log = logging.getLogger("seerdb")

_COLOURS = {"subject": panels.SUBJECT, "object": panels.OBJECT}
_SIGN_COLOURS = {"✓": panels.RIGHT, "✗": panels.WRONG}
_KEYS = {panels.SOLID: "run's box", panels.DASHED: "annotated box", panels.DOTTED: "part that was shown"}
_LONGEST_NAME = 22  # characters; a longer one would fill its panel, and stands in the legend instead
_LONGEST_OPTION = 70
_MOST_TILES = 12
_LARGEST = 2000  # pixels a side that are kept of an image


def sample_figure_file(database: Database, request: SamplesRequest, suffix: str) -> bytes:
    check_figure_format(suffix)
    return saved(sample_figure(database, request), suffix, PRINT_DPI)


def sample_figure(database: Database, request: SamplesRequest) -> Figure:
    width_name = request.width or ("column" if len(request.samples) <= 2 else "page")
    width = WIDTHS[width_name]
    if (request.across or 1) > (most := panels.most_across(width)):
        raise InputError(f"At most {most} samples can be read across a {width_name}. Give a smaller `across`.")
    runs = [choose_one(database, name) for name in (request.run, request.beside) if name is not None]
    if len(set(runs)) < len(runs):
        raise InputError(f"Run '{runs[0]}' cannot stand beside itself. Name another, or none.")
    with catalog.reporting(database, runs) as context:  # one moment of the database
        names = _run_names(context, request)
        own = list(map(context.marks_of, runs))
        own[0] = [mark for mark in own[0] if not (request.at and mark.kind == "tuned")]  # the value is the user's then
        marks = list(map(as_text, own))
        rows_of = _rows_of(context, database, request)
        traces = [[trace_sample(database, runs[0], sample_id, rows_of)] for sample_id in request.samples]
        for each in traces:
            each += [trace_beside(database, each[0], other, rows_of) for other in runs[1:]]
    _check_policies(request, [each[0] for each in traces])
    labels = _labels(names)
    made = [_panel(each, labels, request) for each in traces]
    legend = list(_keys(made))
    for name, label, mark in zip(names, labels, marks, strict=True):
        if mark or label != name or len(runs) == 1:
            text = name if label in name else f"{label}: {name}"
            legend.append(Paragraph(f"{text} ({mark})" if mark else text, most_lines=6))
    request.refuse_unused(used=["width"])
    figure = styled(lambda: panels.draw_panels(made, legend, width, request.across))
    if figure.get_figheight() > PAGE_HEIGHT + 0.01:
        log.warning(f"The figure is {figure.get_figheight():.1f} inches tall. Choose fewer samples to fit a page.")
    return figure


def _check_policies(request: SamplesRequest, traces: Sequence[SampleTrace]) -> None:
    known = {name for trace in traces for name in trace.policies()}
    for policy in request.policies:
        if policy in known:
            continue
        if policy in traces[0].rows("_decisions")["policy"].to_pylist():
            raise InputError(
                f"Policy '{policy}' is known only at the run's own {', '.join(request.at)}. Leave one out."
            )
        raise unknown("policy", policy, known)


def _run_names(context: Context, request: SamplesRequest) -> list[str]:
    """As other figures' legends have them."""
    sheet = Sheet(names=request.names, facts={run.run: run for run in context.runs})
    series = sheet.series([{"run": run.run, "dataset": "", "marks": ""} for run in context.runs])
    first, *others = [next(each.name for each in series if run.run in each.runs) for run in context.runs]
    return [first + "".join(f" at {name} {value:g}" for name, value in request.at.items()), *others]


def _labels(names: list[str]) -> list[str]:
    """Short enough for a panel: two runs' names, or the parts in which they differ, or else their numbers."""
    if len(names) == 1:
        return names
    ours, theirs = (name.split(", ") for name in names)
    differing = [", ".join(p for p in own if p not in other) for own, other in ((ours, theirs), (theirs, ours))]
    for labels in (names, differing, [label.rpartition("/")[2] for label in differing]):
        if labels[0] != labels[1] and all(0 < len(label) <= _LONGEST_NAME for label in labels):
            return labels
    return ["Run 1", "Run 2"]


def _rows_of(context: Context, database: Database, request: SamplesRequest) -> RowsOf:
    """A view is computed once for all the samples. Only the first run is read at the request's parameters."""
    first = context.runs[0]
    report = report_of(first.reference)
    for name in request.at:
        if name not in report.parameters:
            raise InputError(f"Run '{first.run}' cannot be shown at another '{name}'. Leave that out.")
    changed = report.views_at(request.at.get)
    ids = {first.run: list(request.samples)}
    for other in context.runs[1:]:
        query = "SELECT sample_id FROM paired_samples(?, ?) WHERE list_contains(?, baseline_sample_id)"
        ids[other.run] = [row["sample_id"] for row in database.rows(query, [first.run, other.run, ids[first.run]])]

    @cache
    def chosen_rows(view: str, run: str) -> pa.Table:
        query, parameters = (changed if run == first.run else {}).get(view, (f"FROM {view} WHERE run = $run", {}))
        given = parameters | {"run": run, "chosen_ids": ids[run]}
        return database.query(f"FROM ({query}) WHERE list_contains($chosen_ids, sample_id)", given)

    return lambda view, run, sample_id: chosen_rows(view, run).filter(pc.field("sample_id") == sample_id)


def _panel(traces: Sequence[SampleTrace], labels: Sequence[str], request: SamplesRequest) -> Panel:
    def printed(text: str) -> str:
        """A relation's stored name has underscores; a question's answer is the user's own text."""
        return request.names.get(text, text if sample["kind"] == "question" else text.replace("_", " "))

    sample = traces[0].sample
    has_region = sample["mask"] or sample["answer_box"]
    tiles = _region_tiles(traces, labels, request) if has_region else _tiles(traces, labels)
    above = [Paragraph(f"and {len(tiles) - _MOST_TILES} more images", GREY)] if len(tiles) > _MOST_TILES else []
    if any(outline.dashes != panels.DOTTED for tile in tiles for outline in tile.outlines):
        above += [Paragraph(sample[entity] or entity, colour, 1, panels.SOLID) for entity, colour in _COLOURS.items()]
    paragraphs = [*above, *_question(traces[0], printed), *_answers(traces, labels, request, printed)]
    return Panel(tiles[:_MOST_TILES], paragraphs)


def _question(trace: SampleTrace, printed: Callable[[str], str]) -> Iterator[Paragraph]:
    """With its options and its right answer."""
    sample = trace.sample
    subject, object = (sample[entity] or entity for entity in _COLOURS)  # loaded scores may have no names
    if sample["question"]:
        yield Paragraph(sample["question"], most_lines=8)
    elif sample["kind"] == "statement":
        yield Paragraph(f"Claim: {subject} {printed(sample['relation'])} {object}", most_lines=8)
    else:
        yield Paragraph(f"Where is the {subject} relative to the {object}?", most_lines=8)
    options = [f"{letter}. {option}" for letter, option in trace.lettered_options()] or sample["options"]
    if options and set(options) != set(YES_NO):
        cut = [text if len(text) <= _LONGEST_OPTION else f"{text[:_LONGEST_OPTION]}…" for text in map(printed, options)]
        yield Paragraph(" | ".join(cut), GREY, 8)
    answers = ["the tinted region"] if sample["mask"] or sample["answer_box"] else trace.right_answers()
    yield Paragraph(f"Answer: {' or '.join(map(printed, answers))}")


def _answers(
    traces: Sequence[SampleTrace], labels: Sequence[str], request: SamplesRequest, printed: Callable[[str], str]
) -> Iterator[Paragraph]:
    first, is_pair = traces[0], len(traces) > 1
    policies = request.policies or first.main_policies()[-1 if is_pair else 0 :] or [""]
    names_policies = len(policies) > 1 or bool(request.policies)
    for trace, label in zip(traces, labels, strict=True):
        own = [policy if trace is first else policy_beside(first, trace, policy) for policy in policies]
        for policy, sign, text in dict.fromkeys(trace.answer(policy, first) for policy in own):
            who, printed_policy = [label] if is_pair else [], request.names.get(policy, policy)
            if names_policies:
                who.append(printed_policy)
            yield Paragraph(f"{sign} {', '.join(who) or 'Model'}: {printed(text)}", _SIGN_COLOURS.get(sign, GREY), 4)
        if not all(box["valid"] for box in trace.boxes.records()):
            yield Paragraph("(no valid pair of boxes)", GREY)


def _tiles(traces: Sequence[SampleTrace], labels: Sequence[str]) -> list[Tile]:
    """Boxes are on the first image. Where two runs have different ones, each gets its own copy of it."""
    sample, pictures = traces[0].sample, traces[0].pictures
    if not pictures:
        return []
    if pictures[0].n_frames:
        return _video_tiles(traces, labels)

    def outline(edges: Any, colour: str, dashes: Any = panels.SOLID) -> Outline:
        return Outline(Box(*edges).scaled(1 / sample["width"], 1 / sample["height"]), colour, dashes)

    given = [outline(sample["crop"], panels.INK, panels.DOTTED)] if sample["crop"] else []
    given += [outline(sample[f"{e}_box"], _COLOURS[e], panels.DASHED) for e in _COLOURS if sample[f"{e}_box"]]
    found = [
        (label, [outline(box, _COLOURS[entity]) for entity, box in trace.found_boxes().items()])
        for trace, label in zip(traces, labels, strict=False)
        if trace.boxes.rows
    ]
    if len(found) == 2 and found[0][1] == found[1][1]:
        found = [("both runs", found[0][1])]
    tiles = []
    for number, picture in enumerate(pictures, 1):
        image = _image(sample["sample_id"], [trace.pictures[number - 1] for trace in traces])
        for label, own in found if found and number == 1 else [("", [])]:
            caption = [f"image {number}"] if len(pictures) > 1 else []
            if label and len(traces) > 1:
                caption.append(label if len(found) > 1 else f"boxes of {label}")
            outlines = [*given, *own] if number == 1 and image else []
            tiles.append(Tile(image, picture.height / picture.width if image else 0.6, outlines, ", ".join(caption)))
    return tiles


def _region_tiles(traces: Sequence[SampleTrace], labels: Sequence[str], request: SamplesRequest) -> list[Tile]:
    """One for each run, with the points or the box of the last policy that is shown."""
    first, policy = traces[0], request.policies[-1] if request.policies else None
    if not (image := _image(first.sample["sample_id"], [trace.pictures[0] for trace in traces])):
        return [Tile(None, 0.6)]
    tiles = []
    for trace, label in zip(traces, labels, strict=False):
        shown = trace.answer(policy if trace is first else policy_beside(first, trace, policy)).policy
        caption = label if len(traces) > 1 else ""
        tiles.append(Tile(with_region(image, trace, shown), image.height / image.width, [], caption))
    return tiles


def _video_tiles(traces: Sequence[SampleTrace], labels: Sequence[str]) -> list[Tile]:
    """The frames that each run's model saw, once if they are the same."""
    views = [next(iter(trace.videos().values()), recipes.full(trace.pictures[0])) for trace in traces]
    differ = len({view.recipe for view in views}) > 1
    tiles = []
    for own, label in zip([[view] for view in views] if differ else [views], labels, strict=False):
        image = _image(traces[0].sample["sample_id"], own)
        tiles.append(Tile(image, image.height / image.width if image else 0.6, [], label if differ else ""))
    return tiles


def _image(sample_id: str, copies: Sequence[Picture | View]) -> Image | None:
    """From the dataset of either run."""
    faults = []
    for copy in copies:
        try:
            image = preview(copy if isinstance(copy, View) else recipes.full(with_white_level(copy)))
        except RequestError as error:
            faults.append(error)
        else:
            image.thumbnail((_LARGEST, _LARGEST))
            return image
    log.warning(f"Sample '{sample_id}' is drawn without an image: {faults[0]}.")
    return None


def _keys(made: Sequence[Panel]) -> Iterator[Paragraph]:
    drawn = {outline.dashes for panel in made for tile in panel.tiles for outline in tile.outlines}
    for dashes, meaning in _KEYS.items():
        if dashes in drawn:
            yield Paragraph(meaning, key=dashes)
