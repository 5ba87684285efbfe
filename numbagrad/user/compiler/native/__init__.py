"""From structured SSA to machine code, through LLVM and Numba's own implementations of what is left to it."""
