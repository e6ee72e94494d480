"""Helpers for tests: `from tests.support import needs, run, run_script`."""

import dataclasses
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pytest

import cubelet as cb
from cubelet.dtypes import as_dtype, resolve
from cubelet.language.structs import build_struct, is_struct_type, struct_values
from cubelet.runtime.arguments.array import Vectorized
from cubelet.runtime.memory.host import numpy_of_view, view_of_numpy
from cubelet.runtime.memory.views import BufferView, Memory


def needs(device, *requirements):
    """Skip unless the device has each element type, and each property such as "has_plane_ops"."""
    client = cb.client(device)
    for requirement in requirements:
        if isinstance(requirement, str) and hasattr(client.properties, requirement):
            present = getattr(client.properties, requirement)
        else:
            dtype = resolve(as_dtype(requirement), client.target.index_bits)
            present = dtype in client.properties.element_types
        if not present:
            pytest.skip(f"{client.device} lacks {requirement}")


def run(device, launch, *args, **kwargs):
    """Launch on `device` as if it worked in place on the NumPy arrays among the arguments.

        run(device, saxpy.forall(8), 2.0, x, y)     # y now holds the result

    Arrays keep their strides and their overlaps, inside structs and `cb.vectorized` too. They are
    copied back even if the launch raises. Returns the last array, which is usually the output.
    """
    client = cb.client(device)
    arguments = (args, tuple(kwargs.values()))
    views = []
    _map_arrays(arguments, lambda view: views.append(view) or cb.DeviceArray(client, view))
    mirrors = [_Mirror(client, *region) for region in _regions(views)]

    def move(view):
        if not view.memory.size:
            memory = client.empty((0,), cb.u8).memory
            return cb.DeviceArray(client, dataclasses.replace(view, memory=memory, offset=0))
        return next(m for m in mirrors if m.start <= view.memory.handle < m.stop).move(view)

    moved, keywords = _map_arrays(arguments, move)
    try:
        launch(*moved, **dict(zip(kwargs, keywords, strict=True)))
        client.sync()
    finally:
        for mirror in mirrors:
            mirror.copy_back()
    if views:
        owner = views[-1].memory.owner
        return owner if isinstance(owner, np.ndarray) else numpy_of_view(views[-1])


def _map_arrays(value, convert):
    if isinstance(value, np.ndarray):
        return convert(view_of_numpy(value))
    if isinstance(value, Vectorized):
        return value if value.client else cb.vectorized(convert(value.view), value.size)
    if is_struct_type(type(value)):
        old = struct_values(value)
        new = [_map_arrays(field, convert) for field in old]
        if any(a is not b for a, b in zip(old, new, strict=True)):
            return build_struct(type(value), new)
    return value


def _regions(views):
    """The runs of host memory that the views cover, with those that overlap merged."""
    regions = []
    for start, size in sorted((v.memory.handle, v.memory.size) for v in views if v.memory.size):
        if regions and start < regions[-1][1]:
            regions[-1][1] = max(regions[-1][1], start + size)
        else:
            regions.append([start, start + size])
    return regions


class _Mirror:
    """A run of host memory and its copy on a device, both with the same alignment."""

    def __init__(self, client, start, stop):
        self.client, self.start, self.stop = client, start, stop
        self.written = []
        size = stop - start
        self.host = numpy_of_view(BufferView(Memory(start, size), 0, cb.u8, (size,), (1,)))
        self.copy = cb.empty(start % 16 + size, cb.u8, device=client)[start % 16 :]._view
        client.write(self.copy, self.host)

    def move(self, view):
        offset = view.memory.handle + view.offset - self.start
        if view.writable:
            self.written.append((view.memory.handle - self.start, view.memory.size))
        moved = dataclasses.replace(view, memory=self.copy.memory, offset=self.copy.offset + offset)
        return cb.DeviceArray(self.client, moved)

    def copy_back(self):
        data = self.client.read(self.copy)
        for start, size in self.written:
            self.host[start : start + size] = data[start : start + size]


def script_command(source, directory):
    """Write `source` as a script, and return the command that runs it."""
    path = Path(directory, "script.py")
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    return [sys.executable, str(path)]


def run_script(source, *args, env=None, directory=None, timeout=120):
    """Run `source` as a script in a new process, which must succeed, and return what it prints.

    `env` adds to the environment. Other modules in `directory` can be imported.
    """
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(
            [*script_command(source, directory or scratch), *map(str, args)],
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
            # On Windows it gets a hidden console of its own, so its Ctrl-C does not reach ours.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout
