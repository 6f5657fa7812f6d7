import copy
import json
import re
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

from lmms_eval.utils import load_yaml_config

UNSET = "doc_to_messages doc_to_choice reasoning_tags filter_list lmms_eval_specific_kwargs".split()


class Docs(list):
    """As a Hugging Face dataset, it gives a new dict each time."""

    def __getitem__(self, place):
        return copy.deepcopy(super().__getitem__(place))

    def select(self, places):
        return Docs(self[place] for place in places)

    def with_format(self, _):
        return [SimpleNamespace(to_pylist=lambda doc=doc: [doc]) for doc in self]


class Filters:
    """The filters `regex` and `take_first`."""

    def __init__(self, name, filter):
        self.name, self.patterns = name, [each["regex_pattern"] for each in filter if each["function"] == "regex"]

    def apply(self, instances, docs):
        for instance in instances:
            said = instance.resps[0]
            for pattern in self.patterns:
                said = next(iter(re.findall(pattern, said)), "[invalid]")
            instance.filtered_resps[self.name] = said


class Task:
    def __init__(self, path, model_name):
        self.config = config = SimpleNamespace(**dict.fromkeys(UNSET) | load_yaml_config(path))
        config.generation_kwargs.setdefault("until", ["\n\n"])
        variants = config.lmms_eval_specific_kwargs
        self._kwargs = variants.get(model_name) or variants
        if model_name not in variants:
            variants.update(variants["default"])
        lines = (path.parent / config.dataset_kwargs["data_files"]["test"]).read_text().splitlines()
        self.eval_docs = self.eval_docs_no_media = Docs(map(json.loads, lines))
        self._filters = [Filters(**each) for each in config.filter_list or [{"name": "none", "filter": []}]]

    def set_fewshot_seed(self, seed):
        pass

    def doc_to_messages(self, doc):
        if self.config.doc_to_messages:
            return self.config.doc_to_messages(doc, self._kwargs)
        images = [{"type": "image", "url": image} for image in self.config.doc_to_visual(doc)]
        text = {"type": "text", "text": self.config.doc_to_text(doc, self._kwargs)}
        return [{"role": "user", "content": [*images, text]}]

    def doc_to_target(self, doc):
        return doc[self.config.doc_to_target]

    def process_results(self, doc, results):
        return self.config.process_results(doc, [said.strip() for said in results])

    def aggregation(self):
        listed = self.config.metric_list
        return {each["metric"]: fmean if each["aggregation"] == "mean" else each["aggregation"] for each in listed}


class Group:
    def __init__(self, config):
        self.group_name, self.config = config["group"], config


class TaskManager:
    def __init__(self, include_path=None, include_defaults=True, model_name=None):
        self.model_name, self.task_index = model_name, {}
        for path in Path(include_path).rglob("*.yaml") if include_path else ():
            config = load_yaml_config(path, "simple")
            kind = "group" if isinstance(config["task"], list) else "task"
            self.task_index[config[kind]] = {"type": kind, "yaml_path": path}
        self.all_tasks = sorted(self.task_index)
        self.all_subtasks = [name for name in self.all_tasks if self.task_index[name]["type"] == "task"]


def get_task_dict(names, manager, task_type):
    loaded = {}
    for name in reversed(names):
        path = manager.task_index[name]["yaml_path"]
        if name in manager.all_subtasks:
            loaded[name] = Task(path, manager.model_name)
        else:
            group = Group(load_yaml_config(path))
            loaded[group] = get_task_dict(group.config["task"], manager, task_type)
    return loaded
