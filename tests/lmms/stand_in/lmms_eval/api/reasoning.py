import json
import re


def parse_reasoning_tags_config(cli_value=None, task_value=None):
    return None if task_value == "none" else task_value or json.loads(cli_value)


def strip_reasoning_tags(text, tag_pairs):
    for start, end in tag_pairs:
        text = re.sub(f"{start}.*?{end}", "", text, flags=re.DOTALL)
    return text.strip()
