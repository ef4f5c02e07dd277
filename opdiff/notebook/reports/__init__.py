"""From a notebook and its parameters to a self-contained report, and an index of reports."""

from opdiff.notebook.reports.render import render_notebook
from opdiff.notebook.reports.report import Report

__all__ = ["Report", "render_notebook"]
