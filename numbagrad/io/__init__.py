"""Files of arrays."""

from numbagrad.io.files import load, save, savez
from numbagrad.io.text import genfromtxt, loadtxt, savetxt

__all__ = ["genfromtxt", "load", "loadtxt", "save", "savetxt", "savez"]
