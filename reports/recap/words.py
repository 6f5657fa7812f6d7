"""What RECAP's codes mean, as the explorer says it. A risk's words say what makes it high."""

_PROBES = {
    "orig": "the question as it is",
    "text_only": "the question with no image",
    "recap_img__claim": "the claim, with the image",
    "recap_img__anti": "its opposite, with the image",
    "recap_img__support": "what the claim needs, with the image",
    "recap_text__claim": "the claim, with no image",
    "recap_text__anti": "its opposite, with no image",
    "recap_text__support": "what the claim needs, with no image",
}
_WORDINGS = {
    "image": "worded to mention the image",
    "careful": "told to locate each thing first",
    "visible_only": "told to go by what is seen",
}
_BASELINES = {
    "prompt_sc": "a paraphrase of the question",
    "constraint_bidirectional": "told that the converse must hold too",
    "constraint_combined": "told that the converse and third objects must agree",
}
_RISKS = {
    "confidence": "how unsure the answer is",
    "prompt_sc": "its weakest paraphrase",
    "vcd_claim_contrast": "how little a clean image backs the answer, against a noisy one",
    "vcd_visual_contrast": "how little a clean image backs the answer over its opposite, against a noisy one",
    "vcd_selector": "the worse of confidence and vcd_visual_contrast",
    "constraint_bidirectional": "how weak the answer is once the converse is stated",
    "constraint_bidirectional_flip": "1 if stating the converse changes the answer",
    "constraint_combined": "how weak the answer is once the converse and third objects are named",
    "constraint_combined_flip": "1 if naming the converse and third objects changes the answer",
    "recap_claim_delta": "how far the image moves the claim against the answer",
    "recap_anti_delta": "how far the image moves the opposite claim against the answer",
    "recap_img_pair": "how far claim and opposite go against the answer, with the image",
    "recap_text_pair": "how far claim and opposite go against the answer, with no image",
    "recap_pair_delta": "how far the image moves claim and opposite against the answer",
    "recap_evidence": "how little the probes support it",
    "recap_no_claim_only": "the evidence for a yes, and the claim alone for a no",
    "recap_answer_conditioned": "the evidence for a yes, and the strongest single reason for a no",
    "selector_claim_delta": "the worse of confidence and recap_claim_delta",
    "selector_pair_delta": "the worse of confidence and recap_pair_delta",
    "selector_answer_conditioned": "the worse of confidence and recap_answer_conditioned",
    "recap_selector": "the worse of confidence and evidence",
}
_TEMPLATES = {"canonical": "the usual wording", **_WORDINGS}

FOLDED_ROLES = {f"The same probes, {words}": f"{name}." for name, words in _WORDINGS.items()}
MEANINGS = {
    "role": {
        **_PROBES,
        **_BASELINES,
        "recap_vcd__claim": "the claim, with a noisy image",
        "recap_vcd__anti": "its opposite, with a noisy image",
        **{f"{name}.{probe}": words for name in _WORDINGS for probe, words in _PROBES.items()},
    },
    **dict.fromkeys(("risk", "against", "evidence"), _RISKS),
    **dict.fromkeys(("template", "other_template"), _TEMPLATES),
    "variant": {
        **_BASELINES,
        "confidence": "the question alone",
        "recap": "RECAP's probes, with the image and without",
        "prompt_sc": "the question and four paraphrases",
        "vcd": "the claim and its opposite, with a clean and a noisy image",
        "templates": "RECAP's probes in three other wordings",
    },
    "metric": {
        "selective_accuracy": "the accuracy of the accepted answers",
        "hallucination_fpr": "the share of yes among accepted answers whose truth is no",
        "error_auroc": "how well the risk ranks errors first",
        "hallucination_auroc": "how well it ranks hallucinations first",
        "aurc": "the mean error over all coverages",
    },
}
