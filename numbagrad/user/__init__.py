"""The user's own functions as operators: `elementwise`, `differentiable`, `implicit` and `custom_op`."""

from numbagrad import fft, linalg, nn  # noqa: F401 (so that no user's operator takes the name of one of theirs)
from numbagrad.base.moved import add_old_names as _add_old_names
from numbagrad.user import custom, differentiable, elementwise, implicit

__all__ = ["custom", "differentiable", "elementwise", "implicit"]
_add_old_names(__name__)
