"""`mxnet.gluon.model_zoo`."""

from numbagrad.mxnet.gluon.model_zoo import model_store, vision

__all__ = ["model_store", "vision"]
