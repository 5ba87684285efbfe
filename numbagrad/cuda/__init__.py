"""The CUDA target. Kernels compile and assemble for it; nothing here runs them yet."""

__all__ = ["is_available"]


def is_available() -> bool:
    """Whether arrays can live on a GPU. They cannot in this version, whatever the machine has."""
    return False
