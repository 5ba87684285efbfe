"""The CPU target: tiling, the matrix product, the thread pool and the native runtime."""
