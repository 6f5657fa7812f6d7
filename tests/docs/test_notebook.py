"""seerdb in a real kernel, where DuckDB behaves otherwise than in a script."""

import nbformat
from nbclient import NotebookClient

CELL = """
import seerdb

db = seerdb.connect()
db.import_dataset([{"question": "Is it day?", "answer": "yes"}], name="mine")
print(len(db.sql("FROM samples")))
"""


def test_a_kernel_without_ipywidgets_opens_the_database(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert notebook.cells[0].outputs[-1].text == "1\n"
