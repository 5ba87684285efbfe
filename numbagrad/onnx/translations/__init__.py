"""What each operator is in ONNX: one table, filled by a file for each family."""

from numbagrad.onnx.translations import (
    control,
    detection,
    elementwise,
    indexing,
    networks,
    reductions,
    shaping,
    windows,
)

__all__ = ["control", "detection", "elementwise", "indexing", "networks", "reductions", "shaping", "windows"]
