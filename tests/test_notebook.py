from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[1] / "examples/tour.ipynb"


def test_the_notebook_is_shipped_clean_and_runs(tmp_path, monkeypatch):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    monkeypatch.delenv("ARCHSWEEP_PROGRESS", raising=False)
    slow = (
        "import time\nfrom explorer import progress\nprogress.QUIET_S = 0\nwith progress.working('slow'): time.sleep(1)"
    )
    notebook.cells.append(nbformat.v4.new_code_cell(slow))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    shown = [output.get("data", {}) for cell in cells for output in cell.outputs]
    pages = "".join(each.get("text/html", "") for each in shown)
    assert all(text in pages for text in ("One step in each knob", "90% interval", "on the front", "batch: 8 -&gt; 48"))
    assert sum("image/png" in each for each in shown) == 2 and (tmp_path / "results/step.json").exists()
    assert any(" s] slow\r" in output.text for output in notebook.cells[-1].outputs)  # in the cell that waits
