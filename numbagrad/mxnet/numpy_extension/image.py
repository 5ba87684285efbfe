"""`mxnet.npx.image`: the operators of `nd.image`, for `np` arrays."""

from numbagrad.mxnet.dialects import NP
from numbagrad.mxnet.ndarray import image as _image

__all__ = list(_image.__all__)
globals().update({name: NP.namespace("npx.image").synonym(getattr(_image, name), name) for name in __all__})
