"""When a call of NumPy's or SciPy's function runs as our function of that name.

Code that calls NumPy expects NumPy's numbers. Ours are those for floats, but for integers they have the default float's
precision and not float64's. So ours runs only where NumPy's cannot, or where it gives the same.
"""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.autograd.tape import is_recording
from numbagrad.base.layout import is_gpu
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import is_tracing

# Programs count on these to give Arrays for any operands. The set must not change.
ALWAYS_OURS = frozenset(
    """absolute add all any arccos arccosh arcsin arcsinh arctan arctan2 arctanh argmax argmin argsort astype bincount
    bitwise_and bitwise_or bitwise_xor broadcast_arrays broadcast_to can_cast ceil cholesky clip concatenate
    conjugate copy copysign cos cosh count_nonzero cross cumprod cumsum cumulative_prod cumulative_sum det diag
    diagonal diff divide dot eig eigh eigvals eigvalsh einsum empty_like equal erf erfc erfinv exp expand_dims
    expit expm1 fft fftn fftshift flip floor floor_divide full_like gammaln greater greater_equal hfft hypot
    ifft ifftn ifftshift ihfft imag inner interp inv invert irfft irfftn isfinite isin isinf isnan left_shift
    less less_equal linspace log log10 log1p log2 log_expit logaddexp logical_and logical_not logical_or
    logical_xor matmul matrix_norm matrix_power matrix_rank matrix_transpose max maximum mean median meshgrid
    min minimum moveaxis multiply nanargmax nanargmin nanmax nanmean nanmedian nanmin nanprod nanquantile nanstd
    nansum nanvar negative nextafter nonzero norm not_equal ones_like outer pad pinv positive power prod psi qr
    quantile ravel real reciprocal remainder repeat reshape result_type rfft rfftn right_shift rint roll round
    searchsorted sign signbit sin sinh slogdet solve sort split sqrt square squeeze stack std subtract sum svd
    svdvals swapaxes take take_along_axis tan tanh tensordot tile trace transpose tril triu trunc unique
    unique_all unique_counts unique_inverse unique_values unstack var vecdot vector_norm where zeros_like""".split()
)
# For floats too, these differ from NumPy's in dtype, in shape or in what they accept.
_UNLIKE_NUMPYS = frozenset(
    """apply_along_axis array_equal array_equiv corrcoef cov histogram2d histogramdd nanpercentile percentile poly
    polyfit polymul roots vander""".split()
)


def runs_as_ours(name: str, arrays: Sequence[Array]) -> bool:
    """For a call with these of our arrays among its arguments, unless it is one that is `ALWAYS_OURS`."""
    if is_tracing() or any(is_gpu(x.device) or (is_recording() and x._node is not None) for x in arrays):
        return True
    return name not in _UNLIKE_NUMPYS and all(x._layout.dtype.is_inexact for x in arrays)
