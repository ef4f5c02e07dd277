"""Run notebooks through papermill, each in a kernel of the current interpreter."""

import logging
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import NotebookExecutionManager
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

from opdiff.errors import NothingCompared, OpdiffError
from opdiff.notebook.reports.config import Config, read_notebook
from opdiff.notebook.reports.pages import Report, Stop, write_report
from opdiff.sides.forkservers import sharing, socket_folder

_ENVIRONMENT = {"OPDIFF_HEADLESS": "1", "MPLBACKEND": "module://matplotlib_inline.backend_inline"}

# Each report says what went wrong. This has no parent, since importing Paddle makes the root logger print.
_LOG = logging.Logger("papermill", logging.CRITICAL)
_OPTIONS = {"startup_timeout": 300, "iopub_timeout": 60, "store_widget_state": False, "log": _LOG}


def render_notebook(
    notebook: Path, parameters: dict[str, Any], out_dir: Path, name: str, cwd: Path | None = None
) -> Report:
    """Run a notebook in `cwd` or its own folder, and write `NAME.html`, `NAME.ipynb` and `NAME.md` into `out_dir`.

    A cell that fails raises nothing: the page ends there, and the report's `failure` says why.
    """
    config = Config(name, notebook, parameters, cwd=cwd)
    (report,) = render_all([config], out_dir, 1, lambda: None, indexed=False)
    return report


def render_all(
    configs: Sequence[Config], out_dir: Path, jobs: int, on_cell: Callable[[], object], indexed: bool = True
) -> Iterator[Report]:
    """Each report as it is finished. Threads suffice, since the work is done in the kernels."""
    for config in configs:
        if (copy := out_dir / f"{config.name}.ipynb").exists() and not Report.read(copy):
            raise OpdiffError(f"{copy} is not a report, and would be overwritten; choose another folder")
    out_dir.mkdir(parents=True, exist_ok=True)
    with sharing() as env, ThreadPoolExecutor(jobs) as threads:
        kernels = {NotebookKernel(on_cell, env): config for config in configs}
        futures = [threads.submit(kernel.render, x, out_dir, indexed) for kernel, x in kernels.items()]
        try:
            yield from (future.result() for future in as_completed(futures))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for kernel in kernels:
                kernel.kill()


class NotebookKernel(AsyncKernelManager):
    """One notebook's kernel. It needs no installed kernelspec, and opens no port."""

    def __init__(self, on_cell: Callable[[], object], env: Mapping[str, str]) -> None:
        super().__init__(kernel_name="python3", transport="ipc")
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=ERROR"]
        self._kernel_spec = KernelSpec(argv=argv, language="python", env={**_ENVIRONMENT, **env})
        self._on_cell, self._cell, self._killed = on_cell, 0, False

    def render(self, config: Config, out_dir: Path, indexed: bool) -> Report:
        """Run the notebook, and report it as far as it got."""
        notebook = load_notebook_node(read_notebook(config.notebook))
        if config.parameters:
            kernel = {"kernel_name": "python3", "language": "python"}
            notebook = parameterize_notebook(notebook, config.parameters, **kernel)
            notebook.metadata.papermill.parameters = {}  # the injected cell has them, and NaN isn't JSON
        try:
            self._execute(notebook, config)
            stop = _exception(notebook)
        except CellTimeoutError:
            reason = f"The cell took more than {config.timeout:g} s; `timeout` in the config allows more."
            stop = Stop(self._cell, reason)
        except DeadKernelError:
            stop = Stop(self._cell, "The kernel died.")
        except RuntimeError as error:
            stop = Stop(self._cell, f"The kernel did not start: {error}")
        if self._killed:
            raise CancelledError  # so that the last complete report stays
        return write_report(notebook, config, stop, out_dir, indexed)

    def kill(self) -> None:
        """From any thread. The kernel's sides notice, and end too."""
        self._killed = True
        if process := getattr(self.provisioner, "process", None):
            process.kill()

    def _start_cell(self, cell: NotebookNode, cell_index: int) -> None:
        if self._killed:
            raise DeadKernelError("interrupted")
        self._cell = cell_index
        self._on_cell()

    def _execute(self, notebook: NotebookNode, config: Config) -> None:
        manager = NotebookExecutionManager(notebook, progress_bar=False)
        client = PapermillNotebookClient(manager, self, timeout=math.ceil(config.timeout), **_OPTIONS)
        client.on_cell_start, client.shutdown_kernel = self._start_cell, "immediate"
        with socket_folder() as folder:
            self.connection_file, self.ip = str(folder / "kernel.json"), str(folder / "kernel")
            manager.notebook_start()
            client.execute(cleanup_kc=True, cwd=(config.cwd or config.notebook.parent).absolute())
            manager.notebook_complete()


def _exception(notebook: NotebookNode) -> Stop | None:
    """What a cell raised. papermill counts `sys.exit(0)` as success, although the other cells never ran."""
    for index, cell in enumerate(notebook.cells):
        if cell.metadata.papermill.get("exception"):
            if not (errors := [output for output in cell.outputs if output.output_type == "error"]):
                return Stop(index, "The cell failed.")
            name, message = errors[-1].ename, errors[-1].evalue
            return Stop(index, f"{name}: {message}", is_failure=name != NothingCompared.__name__)
    return None
