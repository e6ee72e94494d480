"""Every environment variable that Cubelet reads."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

_DEVICE_VARIABLE = "CUBELET_DEVICE"


def default_device() -> str:
    """`CUBELET_DEVICE`: the device of arrays and launches that name none."""
    return os.environ.get(_DEVICE_VARIABLE) or "cpu"


def default_device_entries() -> list[tuple[dict[Any, Any], Any]] | None:
    """The plain dicts and the keys under which native code can watch `CUBELET_DEVICE`.

    `os.environ` itself is written in Python, and takes longer to read than a repeated launch.
    This gives `None` while a program has put another kind of mapping in its place.
    """
    if type(os.environ) is not os._Environ:
        return None
    variable = (vars(os.environ)["_data"], os.environ.encodekey(_DEVICE_VARIABLE))
    return [(vars(os), "environ"), variable]


def cache_directory() -> Path:
    """`CUBELET_CACHE_DIR`: where compiled kernels and tuning results are kept between processes."""
    chosen = os.environ.get("CUBELET_CACHE_DIR")
    if chosen:
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("cubelet", appauthor=False)


def num_threads() -> int | None:
    """`CUBELET_NUM_THREADS`, else `OMP_NUM_THREADS`: how many threads a `cpu` launch may use.

    Dask, joblib and torchrun set the second for their workers. A bad value of it is ignored.
    """
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    shared = int(outermost) if outermost.isdecimal() else 0
    return _positive_integer("CUBELET_NUM_THREADS") or shared or None


_chosen_threads: int | None = None


def set_num_threads(count: int | None) -> None:
    """Limit later `cpu` launches, from any thread of this process, to `count` threads.

    Parameters
    ----------
    count : int or None
        `None` restores the default: `CUBELET_NUM_THREADS`, else `OMP_NUM_THREADS`, else every core
        that the process may use.

    Raises
    ------
    ValueError
        If `count` is less than 1.

    Examples
    --------
    >>> cb.set_num_threads(1)
    >>> cb.sum(np.arange(5)).item()
    10
    >>> cb.set_num_threads(None)
    """
    global _chosen_threads
    if count is not None and operator.index(count) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    _chosen_threads = None if count is None else operator.index(count)
    for listener in thread_limit_listeners:
        listener()


def thread_limit() -> int | None:
    """What `set_num_threads` chose, or else what the environment says."""
    return _chosen_threads or num_threads()


thread_limit_listeners: list[Callable[[], None]] = []
"""Called after each `set_num_threads`, so that a launch need not ask for the limit."""


def cpu_target() -> str | None:
    """`CUBELET_CPU_TARGET`: a CPU narrower than the host to compile for, such as `haswell`."""
    return os.environ.get("CUBELET_CPU_TARGET") or None


def sim_plane_dim() -> int:
    """`CUBELET_SIM_PLANE_DIM`: the plane width of the `sim` clients that are made from now on."""
    width = _positive_integer("CUBELET_SIM_PLANE_DIM") or 32
    if width > 128 or width.bit_count() != 1:
        raise ValueError(f"CUBELET_SIM_PLANE_DIM must be a power of two up to 128, not {width}")
    return width


def wgpu_optional_features() -> bool:
    """`CUBELET_WGPU_FEATURES=core`: new `wgpu` clients use none of WebGPU's optional features."""
    text = os.environ.get("CUBELET_WGPU_FEATURES", "").strip().lower()
    if text not in ("", "all", "core"):
        raise ValueError(f"CUBELET_WGPU_FEATURES must be 'all' or 'core', not {text!r}")
    return text != "core"


def autotune() -> bool:
    """`CUBELET_AUTOTUNE=off`: run the first config that works, and time nothing."""
    text = os.environ.get("CUBELET_AUTOTUNE", "").strip().lower()
    if text not in ("", "on", "off", "1", "0"):
        raise ValueError(f"CUBELET_AUTOTUNE must be 'on' or 'off', not {text!r}")
    return text not in ("off", "0")


def verify_ir() -> bool:
    """`CUBELET_VERIFY_IR=1`: check the IR after every pass, to find faults in the compiler."""
    return os.environ.get("CUBELET_VERIFY_IR") == "1"


def _positive_integer(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"{name} must be a positive integer, not {text!r}")
    return int(text)
