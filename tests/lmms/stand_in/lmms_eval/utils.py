import runpy
from pathlib import Path

import yaml


def load_yaml_config(yaml_path, mode="full"):
    """In the mode `simple`, no function is imported."""
    folder = Path(yaml_path).parent

    def function(_, node):
        module, name = node.value.split(".")
        return runpy.run_path(str(folder / f"{module}.py"))[name] if mode == "full" else node

    yaml.add_constructor("!function", function)
    config = yaml.full_load(Path(yaml_path).read_text())
    return (load_yaml_config(folder / config.pop("include"), mode) if "include" in config else {}) | config
