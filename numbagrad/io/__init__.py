"""Files of arrays."""

from numbagrad.io.files import load, save

__all__ = ["load", "save"]
