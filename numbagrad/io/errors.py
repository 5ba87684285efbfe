"""One error for a bad file, whichever library trips over it."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager


def _is_from_system(error: Exception) -> bool:
    """Decoders raise OSErrors too, without a number; and EINVAL comes of seeking to an offset that a file claims."""
    if isinstance(error, OSError):
        return isinstance(error, FileNotFoundError | PermissionError) or error.errno not in (None, errno.EINVAL)
    return isinstance(error, MemoryError | ImportError)


@contextmanager
def as_value_error(context: str) -> Iterator[None]:
    """Whatever the block raises becomes `ValueError(f"{context}: {cause}")`, so keep users' code out of it.

    What is not the fault of the contents stays as it is: a missing file, a denied permission, a failing disk,
    a package that is not installed. Lack of memory is always a MemoryError.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOMEM:
            raise MemoryError(error.strerror) from None
        if _is_from_system(error):
            raise
        is_telling = str(error) and not isinstance(error, LookupError)  # a KeyError's message is just the key
        raise ValueError(f"{context}: {error if is_telling else repr(error)}") from error
