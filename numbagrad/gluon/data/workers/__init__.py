"""What makes a DataLoader's batches ahead of time: threads, or processes and the way back from them."""

GRACE_SECONDS = 2  # that workers get to end by themselves


def too_slow(timeout: float | None) -> TimeoutError:
    return TimeoutError(f"a DataLoader worker took over {timeout} s for one batch; raise `timeout`")
