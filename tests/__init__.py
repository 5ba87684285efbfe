"""A folder for each package of the library, `release/` for the whole of it, and `tools/` for helpers and scripts.

These folders are packages, and only `tools/` is on `sys.path`, so that `cuda`, `io` and `mxnet` shadow nothing.
"""
