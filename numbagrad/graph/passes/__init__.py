"""Passes that simplify a graph, and then fuse the tasks that it lowers to."""
