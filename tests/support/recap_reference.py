"""RECAP's risks and metrics in plain Python, scipy and scikit-learn, and seeded caches to try them on."""

import math
import random
from fractions import Fraction

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

CANONICAL = {
    "left_of": "left_of",
    "right_of": "left_of",
    "above": "above",
    "below": "above",
    "on": "on",
    "near": "near",
    "behind": "in_front_of",
}
ANTI = {"left_of": "right_of", "above": "below", "on": "below", "near": "far", "in_front_of": "behind"}
SELECTORS = {
    "recap_selector": "recap_evidence",
    "selector_claim_delta": "recap_claim_delta",
    "selector_pair_delta": "recap_pair_delta",
    "selector_answer_conditioned": "recap_answer_conditioned",
    "vcd_selector": "vcd_visual_contrast",
}


def seeded_samples(n=120, seed=0, missing=0.0, templates=("",), skill=1.0, first_image=0):
    """Samples with a margin per probe, in quarters so that ties are exact."""
    draw, samples = random.Random(seed), []
    for index in range(n):
        relation, truth = draw.choice(sorted(CANONICAL)), draw.choice(["yes", "no"])
        claim = CANONICAL[relation]
        parts = {"claim": claim, "anti": ANTI[claim], **({"support": "above"} if claim == "on" else {})}
        probes = [f"recap_{shown}__{part}__{asked}" for part, asked in parts.items() for shown in ("img", "text")]
        core = ["orig", "text_only", *probes]
        extra = [f"recap_vcd__{part}__{parts[part]}" for part in ("claim", "anti")]
        extra += [*(f"prompt_sc_{k}" for k in range(1, 5)), "constraint_bidirectional", "constraint_combined"]
        names = [prefix + name for prefix in templates for name in core] + extra
        margins = {name: draw.randint(-8, 8) / 4 for name in names if name == "orig" or draw.random() >= missing}
        margins["orig"] += skill * (1 if truth == "yes" else -1)
        image = f"{first_image + index // 3:012d}.jpg"
        samples.append(
            {"id": f"s{index}", "image": image, "relation": relation, "truth": truth, "parts": parts, "m": margins}
        )
    return samples


def as_lines(samples, dataset="seeded", beta=0.5):
    lines = []
    for s in samples:
        about = {"dataset": dataset, "image_id": s["image"], "base_relation": s["relation"], "recap_support_beta": beta}
        for probe, margin in s["m"].items():
            scored = {
                "yes_loss": 5.0,
                "no_loss": 5.0 + margin,
                "target_answer": s["truth"] if probe == "orig" else "yes",
            }
            lines.append({"sample_id": s["id"], "probe": probe} | scored | about)
    return lines


def sample_risks(sample, prefix="", beta=0.5):
    """NaN stands for a missing probe, and spreads to whatever needs it."""

    def m(name):
        return sample["m"].get(prefix + name, math.nan)

    img, text, noisy = (
        {part: m(f"recap_{shown}__{part}__{asked}") for part, asked in sample["parts"].items()}
        for shown in ("img", "text", "vcd")
    )
    delta = {part: img[part] - text[part] for part in img}
    s = 1 if m("orig") >= 0 else -1
    support = [delta["support"]] if "support" in delta else []
    evidence = delta["claim"] - delta["anti"] - sum(beta * np.maximum(0, -each) for each in support)
    risks = {
        "confidence": -abs(m("orig")),
        "recap_evidence": -s * evidence,
        "recap_claim_delta": -s * delta["claim"],
        "recap_anti_delta": s * delta["anti"],
        "recap_pair_delta": -s * (delta["claim"] - delta["anti"]),
        "recap_img_pair": -s * (img["claim"] - img["anti"]),
        "recap_text_pair": -s * (text["claim"] - text["anti"]),
        "recap_answer_conditioned": -evidence
        if s == 1
        else -np.max([-delta["claim"], delta["anti"], *(-beta * each for each in support)]),
        "recap_no_claim_only": -evidence if s == 1 else delta["claim"],
        "prompt_sc": -np.min([s * m(name) for name in ("orig", *(f"prompt_sc_{k}" for k in range(1, 5)))]),
        "vcd_claim_contrast": -s * (img["claim"] - noisy["claim"]),
        "vcd_visual_contrast": -s * ((img["claim"] - noisy["claim"]) - (img["anti"] - noisy["anti"])),
    }
    for name in ("constraint_bidirectional", "constraint_combined"):
        risks[name] = -s * m(name)
        risks[f"{name}_flip"] = math.nan if math.isnan(m(name)) else float((m(name) >= 0) != (s == 1))
    return {name: float(value) for name, value in risks.items() if not math.isnan(value)}


def run_risks(samples, prefix="", beta=0.5):
    """{risk: {sample id: value}}, in dataset order."""
    risks = {}
    for sample in samples:
        for name, value in sample_risks(sample, prefix, beta).items():
            risks.setdefault(name, {})[sample["id"]] = value

    def ranks(values):
        if len(set(values.values())) == 1:
            return dict.fromkeys(values, 0.0)
        return dict(zip(values, (rankdata(list(values.values())) - 1) / (len(values) - 1), strict=True))

    confidence = ranks(risks["confidence"])
    for selector, name in SELECTORS.items():
        if name in risks:
            risks[selector] = {key: max(rank, confidence[key]) for key, rank in ranks(risks[name]).items()}
    return risks


def metrics(samples, risk, coverage="0.8", prefix=""):
    """Of the samples that have the risk. A sample may be given twice, as a bootstrap draws it."""
    samples = sorted((s for s in samples if s["id"] in risk), key=lambda s: risk[s["id"]])
    values = [risk[s["id"]] for s in samples]
    yes = np.array([s["m"][prefix + "orig"] >= 0 for s in samples])
    negative = np.array([s["truth"] == "no" for s in samples])
    wrong, kept = yes == negative, math.ceil(len(samples) * Fraction(coverage))
    return {
        "selective_accuracy": 1 - wrong[:kept].mean(),
        "hallucination_fpr": yes[:kept][negative[:kept]].mean() if negative[:kept].any() else None,
        "error_auroc": roc_auc_score(wrong, values) if len(set(wrong)) == 2 else None,
        "hallucination_auroc": roc_auc_score(yes & negative, values) if len(set(yes & negative)) == 2 else None,
        "aurc": np.mean(wrong.cumsum() / np.arange(1, len(samples) + 1)),
    }
