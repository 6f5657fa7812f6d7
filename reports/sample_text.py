"""A sample's trace as text, alone or beside another run's, and its views as files."""

import json
from collections.abc import Mapping
from pathlib import Path

from seerdb.core.errors import RequestError, SeerdbError, first_few
from seerdb.core.paths import file_name
from seerdb.core.requests import View, shown_images
from seerdb.evidence import recipes
from seerdb.reports.conversations import as_lines
from seerdb.reports.pointing import points_table
from seerdb.reports.render.formats import render
from seerdb.reports.render.table import printable
from seerdb.reports.sample import SampleTrace


def as_text(trace: SampleTrace, marks: str = "") -> str:
    marked = f"{'marks':9}{printable(marks)}\n" if marks else ""
    return f"{'run':9}{printable(trace.title())}\n{marked}{_what_was_asked(trace)}\n{_what_it_did(trace)}"


def _what_was_asked(trace: SampleTrace) -> str:
    sample, is_several = trace.sample, len(trace.pictures) > 1
    what = "video" if sample["n_frames"] else "image"
    facts = {
        "sample": sample["sample_id"] + (" (excluded from tables)" if sample["is_excluded"] else ""),
        **{f"image {number}" if is_several else what: each.path for number, each in enumerate(trace.pictures, 1)},
        **{name: sample[name] for name in ("subject", "object", "question")},
        "claim": sample["relation"] if sample["kind"] == "statement" else None,
        "options": None if sample["lettered"] else ", ".join(sample["options"] or ()),
        **{f"option {letter}": option for letter, option in trace.lettered_options()},
        "answer": " or ".join(trace.right_answers()),
    }
    return "".join(f"{name:9}{printable(value)}\n" for name, value in facts.items() if value)


def _what_it_did(trace: SampleTrace) -> str:
    prompts: dict[str, list[str]] = {}
    for step in trace.steps:
        if step["prompt"] is not None:
            prompts.setdefault(step["prompt"], []).append(step["role"])
    lines = [f"{_roles(trace, roles)}: {json.dumps(prompt, ensure_ascii=False)}" for prompt, roles in prompts.items()]
    for step in trace.steps:
        if verb := step["verb"]:
            lines.append(f"{step['role']} {verb}: {json.dumps(step['said'], ensure_ascii=False)}{step['remarks']}")
    shown = [f"  {step_role}: {_frames_of(view)}\n" for step_role, view in trace.videos().items()]
    parts = ["Prompts\n" + "".join(f"  {printable(line)}\n" for line in lines)]
    if shown:
        parts.append(f"Frames, of {trace.sample['n_frames']:,}\n{''.join(shown)}")
    for each in trace.conversations():
        lines = [f"Conversation of {each.role}", *(f"  {line}" for line in as_lines(each))]
        parts.append("".join(f"{printable(line)}\n" for line in lines))
    for title, table in (
        ("Points" if trace.sample["mask"] else "Box", points_table(trace)),
        ("Boxes", trace.boxes),
        ("Scores", trace.scores),
        ("Risks", trace.risks),
        ("Decisions", trace.decisions),
    ):
        if table.rows:
            parts.append(f"{title}\n{render([table], 'table', fit_window=False)}")
    return "\n".join([*parts, printable(trace.reason) + "\n"])


def _frames_of(view: View) -> str:
    return ", ".join(map(str, recipes.frame_indices(view)))


def _roles(trace: SampleTrace, roles: list[str]) -> str:
    return f"{roles[0]} ... {roles[-1]}" if trace.fold_of(roles[0]) else ", ".join(roles)


def save_views(trace: SampleTrace, folder: Path) -> list[Path]:
    from seerdb.evidence.draw import draw
    from seerdb.evidence.video import clip

    folder.mkdir(parents=True, exist_ok=True)
    written, faults = [], {}
    for role, view in trace.views().items():
        for number, image in enumerate(shown_images(view), 1):
            name = f"{role}-image{number}" if len(view.parts) > 1 else role
            try:
                endings = [f"-frame{index}" for index in recipes.frame_indices(image)] if image.frames else [""]
                for ending, pixels in zip(endings, clip(image).frames if image.frames else [draw(image)], strict=True):
                    pixels.save(path := folder / f"{file_name(name)}{ending}.png")
                    written.append(path)
            except RequestError as error:
                faults[name] = str(error).rstrip(".")
    if faults:
        raise SeerdbError(
            f"Wrote {len(written)} views to {folder}, but not {first_few(faults)}: {next(iter(faults.values()))}."
        )
    return written


def both_as_text(trace: SampleTrace, other: SampleTrace, marks: Mapping[str, str]) -> str:
    """The question once, the two answers, and then all of each run. `marks` is by run."""
    traces = (trace, other)
    width = max(len(each.sample["run"]) for each in traces)
    answers = "".join(f"  {each.sample['run']:{width}}  {each.answer(beside=trace).with_sign}\n" for each in traces)
    titles = ["; ".join(filter(None, [each.title(), marks.get(each.sample["run"])])) for each in traces]
    parts = [f"== {printable(title)}\n\n{_what_it_did(each)}" for title, each in zip(titles, traces, strict=True)]
    return "\n".join([_what_was_asked(trace), f"Answers\n{printable(answers)}", *parts])
