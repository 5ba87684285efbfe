"""Files of arrays."""

from numbagrad.io.files import load, save
from numbagrad.io.text import genfromtxt

__all__ = ["genfromtxt", "load", "save"]
