"""Compiles users' functions, and differentiates them. `driver` is the entry point, and all of this imports Numba.

`frontend` turns bytecode into Procedures, `lowering` those into the form of `ssa`, and `derivatives` transforms that,
by `rules` and `library`. `vectorizer` makes a kernel's body of a function of numbers, and `native` compiles any other.
"""
