"""Write docs/tutorial.ipynb from docs/tutorial.md, which is its source."""

import json
import re
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"
NOTEBOOK = PAGE.with_suffix(".ipynb")


def notebook() -> dict[str, Any]:
    """The page's Python blocks become cells. Its quoted outputs are left for the cells to give."""
    page = re.sub(r"```text\n.*?```\n\n", "", PAGE.read_text(encoding="utf-8"), flags=re.DOTALL)
    cells = []
    for number, part in enumerate(re.split(r"```python\n(.*?)```", page, flags=re.DOTALL)):
        cell: dict[str, Any] = {
            "id": f"cell-{number}",
            "metadata": {},
            "source": part.strip().splitlines(keepends=True),
        }
        if number % 2:
            cells.append({"cell_type": "code", **cell, "execution_count": None, "outputs": []})
        else:
            cells.append({"cell_type": "markdown", **cell})
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    return {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}


if __name__ == "__main__":
    NOTEBOOK.write_text(json.dumps(notebook(), indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
