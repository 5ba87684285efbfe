"""Export of blocks and functions as ONNX models, which other runtimes run. It needs the `onnx` package."""

from numbagrad.onnx.exporting import export
from numbagrad.onnx.programs import ExportError

__all__ = ["ExportError", "export"]
