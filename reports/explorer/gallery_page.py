"""The page of a run's samples, and the controls that filter them."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow.compute as pc
from flask import render_template, request

from seerdb.core.errors import unknown
from seerdb.reports.explorer import facets, gallery, gold_filter, label_filter, search
from seerdb.reports.explorer.cells import cell_of
from seerdb.reports.explorer.data import Data, chosen_run
from seerdb.reports.explorer.sample_scores import partial_scores
from seerdb.reports.names import natural_key

PAGE = 24
_VIEWS = ("gallery", "list")
_MOST_OFFERED = 200  # of a field's values; a field may have one for each sample


class Choice(NamedTuple):
    value: str
    n: int | None  # the samples that choosing it would leave


def samples() -> str:
    data, run, filters = gold_filter.page_data(), chosen_run()["run"], gallery.chosen_filters()
    if (view := request.args.get("view") or "gallery") not in _VIEWS:
        raise unknown("view", view, _VIEWS)
    if (field := request.args.get("field")) and field not in facets.fields(data, run):
        raise unknown("field", field, facets.fields(data, run), "This run's samples have no metadata.")
    found = gallery.matching(data, run, filters)
    last = max(1, -(-found.num_rows // PAGE))
    page = min(max(request.args.get("page", 1, int), 1), last)
    rows = found.slice((page - 1) * PAGE, PAGE).to_pylist()
    cell = cell_of(data, run, filters)
    positions = [row["position"] for row in rows]
    shows_replies = view == "list" or search.sought_in("replies", filters)
    return render_template(
        "samples.html",
        run=data.run(run),
        filters=filters,
        choices=choices(data, run, filters, field),
        fields=[name for name in facets.fields(data, run) if name not in facets.categories(data, run)],
        cell=cell,
        cell_table=cell and getattr(data.tables(run).get(cell.table), "title", cell.table),
        remarks=gallery.remarks(data, run, filters),
        view=view,
        rows=rows,
        excluded=gold_filter.excluded_ids(data, run),
        labels=label_filter.by_sample(data, run),
        scores=partial_scores(run, filters.get("policy"), positions),
        passages=search.passages(data, run, positions, filters) if shows_replies else {},
        total=found.num_rows,
        page=page,
        last=last,
    )


def choices(data: Data, run: str, filters: Mapping[str, str], field: str | None) -> dict[str, list[Choice]]:
    """By filter, the values that the run has, and any that is chosen, so that a control never hides a filter."""
    report, others = data.report(run), [name for name in data.runs() if name != run]
    opened = [facets.META + name for name in (*facets.categories(data, run), field) if name]
    own = [name for name in facets.names(data, run) if name in (*opened, *filters, "rule")]
    has_policies = len(data.policies(run)) > 1
    counts, always = gallery.outcome_counts(data, run, filters), ("right", "wrong", filters.get("outcome"))
    outcomes = (Choice(value, counts.get(value)) for value in gallery.outcomes(report))
    offered = {"outcome": [choice for choice in outcomes if choice.n != 0 or choice.value in always]}
    for name in (*own, "relation", *(["source"] if has_policies else [])):
        offered[name] = _counted(data, run, filters, name)
    kept = gallery.matching(data, run, {name: value for name, value in filters.items() if name != "label"})
    offered["label"] = [Choice(*each) for each in label_filter.counts(data, run, kept).items()]
    offered["gold"] = _gold_choices(data, run, filters)
    if len(offered.get("source", ())) == 1 and "source" not in filters:
        del offered["source"]
    plain = {**report.choices, "policy": data.policies(run) if has_policies else [], "risk": data.risks(run)}
    for name, values in (plain | dict.fromkeys(gallery.OTHER_RUNS, others)).items():
        offered[name] = [Choice(value, None) for value in values]
    for name in offered.keys() & filters.keys():
        if all(choice.value != filters[name] for choice in offered[name]):
            offered[name].append(Choice(filters[name], None))
    return {name: values for name, values in offered.items() if values}


def _gold_choices(data: Data, run: str, filters: Mapping[str, str]) -> list[Choice]:
    """Disputed samples have no count, for which every run would have to be read."""
    offered = [Choice("disputed", None)]
    if gold_filter.excluded_ids(data, run):
        for value in gold_filter.VALUES[1:]:
            offered.append(
                Choice(value, gallery.matching(data.with_excluded, run, {**filters, "gold": value}).num_rows)
            )
    return offered


def _counted(data: Data, run: str, filters: Mapping[str, str], name: str) -> list[Choice]:
    """Each value's count is among the samples that the other filters keep."""
    kept = gallery.matching(data, run, {key: value for key, value in filters.items() if key != name})
    if name in ("relation", "source"):
        whole = data.samples(run) if name == "relation" else gallery.decisions_under(data, run, filters)
        present, among = whole[name], kept[name]
    else:
        rows = facets.values(data, run, name, filters.get("policy"))
        present, among = rows["value"], rows["value"].filter(pc.is_in(rows["position"], kept["position"]))
    counts = Counter(dict.fromkeys(present.drop_null().unique().to_pylist(), 0))
    counts.update({each["values"]: each["counts"] for each in among.drop_null().value_counts().to_pylist()})
    is_cut_again = "coverage" in filters  # among the samples of each value, so these counts would not be what it shows
    values = sorted((value for value, _ in counts.most_common(_MOST_OFFERED)), key=natural_key)
    return [Choice(value, None if is_cut_again else counts[value]) for value in values]
