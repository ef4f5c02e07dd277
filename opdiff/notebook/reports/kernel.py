"""Run a notebook through papermill, in a kernel of the current interpreter."""

import contextlib
import logging
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec
from jupyter_core.utils import run_sync
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from papermill.engines import NBClientEngine
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

from opdiff.errors import NothingCompared
from opdiff.notebook.reports.config import Config
from opdiff.sides.forkservers import socket_folder

_START_LIMIT = 300
_ENVIRONMENT = {"OPDIFF_HEADLESS": "1", "MPLBACKEND": "module://matplotlib_inline.backend_inline"}

logging.getLogger("papermill").addHandler(logging.NullHandler())  # each report says what went wrong


@dataclass(frozen=True)
class Stop:
    """Where and why a notebook ended early."""

    cell: int
    reason: str
    is_failure: bool = True
    """False if `opdiff.require` ended it."""


class NotebookKernel(AsyncKernelManager):
    """One notebook's kernel. It needs no installed kernelspec, and opens no port."""

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        super().__init__(kernel_name="python3", transport="ipc")
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=ERROR"]
        self._kernel_spec = KernelSpec(argv=argv, language="python", env={**_ENVIRONMENT, **(env or {})})
        self._killed = False

    def run(
        self, notebook: NotebookNode, config: Config, on_cell: Callable[[], object]
    ) -> tuple[NotebookNode, Stop | None]:
        """The notebook with its outputs, as far as it got."""
        notebook = load_notebook_node(notebook)
        if config.parameters:
            notebook = parameterize_notebook(
                notebook, config.parameters, kernel_name="python3", language="python"
            )
            notebook.metadata.papermill.parameters = {}  # the injected cell has them, and NaN isn't JSON
        started = [0]

        def on_cell_start(cell: NotebookNode, cell_index: int) -> None:
            if self._killed:
                raise DeadKernelError("interrupted")
            started.append(cell_index)
            on_cell()

        reason = self._execute(notebook, config, on_cell_start)
        if self._killed:
            raise CancelledError  # so that the last complete report stays
        return notebook, Stop(started[-1], reason) if reason else _exception(notebook)

    def kill(self) -> None:
        """From any thread. The kernel's sides notice, and end too."""
        self._killed = True
        if self.has_kernel and (pid := getattr(self.provisioner, "pid", None)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def client(self, **options: Any) -> Any:
        self._client = super().client(**options)
        return self._client

    def _execute(self, notebook: NotebookNode, config: Config, hook: Callable[..., None]) -> str | None:
        try:
            with self._sockets():
                NBClientEngine.execute_notebook(
                    notebook,
                    "python3",
                    km=self,
                    progress_bar=False,
                    start_timeout=_START_LIMIT,
                    execution_timeout=math.ceil(config.timeout),
                    iopub_timeout=60,
                    resources={"metadata": {"path": str((config.cwd or config.notebook.parent).absolute())}},
                    on_cell_start=hook,
                    store_widget_state=False,
                )
        except CellTimeoutError:
            return f"The cell took more than {config.timeout:g} s; `timeout` in the config allows more."
        except DeadKernelError:
            return "The kernel died."
        except RuntimeError as error:
            return f"The kernel did not start: {error}"
        return None

    @contextlib.contextmanager
    def _sockets(self) -> Iterator[None]:
        with socket_folder() as folder:
            self.connection_file, self.ip = str(folder / "kernel.json"), str(folder / "kernel")
            try:
                yield
            finally:
                if client := getattr(self, "_client", None):
                    client.stop_channels()
                if self.has_kernel:
                    run_sync(self.shutdown_kernel)(now=True)


def _exception(notebook: NotebookNode) -> Stop | None:
    """What a cell raised. papermill counts `sys.exit(0)` as success, although the other cells never ran."""
    for index, cell in enumerate(notebook.cells):
        if cell.metadata.papermill.get("exception"):
            errors = [output for output in cell.outputs if output.output_type == "error"]
            if not errors:
                return Stop(index, "The cell failed.")
            name, message = errors[-1].ename, errors[-1].evalue
            return Stop(index, f"{name}: {message}", is_failure=name != NothingCompared.__name__)
    return None
