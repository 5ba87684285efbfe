"""The words of a tape, which is all the state of one run of a user's function. Compiled code and `native` share it."""

CHUNKS = 32  # of a `prange`, each with a tape of its own

# The stack is a chain of blocks. These are of the present one, and BELOW counts the bytes of the others and of keeps.
TOP, START, END, BLOCK, BELOW = range(5)
# In bytes. Past LIMIT, if that is not 0, the sweep gives up for one with checkpoints. Past CEILING it is out of memory.
BUDGET, LIMIT, CEILING, IS_OVER_LIMIT = range(5, 9)
WORK, NEXT_POLL, THREAD, IS_STOPPED, STACK_END = range(9, 14)
ROOT, CHILDREN, SHADOWS = range(14, 17)
# Three lists of pairs of words, each its address, length and capacity.
KEPT, PINNED, CELLS = 17, 20, 23
# A chain for each power of two: of shadows that hold zeros, and of those that an earlier run has left.
FREE_SHADOWS, STALE_SHADOWS, WORDS = 26, 90, 154

# What all tapes share.
SPARE, DESTROY, POOL, USABLE_BYTES, STACK_BYTES = range(5)
