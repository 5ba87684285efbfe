"""`jit`: trace a function to a graph, simplify it, fuse it, and run it as a schedule."""
