"""Compiles users' functions, and differentiates them in forward mode.

`frontend` turns bytecode into Procedures, and `forward_mode` differentiates those. `vectorizer` compiles scalar ones
into a kernel's body, and `numba_backend` all others. `driver` is the entry point. Importing any of this imports Numba.
"""
