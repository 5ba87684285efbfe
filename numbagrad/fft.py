"""Discrete Fourier transforms, which run on the host. Half precision gives single precision.

`norm` says which direction divides by the number of points: "backward", "forward", or "ortho" for both by its root.
A length `n`, or lengths `s`, cut the input short or pad it with zeros.
"""

from numbagrad.ops.fourier import (
    fft,
    fftfreq,
    fftn,
    fftshift,
    hfft,
    ifft,
    ifftn,
    ifftshift,
    ihfft,
    irfft,
    irfftn,
    rfft,
    rfftfreq,
    rfftn,
)

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]
