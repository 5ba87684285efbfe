"""What the user has chosen for all GPUs. It is read at each launch, so no plan depends on it."""

allows_tf32 = False
