"""Stand-ins for other tools' logs, laid out as their code writes them."""

import json
import sys

import pandas as pd

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile


def write_table(path, rows):
    """As VLMEvalKit's `dump`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".xlsx":
        pd.DataFrame(rows).to_excel(path, index=False)
    else:
        pd.DataFrame(rows).to_csv(path, sep="\t" if path.suffix == ".tsv" else ",", index=False, quoting=1)
    return path


def lmms_results(task, scores, n, **config):
    return {
        "results": {task: {"alias": task, **{f"{name},none": value for name, value in scores.items()}}},
        "configs": {task: {"output_type": "generate_until", "generation_kwargs": {"max_new_tokens": 16}}},
        "n-samples": {task: {"original": n, "effective": n}},
        "config": {"model": "llava", "model_args": "pretrained=org/small,device_map=auto"} | config,
    }


def write_lmms(folder, rows, scores, layout="0.7", task="places", **config):
    """Each row has a `prompt`, a `target`, a `reply`, and the task's `metrics`. Returns the samples file."""
    folder.mkdir(parents=True, exist_ok=True)
    results, records = lmms_results(task, scores, len(rows), **config), []
    for number, row in enumerate(rows):
        record = {"doc_id": row.get("id", number), "target": row["target"], "doc_hash": "same", **row["metrics"]}
        prompt, reply, doc = row["prompt"], row["reply"], {"doc": row.get("doc", {})}
        nested = {"resps": [[reply]], "filtered_resps": [reply]}
        records.append(
            record
            | {
                "0.1": doc | nested | {"arguments": [[prompt, number, task, "test"]]},
                "0.2": doc | nested | {"arguments": [prompt, {"max_new_tokens": 16}, number, task, "test"]},
                "0.2.4": doc | nested | {"arguments": {"gen_args_0": {"arg_0": prompt}}},
                "0.3": doc | nested | {"input": prompt},
                "0.7": {"input": prompt, "filtered_resps": reply, "token_counts": [{"output_tokens": len(reply)}]},
            }[layout]
        )
    if layout in ("0.1", "0.2"):
        names = "results.json", f"{task}.json"
        text = json.dumps({"args": results["config"], "logs": records, "model_configs": results["configs"][task]})
    else:
        names = "20250101_120000_results.json", f"20250101_120000_samples_{task}.jsonl"
        if layout == "0.2.4":
            names = "results_2024-09-01T12-00-00.5.json", f"samples_{task}_2024-09-01T12-00-00.5.jsonl"
        text = "".join(json.dumps(record) + "\n" for record in records)
    if layout == "0.1":
        results["model_configs"] = results.pop("config")
    (folder / names[0]).write_text(json.dumps(results))
    (folder / names[1]).write_text(text)
    return folder / names[1]


def inspect_sample(id, epoch, reply, scores, **more):
    said = {"role": "assistant", "content": [{"type": "reasoning", "reasoning": "hm"}, {"type": "text", "text": reply}]}
    return {
        "id": id,
        "epoch": epoch,
        "input": f"Where is thing {id}?",
        "choices": ["left", "right"],
        "target": "A",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "attachment://a1"}, said],
        "attachments": {"a1": f"Choose. Where is thing {id}?\nA) left\nB) right"},
        "output": {"choices": [{"message": said, "stop_reason": "stop" if reply else "max_tokens"}]},
        "scores": {name: {"value": value} for name, value in scores.items()},
    } | more


def write_inspect(path, samples, scores):
    """`scores` has the accuracy of each scorer."""
    results = [
        {"name": name, "scorer": name, "metrics": {"stderr": {"value": 0.1}, "accuracy": {"value": value}}}
        for name, value in scores.items()
    ]
    header = {"status": "success", "eval": {"task": "evals/places", "model": "openai/small", "dataset": {}}}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
        archive.writestr("header.json", json.dumps(header | {"results": {"scores": results}}))
    return path
