"""Export of blocks and functions as ONNX models."""
