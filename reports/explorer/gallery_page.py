"""The page of a run's samples, and the controls that filter them."""

from collections.abc import Mapping

from flask import render_template, request

from seerdb.reports.explorer import gallery
from seerdb.reports.explorer.data import Data, chosen_run, current_data

PAGE = 24


def samples() -> str:
    data, chosen, filters = current_data(), chosen_run(), gallery.chosen_filters()
    found = gallery.matching(data, chosen["run"], filters)
    last = max(1, -(-found.num_rows // PAGE))
    page = min(max(request.args.get("page", 1, int), 1), last)
    rows = found.slice((page - 1) * PAGE, PAGE).to_pylist()
    return render_template(
        "samples.html",
        run=data.run(chosen["run"]),
        filters=filters,
        choices=choices(data, chosen["run"], filters),
        cell=gallery.cell_of(data, chosen["run"], filters),
        remarks=gallery.remarks(data, chosen["run"], filters),
        rows=rows,
        total=found.num_rows,
        page=page,
        last=last,
    )


def choices(data: Data, run: str, filters: Mapping[str, str]) -> dict[str, list[str]]:
    """By filter, the values that the run has, and any that is chosen, so that a control never hides a filter."""
    report, others = data.report(run), [name for name in data.runs() if name != run]
    offered = {
        "relation": gallery.values_of(data.samples(run), "relation"),
        "outcome": gallery.outcomes(report),
        **report.choices,
    }
    if len(policies := data.policies(run)) > 1:
        offered |= {
            "source": gallery.values_of(gallery.decisions_under(data, run, filters), "source"),
            "policy": policies,
        }
    offered |= {"risk": data.risks(run), **dict.fromkeys(gallery.OTHER_RUNS, others)}
    return {
        name: list(dict.fromkeys([*values, *filter(None, [filters.get(name)])]))
        for name, values in offered.items()
        if values
    }
