"""What a target may know about the displacements of a scatter."""

from dataclasses import dataclass

from numbagrad.ir.tasks import Buffer


@dataclass(eq=False)
class Displacements(Buffer):
    """A buffer of displacements that come from indexing an array, whose elements take `destination_bytes`.

    Two stores by them meet only if they have the same displacement, and the same place along the other axes.
    """

    destination_bytes: int
