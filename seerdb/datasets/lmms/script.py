"""The only code that imports lmms-eval. It runs in that package's Python, so it imports nothing of seerdb.

It reads one request as JSON, and writes JSON lines. The last has `done`, `refusal` or `unknown`.
"""

import base64
import collections
import hashlib
import inspect
import io
import json
import numbers
import os
import random
import re
import sys
import tempfile
import types
from collections.abc import Iterator
from importlib import metadata
from typing import Any, NoReturn

Record = dict[str, Any]

_REASONING_TAGS = '[["<think>", "</think>"], ["<analysis>", "</analysis>"]]'  # lmms-eval's command strips these
_VARIANTS = ("lmms_eval_specific_kwargs", "model_specific_generation_kwargs", "model_specific_target_kwargs")
_OF_A_JUDGE = re.compile(r"gpt|judge|llm_", re.IGNORECASE)
_OF_A_SUBMISSION = re.compile("submission|passthrough", re.IGNORECASE)
_MAIN = ("overall", "f1", "average", "perception", "(^|_)all($|_)")
_UNEXPRESSED = {
    "multiple_choice": "it compares the options' losses, which each of lmms-eval's models computes in its own way",
    "loglikelihood": "it takes the loss of a text, which each of lmms-eval's models computes in its own way",
    "generate_until_multi_round": "it asks in several rounds, each built from the last reply",
    "generate_until_agentic": "it runs an agent with tools",
    "generate_visual_cot": "it has the model draw an image",
}
_ROWS_TRIED = 200
_ORIENTATION = 0x0112


class Refusal(Exception):
    """Why the task cannot be imported or graded."""


# Loading.


def metrics_of(config: Record) -> list[str]:
    """Those that a reply can be scored by here."""
    declared = config.get("metric_list") or [{"metric": "exact_match"}]
    names = [getattr(each["metric"], "__name__", each["metric"]) for each in declared]
    return [str(name) for name in names if not _OF_A_JUDGE.search(str(name)) and not _OF_A_SUBMISSION.search(str(name))]


def main_metric(names: list[str]) -> str:
    """The first, unless one's name says that it is the benchmark's own."""
    return next((name for word in _MAIN for name in names if re.search(word, name, re.IGNORECASE)), names[0])


def headline(config: Record, wanted: str | None) -> str:
    """The metric that tables show, if the task's configuration can be expressed at all."""
    if (kind := config.get("output_type") or "generate_until") != "generate_until":
        raise Refusal(_UNEXPRESSED.get(kind, f"its output_type is {kind}"))
    if (config.get("repeats") or 1) > 1:
        raise Refusal(f"it scores {config['repeats']} replies to each question together")
    if ((config.get("generation_kwargs") or {}).get("num_beams") or 1) > 1:
        raise Refusal("it decodes by beam search")
    declared = {str(each["metric"]): each for each in config.get("metric_list") or ()}
    if not (names := metrics_of(config)):
        if judged := next(filter(_OF_A_JUDGE.search, declared), None):
            raise Refusal(f"its metric {judged} needs a judge")
        raise Refusal("it only writes a submission for a server, which holds the answers. Import a split that has them")
    if not (names := [name for name in names if declared.get(name, {}).get("higher_is_better") is not False]):
        raise Refusal("each of its metrics is better when lower, and seerdb ranks the higher first")
    if wanted and wanted.partition(",")[0] not in names:
        raise Refusal(f"its score cannot be {wanted}. Give --set metric= one of {', '.join(names)}")
    return wanted or main_metric(names)


def leaves(loaded: Record) -> Iterator[tuple[str, Any]]:
    for name, inner in loaded.items():
        yield from leaves(inner) if isinstance(inner, dict) else [(name, inner)]


def load(request: Record) -> Record:
    """As lmms-eval has them: by its name a task, or by a group its members."""
    import numpy as np
    from lmms_eval import utils
    from lmms_eval.tasks import TaskManager, get_task_dict

    name, folder, variant = request["task"], request["folder"], request["variant"]
    manager = TaskManager(include_path=folder, include_defaults=not folder, model_name=variant)
    if folder and name not in manager.all_subtasks:  # indexing the built-in tasks takes seconds
        manager = TaskManager(include_path=folder, model_name=variant)
    if not (entry := manager.task_index.get(name)):
        end(unknown=manager.all_tasks)
    written = utils.load_yaml_config(entry["yaml_path"], mode="simple") if entry["type"] != "tag" else entry
    if entry["type"] == "task":
        headline(written, request["metric"])  # before its code runs, or its data is fetched
    elif entry["type"] != "python_task" and not written.get("aggregate_metric_list"):
        members = [
            str(each.get("group") or each["task"]) if isinstance(each, dict) else each for each in written["task"]
        ]
        raise Refusal(f"it is a group for which lmms-eval gives no one score. Import its tasks: {', '.join(members)}")
    random.seed(0)  # lmms-eval's defaults, by which some tasks shuffle their options
    np.random.seed(1234)
    loaded = get_task_dict([name], manager, "chat")
    for _, task in leaves(loaded):
        task.set_fewshot_seed(seed=1234)
    return loaded


def row_digest(doc: Record) -> str:
    text = json.dumps(doc, sort_keys=True, default=lambda value: type(value).__name__)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


# Rows.


def describe(loaded: Record, request: Record) -> Record:
    tasks = dict(leaves(loaded))
    configs = [vars(task.config) for task in tasks.values()]
    group: Any = next(iter(loaded))
    pooling = {} if group in tasks else group.config["aggregate_metric_list"][0]
    wanted = request["metric"] or pooling.get("metric")
    metric, *_ = [headline(config, wanted) for config in configs]
    first_filter = next(iter(tasks.values()))._filters[0].name
    variants = {
        name
        for config in configs
        for key in _VARIANTS
        for name, value in (config.get(key) or {}).items()
        if isinstance(value, dict) and name not in ("default", "dataset")
    }
    if request["variant"] and request["variant"] not in variants:
        raise Refusal(f"it has no variant '{request['variant']}'. It has: {', '.join(sorted(variants)) or 'none'}")
    return {
        "version": metadata.version("lmms_eval"),
        "size": sum(len(task.eval_docs) for task in tasks.values()),
        "is_group": bool(pooling),
        "is_mean_of_tasks": bool(pooling) and not pooling["weight_by_size"],
        "metric": metric if "," in metric else score_name(metric, first_filter),
        "metrics": metrics_of(configs[0]),
        "variants": sorted(variants),
        "generation": [config["generation_kwargs"] for config in configs],
    }


def files_in(value: Any) -> Iterator[bytes]:
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from files_in(inner)


def image_file(image: Any, originals: list[bytes]) -> bytes:
    """The dataset's own file if the task left its pixels alone, since a PNG is several times as large."""
    from PIL import Image

    image = image.convert("RGB")
    for data in originals:
        try:
            original = Image.open(io.BytesIO(data))
        except OSError:  # another kind of file
            continue
        is_plain = original.mode == "RGB" and original.getexif().get(_ORIENTATION, 1) == 1
        if is_plain and original.size == image.size and original.tobytes() == image.tobytes():
            return data
    image.info.clear()
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def part_of(content: Record, originals: list[bytes]) -> Record:
    kind, source = content["type"], content.get("url")
    if kind == "text":
        return {"type": kind, "text": content["text"]}
    if kind not in ("image", "video"):
        raise Refusal(f"it gives the model {kind}")
    if isinstance(source, dict) or content.get("start_time") is not None or content.get("end_time") is not None:
        raise Refusal("it shows a stretch of a video, and seerdb shows a whole one")
    if not isinstance(source, str | os.PathLike):
        return {"type": kind, "data": base64.b64encode(image_file(source, originals)).decode()}
    if re.match(r"\w+://|data:", os.fspath(source)):
        raise Refusal(f"it gives its {kind} as an address, and seerdb needs the file")
    return {"type": kind, "path": os.path.abspath(source)}


def rows(loaded: Record, request: Record) -> Record:
    about, tried, count = describe(loaded, request), [], 0
    say(about=about)
    for name, task in leaves(loaded):
        docs, plain = task.eval_docs, task.eval_docs_no_media
        stored = docs.with_format("arrow")
        for place in range(min(len(docs), (request["limit"] or about["size"]) - count)):
            doc, originals = docs[place], list(files_in(stored[place].to_pylist()))
            messages = []
            for message in task.doc_to_messages(doc):
                parts = [part_of(content, originals) for content in message["content"]]
                messages.append({"role": message["role"], "parts": parts})
            target, fields = task.doc_to_target(docs[place]), plain[place]
            if isinstance(target, int) and task.config.doc_to_choice is not None:
                target = task.doc_to_choice(doc)[target]
            row = {"task": name, "doc_id": place, "digest": row_digest(fields)}
            simple = {key: value for key, value in fields.items() if isinstance(value, str | int | float)}
            say(row=row | {"messages": messages, "target": target, "fields": simple})
            if (count := count + 1) <= _ROWS_TRIED:
                tried.append(row | {"reply": str(target[0] if isinstance(target, list) and target else target)})
    return {"best": try_scoring(loaded, tried, about["metric"])}


def try_scoring(loaded: Record, right: list[Record], metric: str) -> float | None:
    """The score of the gold answers, which tells its scale. A task may turn to a judge only for a vague reply."""
    faults, best = [], None
    for replies in ([row | {"reply": "That is hard to tell."} for row in right], right):
        try:
            best = graded(loaded, replies, metric)["scores"].get(metric)
        except Exception as error:  # the task's own code
            faults.append(error)
    if len(faults) == 2:
        raise faults[0]
    return best


# Scores.


def score_name(metric: str, filter_name: str) -> str:
    return metric if filter_name == "none" else f"{metric},{filter_name}"


def refuse_network(event: str, arguments: tuple[Any, ...]) -> None:
    """It ends the process, since a task would catch an error, and score the reply as wrong or at random."""
    address = arguments[1] if event == "socket.connect" else arguments if event == "socket.getaddrinfo" else None
    if isinstance(address, tuple):
        end(refusal=f"its scoring calls {address[0]}, as for a judge. Nothing was sent")


def task_values(task: Any, replies: list[Record]) -> tuple[list[Record], dict[str, list[Any]]]:
    """For each reply its value by each score's name, and by filter the replies as the task saw them."""
    from lmms_eval.api.reasoning import parse_reasoning_tags_config, strip_reasoning_tags

    docs, places = task.eval_docs_no_media, [row["doc_id"] for row in replies]
    for row in replies:
        if row["doc_id"] >= len(docs) or row_digest(docs[row["doc_id"]]) != row["digest"]:
            raise Refusal(f"its row {row['doc_id']} has changed since the import. Import it under another --name")
    tags = parse_reasoning_tags_config(_REASONING_TAGS, task.config.reasoning_tags)
    instances = [types.SimpleNamespace(resps=[row["reply"]], filtered_resps={}) for row in replies]
    values: list[Record] = [{} for _ in replies]
    seen = collections.defaultdict(list)
    for ensemble in task._filters:
        ensemble.apply(instances, task.eval_docs.select(places))
        for own, instance, place in zip(values, instances, places, strict=True):
            said = instance.filtered_resps[ensemble.name]
            if tags and isinstance(said, list):
                said = [strip_reasoning_tags(each, tags) if isinstance(each, str) else each for each in said]
            elif tags and isinstance(said, str):
                said = strip_reasoning_tags(said, tags)
            seen[ensemble.name].append(said)
            for metric, value in task.process_results(docs[place], [said]).items():
                own[score_name(metric, ensemble.name)] = value
    return values, seen


def aggregated(loaded: Record, values: list[tuple[str, Record]]) -> tuple[Record, Record]:
    """By name, the scores, and why others have none: many cannot be taken of a part of their task."""
    from lmms_eval.evaluator_utils import consolidate_group_results

    results: dict[str, Record] = collections.defaultdict(dict)
    faults = {}
    for name, task in leaves(loaded):
        own = [value for of, value in values if of == name]
        results[name]["samples"] = len(own)
        for key in dict.fromkeys(key for value in own for key in value):
            metric, _, filter_name = key.partition(",")
            if metric not in metrics_of(vars(task.config)):
                continue
            function = task.aggregation()[metric]
            with tempfile.TemporaryDirectory() as folder:  # for the files that some write
                arguments = types.SimpleNamespace(output_path=folder, model="seerdb", model_args="", tasks=name)
                extra = {"args": arguments} if "args" in inspect.signature(function).parameters else {}
                try:
                    score = function([value[key] for value in own if key in value], **extra)
                except Exception as error:  # the task's own code
                    faults[key] = described(error)
                    continue
            if isinstance(score, numbers.Real) and score == score:
                suffix = filter_name or "none"
                results[name] |= {f"{metric},{suffix}": float(score), f"{metric}_stderr,{suffix}": "N/A"}
    consolidate_group_results(results, collections.defaultdict(dict), loaded)
    top = next(iter(loaded))
    found = results[getattr(top, "group_name", top)]
    scores = {score_name(*key.rsplit(",", 1)): found[key] for key in found if "," in key and "_stderr," not in key}
    return {name: score for name, score in scores.items() if name not in faults}, faults


def graded(loaded: Record, replies: list[Record], metric: str) -> Record:
    sys.addaudithook(refuse_network)
    replies = sorted(replies, key=lambda row: row["doc_id"])
    values, verdicts = [], []
    for name, task in leaves(loaded):
        if own := [row for row in replies if row["task"] == name]:
            found, seen = task_values(task, own)
            values += [(name, value) for value in found]
            for row, value, said in zip(own, found, seen[metric.partition(",")[2] or "none"], strict=True):
                verdicts.append(
                    {"task": name, "position": row.get("position"), "said": said, "value": value.get(metric)}
                )
    scores, faults = aggregated(loaded, values)
    # A score that is the mean of the values here too is their mean by its rule, and not by chance.
    drawn = random.Random(0).choices(range(len(values)), k=len(values) + 1)
    redrawn = aggregated(loaded, [values[place] for place in drawn])[0].get(metric)
    return {"scores": scores, "fault": faults.get(metric), "verdicts": verdicts, "drawn": drawn, "redrawn": redrawn}


# Speaking with seerdb.

_CHANNEL = 0  # the descriptor that was standard output


def say(**record: Any) -> None:
    text = json.dumps(record, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    with open(_CHANNEL, "w", closefd=False) as channel:
        print(text, file=channel)


def end(**record: Any) -> NoReturn:
    say(**record)
    os._exit(0)


def described(error: BaseException) -> str:
    if attempt := getattr(error, "last_attempt", None):  # lmms-eval retries, and hides the cause
        error = attempt.exception()
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


def main() -> None:
    global _CHANNEL
    request, _CHANNEL = json.load(sys.stdin), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # tasks print
    here = os.path.dirname(os.path.realpath(__file__))  # whose files must shadow none of a task's modules
    sys.path[:] = [folder for folder in sys.path if folder != here]
    try:
        loaded = load(request)
        end(
            done=graded(loaded, request["replies"], request["metric"])
            if "replies" in request
            else rows(loaded, request)
        )
    except Refusal as refusal:
        end(refusal=str(refusal))
    except (Exception, SystemExit) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "lmms_eval"
        end(refusal=None if is_absent else f"it failed in lmms-eval with {described(error)}")


if __name__ == "__main__":
    main()
