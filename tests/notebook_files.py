"""Small projects for the tests of reports."""

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook


def write_report(root, name, *cells, parameters=None, config=""):
    """A notebook and its config. A cell that starts with # is Markdown."""
    made = [new_markdown_cell(cell) if cell.startswith("#") else new_code_cell(cell) for cell in cells]
    if parameters:
        made.insert(0, new_code_cell(parameters, metadata={"tags": ["parameters"]}))
    for folder in ("notebooks", "configs"):
        (root / folder).mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=made), root / f"notebooks/{name}.ipynb")
    (root / f"configs/{name}.yaml").write_text(f"notebook: notebooks/{name}.ipynb\n{config}")
    return root / f"configs/{name}.yaml"
