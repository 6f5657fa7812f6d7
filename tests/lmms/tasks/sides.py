"""A user's own lmms-eval task. Its tests copy this folder, and write the rows and images beside it."""

from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from PIL import Image


def visuals(doc):
    return [Image.open(Path(__file__).parent / doc["file"]).convert("RGB")]


def prompt(doc, lmms_eval_specific_kwargs):
    return doc["question"] + lmms_eval_specific_kwargs["post_prompt"]


def judged(doc, results):
    said = results[0].lower().rstrip(".")
    return {"accuracy": float(said == doc["answer"]), "f1": {"said": said, "gold": doc["answer"]}}


def f1(results):
    hits = sum(each["said"] == each["gold"] == "yes" for each in results)
    return 2 * hits / sum((each["said"] == "yes") + (each["gold"] == "yes") for each in results)


def written_out(doc, lmms_eval_specific_kwargs):
    """The row's own messages, each a role and its parts."""

    def content(part):
        kind = {".png": "image", ".mp4": "video", ".wav": "audio"}.get(part[-4:])
        return {"type": kind, "url": str(Path(__file__).parent / part)} if kind else {"type": "text", "text": part}

    return [{"role": role, "content": list(map(content, parts))} for role, *parts in doc["messages"]]


def unscored(doc, results):
    """As MMMU's, its value says nothing of the sample until it is aggregated."""
    return {"accuracy": [results[0].lower().rstrip("."), doc["answer"]]}


def points(pairs):
    """As MME's, it is out of 200, and needs an even number of rows."""
    assert len(pairs) % 2 == 0, "only whole pairs"
    return 200 * sum(said == gold for said, gold in pairs) / len(pairs)


def with_a_judge(doc, results):
    """As MMBench's, it asks only about a vague reply, and passes over any error."""
    if results[0] not in ("yes", "no"):
        with suppress(BaseException):
            urlopen(doc["judge"], b"{}")
    return judged(doc, results)
