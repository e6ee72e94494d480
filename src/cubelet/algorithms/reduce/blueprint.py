"""How a reduction is shared out: what is compiled in, and what is passed at launch."""

from __future__ import annotations

from dataclasses import dataclass

from cubelet.runtime import ComputeClient
from cubelet.runtime.trace import Integer, greatest

ROUTINES = ("unit", "plane", "cube", "split")
OUTPUTS_ACROSS_A_CUBE = 32


@dataclass(frozen=True)
class ReduceBlueprint:
    """All that is compiled into a reduction's kernel. Pass one as `strategy=` to force it.

    Parameters
    ----------
    routine : {"unit", "plane", "cube", "split"}
        Who owns an output. With `"split"`, several cubes share it.
    perpendicular : bool
        Vectors, and a cube's neighbouring units, lie across the reduced axis and not along it.
    cube_dim : int
        The units in a cube: a power of two up to 1,024.
    unroll : int
        The loads that a unit makes in one step: a power of two up to 16.
    vector_size : int
        The elements in one load: a power of two up to 16. Their axis must have a stride of 1.
    tile : int
        If not 0, a cube takes up to this many outputs, keeps their accumulators in shared memory,
        and reads one row after another. It is a multiple of `cube_dim`, for the unit routine.
    lanes : int
        If not 0, a team of this many of a plane's units owns an output. It is a power of two, for
        the plane routine.

    Raises
    ------
    ValueError
        If a value is out of range, or does not go with the routine.

    Examples
    --------
    >>> from cubelet.reductions import ReduceBlueprint
    >>> blueprint = ReduceBlueprint("unit", cube_dim=32, unroll=1)
    >>> cb.sum(np.ones((2, 3), np.float32), axis=1, strategy=blueprint)
    array([3., 3.], dtype=float32)
    """

    routine: str
    perpendicular: bool = False
    cube_dim: int = 256
    unroll: int = 4
    vector_size: int = 1
    tile: int = 0
    lanes: int = 0

    def __post_init__(self) -> None:
        if self.routine not in ROUTINES:
            raise ValueError(f"a routine is one of {ROUTINES}, not {self.routine!r}")
        for name, largest in (("cube_dim", 1024), ("unroll", 16), ("vector_size", 16)):
            value = getattr(self, name)
            if type(value) is not int or not 1 <= value <= largest or value & (value - 1):
                raise ValueError(f"{name} must be a power of two up to {largest}, not {value!r}")
        if type(self.tile) is not int or self.tile < 0 or self.tile % self.cube_dim:
            raise ValueError(f"tile must be a multiple of cube_dim, not {self.tile!r}")
        if self.tile and (self.owner != "unit" or self.vector_size > 1):
            raise ValueError("a tile needs the unit routine and a vector_size of 1")
        if type(self.lanes) is not int or self.lanes < 0 or self.lanes & (self.lanes - 1):
            raise ValueError(f"lanes must be 0 or a power of two, not {self.lanes!r}")
        if self.lanes and self.owner != "plane":
            raise ValueError("a team of lanes needs the plane routine")

    @property
    def owner(self) -> str:
        """Whether a `"unit"`, a `"plane"` or a `"cube"` makes one output's or one part's result."""
        if self.routine == "split":
            return "unit" if self.perpendicular else "cube"
        return self.routine

    @property
    def outputs_per_cube(self) -> int:
        """How many outputs one cube takes in the cube routine."""
        return min(OUTPUTS_ACROSS_A_CUBE, self.cube_dim) if self.perpendicular else 1

    def team(self, plane_dim: int) -> int:
        """How many units share one accumulator's elements."""
        lanes = min(self.lanes or plane_dim, plane_dim)
        sizes = {"unit": 1, "plane": lanes, "cube": self.cube_dim // self.outputs_per_cube}
        return sizes[self.owner]

    def check_device(self, client: ComputeClient) -> None:
        """Raise `ValueError` if the client's device cannot run this routine."""
        properties = client.properties
        if self.owner != "plane":
            return
        if not properties.has_plane_ops:
            raise ValueError(
                f"the plane routine needs plane operations, which {client.device} lacks"
            )
        if self.cube_dim < properties.plane_dim_max:
            raise ValueError(
                f"the plane routine needs whole planes, but cube_dim is {self.cube_dim} "
                f"and a plane of {client.device} may have {properties.plane_dim_max} units"
            )


@dataclass(frozen=True)
class ReduceSettings:
    """The sizes that a `ReduceKernel` is launched with. A new value compiles nothing.

    The last reduced axis is cut into *runs*, each of which is accumulated from the identity. A
    *part* is consecutive runs, and has an element of the output to itself.

    Parameters
    ----------
    run_length : int, optional
        The elements in a run. By default, the whole axis.
    runs_per_part : int, optional
        By default, one part has all the runs.
    strip : int, optional
        How many outputs, or vectors of them, one cube takes. By default each owner has one.

    Raises
    ------
    ValueError
        If a size is not a positive integer.

    Examples
    --------
    >>> from cubelet.reductions import ReduceSettings
    >>> ReduceSettings(run_length=64, runs_per_part=2).parts((1000,))
    8
    """

    run_length: int | None = None
    runs_per_part: int | None = None
    strip: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and (type(value) not in (int, Integer) or value < 1):
                raise ValueError(f"{name} must be a positive int or None, not {value!r}")

    def runs(self, reduced: tuple[int, ...]) -> int:
        """How many runs there are in reduced axes of these lengths."""
        runs = greatest(-(-reduced[-1] // self.run_length), 1) if self.run_length else 1
        for extent in reduced[:-1]:
            runs *= extent
        return runs

    def parts(self, reduced: tuple[int, ...]) -> int:
        """How many parts there are in reduced axes of these lengths."""
        return -(-self.runs(reduced) // self.runs_per_part) if self.runs_per_part else 1
