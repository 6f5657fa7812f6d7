"""The page of a gap between two scores, which opens each part's samples side by side."""

from typing import Any

from flask import render_template, request

from seerdb.core.errors import InputError
from seerdb.reports import tracking
from seerdb.reports.explorer.data import Data, chosen_run, current_data
from seerdb.reports.gap import tables
from seerdb.reports.gap.parts import PARTS, explain
from seerdb.reports.gap.wording import prompts_table
from seerdb.reports.tables.benchmarks import BUILT_IN

_PAGE = 20
_ARGUMENTS = ("run", "policy", "other", "other_policy", "metric")


def gap() -> tuple[str, int]:
    data, run = current_data(), chosen_run()["run"]
    asked = {name: request.args[name] for name in _ARGUMENTS if request.args.get(name)}
    other = data.listed(asked.get("other", run))["run"]
    try:
        shown = _shown(data, run, other, asked)
    except InputError as error:  # beside the form, so that it can be put right
        is_unchosen = run == other and asked.get("policy") == asked.get("other_policy")
        shown = {"problem": "Choose another run, or two policies of this one." if is_unchosen else str(error)}
    choices = {
        "run": list(data.runs()),
        "policy": data.policies(run),
        "other": list(data.runs()),
        "other_policy": data.policies(other),
        "metric": [name for name in BUILT_IN if name != "official"],
    }
    status = 400 if "problem" in shown and len(asked) > 1 else 200
    return render_template("gap.html", run=data.run(run), asked=asked, choices=choices, **shown), status


def _shown(data: Data, run: str, other: str, asked: dict[str, str]) -> dict[str, Any]:
    runs, policies = list(dict.fromkeys([run, other])), [asked.get("policy", ""), asked.get("other_policy", "")]

    def explained() -> dict[str, Any]:
        database = data.database_of(runs)
        found = explain(database, runs, policies if any(policies) else (), asked.get("metric"))
        differences = [prompts_table(database, found), tracking.differences(database, runs)] if run != other else []
        return {"gap": found, "parts": tables.parts_for_reading(found), "differences": differences}

    shown = data.cached(("gap", *sorted(asked.items())), explained, runs)
    sizes = {part: tables.members_of(shown["gap"], part).num_rows for part in PARTS}
    largest = max(PARTS, key=lambda part: (sizes[part] > 0, abs(shown["gap"].points[part])))
    part = request.args.get("part") or largest
    last = max(1, -(-tables.members_of(shown["gap"], part).num_rows // _PAGE))
    page = min(max(request.args.get("page", 1, int), 1), last)
    samples = tables.samples_of(data.database_of(runs), shown["gap"], part, (page - 1) * _PAGE, _PAGE).to_pylist()
    for sample in samples:
        # The side that has a picture: a log's own samples have none.
        pictured = (
            (side.run, row)
            for side, position in zip(shown["gap"].sides, (sample["a_position"], sample["b_position"]), strict=True)
            if position is not None
            for row in data.samples(side.run).slice(position, 1).to_pylist()
            if row["image_sha256"]
        )
        sample["picture"] = next(pictured, None)
    listed = {"names": PARTS, "sizes": sizes, "part": part, "page": page, "last": last, "samples": samples}
    return shown | listed | {"verdict": tables.verdict}
