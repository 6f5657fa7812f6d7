"""SEER's rules in plain Python, from the method's description, to check the SQL against."""

from collections import defaultdict
from types import SimpleNamespace

AXES = {"left_of": "x", "right_of": "x", "above": "y", "below": "y", "on": "y", "inside": "area", "contains": "area"}
PAIRS = {
    "x": ("left_of", "right_of"),
    "y": ("above", "below"),
    "area": ("inside", "contains"),
    "z": ("in_front_of", "behind"),
}
OPPOSITE = {a: b for pair in PAIRS.values() for a, b in (pair, pair[::-1])}


def geometry(s, o, options, claim=None, sized=True):
    """The answer and its confidence, or (None, 0)."""
    axes = {AXES.get(relation) for relation in ([claim] if claim else options)}
    axis = axes.pop() if len(axes) == 1 else None
    if axis is None or claim == "on" or (axis == "area" and not sized):
        return None, 0
    if axis == "area":
        overlap = max(0, min(s[2], o[2]) - max(s[0], o[0])) * max(0, min(s[3], o[3]) - max(s[1], o[1]))
        lean = overlap / ((s[2] - s[0]) * (s[3] - s[1])) - overlap / ((o[2] - o[0]) * (o[3] - o[1]))
    else:
        low, high = (0, 2) if axis == "x" else (1, 3)
        lean = ((o[low] + o[high]) / 2 - (s[low] + s[high]) / 2) / (((s[high] - s[low]) + (o[high] - o[low])) / 2)
    relation = PAIRS[axis][lean < 0]
    if lean == 0 or (not claim and (relation not in options or (relation == "above" and "on" in options))):
        return None, 0
    return ("yes" if relation == claim else "no") if claim else relation, min(1, abs(lean))


def load(project, run):
    """Each sample with its boxes, and each role's prediction and margin from the raw token scores."""
    scores, boxes = defaultdict(lambda: defaultdict(dict)), defaultdict(dict)
    for row in project.rows("FROM option_scores WHERE run = ?", run):
        scores[row["sample_id"]][row["role"]][row["option"]] = -sum(row["token_logprobs"]) / len(row["token_logprobs"])
    for row in project.rows("FROM boxes WHERE run = ?", run):
        edges = [row[edge] for edge in ("x1", "y1", "x2", "y2")]
        boxes[row["sample_id"]] |= {row["entity"]: edges, "valid": row["valid"]}
    samples, query = [], "SELECT s.*, grounding FROM samples s JOIN runs USING (dataset) WHERE run = ? AND position < n"
    for row in project.rows(f"{query} ORDER BY position", run):
        sample = SimpleNamespace(**row, nll=scores[row["sample_id"]], boxes=boxes[row["sample_id"]])
        sample.valid, sample.claim = sample.boxes.get("valid"), sample.relation if sample.kind == "statement" else None
        asked = {role: nll for role, nll in sample.nll.items() if set(nll) == set(sample.options)}
        sample.says = defaultdict(lambda: None, {role: min(sample.options, key=nll.get) for role, nll in asked.items()})
        sample.margin = {role: sorted(nll.values())[1] - min(nll.values()) for role, nll in sample.nll.items()}
        sample.confidence = 0
        if sample.valid:
            pair, sized = (sample.boxes["subject"], sample.boxes["object"]), sample.grounding != "scan"
            sample.says["geometry"], sample.confidence = geometry(*pair, sample.options, sample.claim, sized)
        samples.append(sample)
    return samples


def eligible(sample, tau):
    return sample.confidence > 0 and sample.confidence >= tau


def triggered(sample, tau):
    has_inverses = all(OPPOSITE.get(option) in sample.options for option in sample.options)
    closed = sample.claim in OPPOSITE if sample.claim else has_inverses
    full, marker = sample.says["full"], sample.says["marker"]
    return bool(sample.valid and closed and not eligible(sample, tau) and full and marker and full != marker)


def source(sample, policy, tau):
    if policy == "full" or sample.valid is False:
        return "full"
    if sample.valid is None:
        return None
    if policy in ("seer", "seer_reciprocal", "geometry_full") and eligible(sample, tau):
        return "geometry"
    if policy == "geometry_full":
        return "full"
    if policy not in ("seer", "seer_reciprocal", "margin"):
        return policy
    if not (sample.says["full"] and sample.says["marker"]):
        return None
    if policy == "seer_reciprocal" and triggered(sample, tau):
        if not (sample.says["reverse_full"] and sample.says["reverse_marker"]):
            return None
        expected = {
            view: sample.says[view] if sample.claim else OPPOSITE[sample.says[view]] for view in ("full", "marker")
        }
        consistent = [view for view in expected if sample.says[f"reverse_{view}"] == expected[view]]
        if len(consistent) == 1:
            return consistent[0]
    return "marker" if sample.margin["marker"] > sample.margin["full"] else "full"


def correct(sample, policy, tau):
    return sample.says[source(sample, policy, tau)] == sample.answer


def answered(sample, tau, *policies):
    """Whether Full, Marker, SEER and these policies all have their answers."""
    return all(sample.says[source(sample, policy, tau)] for policy in ("full", "marker", "seer", *policies))


def counted(samples, policy, tau):
    """Whether each answered sample is correct."""
    return [correct(sample, policy, tau) for sample in samples if answered(sample, tau, policy)]
