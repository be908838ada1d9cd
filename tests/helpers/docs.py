"""Runs the Python examples of a documentation page."""

import re
from pathlib import Path

import gpmonitor

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def read_page(page_name):
    return (DOCS_DIRECTORY / page_name).read_text("utf-8")


def extract_examples(page_name):
    return "\n".join(re.findall(r"```python\n(.*?)```", read_page(page_name), re.DOTALL))


def run_examples(page_name):
    """Return the examples' global variables, after checking that no monitor had an error."""
    namespace = {}
    exec(extract_examples(page_name), namespace)
    for value in namespace.values():
        if isinstance(value, gpmonitor.Monitor):
            value.close()
            assert [alert for alert in value.alerts if alert.rule == "monitor_error"] == []
    return namespace
