"""Spatial omics analysis as Python services over gRPC. Start with `littoral.connect()`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from littoral import errors
    from littoral.job import Job
    from littoral.lab import Lab, connect
    from littoral.readers import MarkerTable
    from littoral.result import Result

__version__ = "0.3.0"
__all__ = ["Job", "Lab", "MarkerTable", "Result", "connect", "errors"]
_HOMES = {"Job": "job", "Lab": "lab", "MarkerTable": "readers", "Result": "result", "connect": "lab"}


def __getattr__(name: str) -> object:
    """Loaded on first use, so that `littoral --help` imports nothing heavy."""
    if name == "errors":
        return import_module("littoral.errors")
    if name not in _HOMES:
        raise AttributeError(f"module 'littoral' has no attribute {name!r}")
    return getattr(import_module(f"littoral.{_HOMES[name]}"), name)
