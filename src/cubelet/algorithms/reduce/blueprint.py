"""How a reduction is shared out: what is compiled in, and what is passed at launch."""

from __future__ import annotations

from dataclasses import dataclass

from cubelet.runtime import ComputeClient
from cubelet.runtime.trace import Integer, greatest

ROUTINES = ("unit", "plane", "cube", "split")
OUTPUTS_ACROSS_A_CUBE = 32


@dataclass(frozen=True)
class ReduceBlueprint:
    """The shape of a reduction's kernel. Pass one as `strategy=` to force it."""

    routine: str
    """Who owns an output: a "unit", a "plane" or a "cube"; or several cubes, for "split"."""
    perpendicular: bool = False
    """Vectors, and a cube's neighbouring units, lie across the reduced axis and not along it."""
    cube_dim: int = 256
    unroll: int = 4
    """How many loads a unit makes in one step."""
    vector_size: int = 1
    tile: int = 0
    """If not 0, a cube takes up to this many outputs, keeps their accumulators in shared memory,
    and reads one row after another. For units only."""
    lanes: int = 0
    """If not 0, a team of this many of a plane's units owns an output. For planes only."""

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
        """Who makes one accumulator, be it a whole output's or a part's."""
        if self.routine == "split":
            return "unit" if self.perpendicular else "cube"
        return self.routine

    @property
    def outputs_per_cube(self) -> int:
        """Of the cube routine."""
        return min(OUTPUTS_ACROSS_A_CUBE, self.cube_dim) if self.perpendicular else 1

    def team(self, plane_dim: int) -> int:
        """How many units share one accumulator's elements."""
        lanes = min(self.lanes or plane_dim, plane_dim)
        sizes = {"unit": 1, "plane": lanes, "cube": self.cube_dim // self.outputs_per_cube}
        return sizes[self.owner]

    def check_device(self, client: ComputeClient) -> None:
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
    """

    run_length: int | None = None
    """`None` for the whole axis."""
    runs_per_part: int | None = None
    """`None` for all of them."""
    strip: int | None = None
    """How many outputs, or vectors of them, one cube takes. `None` gives each owner one."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and (type(value) not in (int, Integer) or value < 1):
                raise ValueError(f"{name} must be a positive int or None, not {value!r}")

    def runs(self, reduced: tuple[int, ...]) -> int:
        runs = greatest(-(-reduced[-1] // self.run_length), 1) if self.run_length else 1
        for extent in reduced[:-1]:
            runs *= extent
        return runs

    def parts(self, reduced: tuple[int, ...]) -> int:
        return -(-self.runs(reduced) // self.runs_per_part) if self.runs_per_part else 1
