"""Compiled kernels on disk, shared between processes.

An entry is one file: a format tag, a checksum, one line of JSON, and the binary. It is written
under a unique name and then renamed. Nothing here can fail a launch: a damaged or unknown entry is
a miss, and a directory that cannot be written is left alone.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from cubelet import config
from cubelet.ir import format_program
from cubelet.runtime.contract.compiler import CompiledKernel, Compiler, KernelDefinition, program_of

FORMAT = b"cubelet kernel 1\n"
SIZE_CAP = 512 << 20
SHARDS = 64
"""Each subdirectory keeps to its share of the cap, so that a write scans few entries."""
_PAUSES = (0.002, 0.01, 0.05, 0.2, 0.5)

_log = logging.getLogger("cubelet")


@dataclass
class CacheInfo:
    """What this process has had to do."""

    compiles: int = 0
    disk_hits: int = 0
    tunes: int = 0


COUNTS = CacheInfo()


def cache_info() -> CacheInfo:
    """How many kernels this process has compiled or found on disk, and how often it has tuned.

    Returns
    -------
    CacheInfo
        The counts so far, as the attributes `compiles`, `disk_hits` and `tunes`.

    Examples
    --------
    >>> x = np.ones(8)
    >>> total = cb.sum(x)
    >>> before = cb.cache_info()
    >>> total = cb.sum(x)
    >>> cb.cache_info().compiles - before.compiles
    0
    """
    return replace(COUNTS)


def directory() -> Path:
    return config.cache_directory() / "kernels"


def compile_cached(
    compiler: Compiler, definition: KernelDefinition, options: Mapping[str, Any]
) -> CompiledKernel:
    """What `compiler.compile` gives, from the disk if it is there."""
    path = _entry_path(compiler, definition, options)
    compiled = None if path is None else _read(path)
    if compiled is not None:
        COUNTS.disk_hits += 1
        return compiled
    compiled = compiler.compile(definition, options)
    COUNTS.compiles += 1
    if path is not None:
        _keep(path, compiled)
    return compiled


def build_cached(key: tuple[str, ...], build: Callable[[], CompiledKernel]) -> CompiledKernel:
    """The same for a back end's own support code, which counts as no kernel."""
    path = _path_of((source_version(), *key))
    compiled = _read(path)
    if compiled is None:
        compiled = build()
        _keep(path, compiled)
    return compiled


def read_note(key: tuple[str, ...]) -> Mapping[str, Any] | None:
    """What `keep_note` last kept under this key, if it is still there."""
    entry = _read(_path_of((source_version(), *key)))
    return None if entry is None else entry.metadata


def keep_note(key: tuple[str, ...], note: Mapping[str, Any]) -> None:
    """Keep a few facts, in JSON's types, for as long as compiled code would be kept."""
    _keep(_path_of((source_version(), *key)), CompiledKernel("", None, note))


def _keep(path: Path, compiled: CompiledKernel) -> None:
    try:
        _write(path, compiled)
        _evict(path)
    except OSError as error:
        _log.info("cannot keep compiled code on disk: %s", error)


def _entry_path(
    compiler: Compiler, definition: KernelDefinition, options: Mapping[str, Any]
) -> Path | None:
    target = compiler.cache_key(definition)
    if target is None:
        return None
    parts = (
        source_version(),
        f"{type(compiler).__module__}.{type(compiler).__qualname__}",
        target,
        sorted(options.items()),
        format_program(program_of(definition)),
    )
    return _path_of(parts)


def _path_of(parts: tuple[object, ...]) -> Path:
    digest = hashlib.sha256(repr(parts).encode())
    shard = f"{digest.digest()[0] % SHARDS:02x}"
    return directory() / shard / digest.hexdigest()


@cache
def source_version() -> str:
    """Changes whenever a file of Cubelet's does, without reading any of them."""
    package = Path(__file__).parents[2]
    stamps = sorted(_stamps(str(package))) if package.is_dir() else []
    # The code may lie in a zip file, or in the executable of a bundled application.
    bundle = [Path(sys.executable)] if hasattr(sys, "frozen") and sys.executable else []
    archives = [*package.parents, *bundle]
    stamps += [_stamp(archive) for archive in archives if archive.is_file()]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()


def _stamp(file: Path | os.DirEntry[str]) -> tuple[str, int, int]:
    status = file.stat()
    return os.fspath(file), status.st_size, status.st_mtime_ns


def _stamps(folder: str) -> Iterator[tuple[str, int, int]]:
    for entry in os.scandir(folder):
        if entry.is_file():  # Python, and the LLVM IR and CUDA headers that go into kernels.
            yield _stamp(entry)
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _stamps(entry.path)


def _header(path: Path, body: bytes) -> bytes:
    """What goes before `body`. It covers the name too, so one entry cannot pass for another."""
    return FORMAT + hashlib.sha256(path.name.encode() + body).digest()


def _read(path: Path) -> CompiledKernel | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    start = len(FORMAT) + hashlib.sha256().digest_size
    if content[:start] != _header(path, content[start:]):
        _log.info("ignoring the damaged cache entry %s", path)
        return None
    with suppress(OSError):
        os.utime(path)  # Eviction goes by the time of last use.
    line, _, binary = content[start:].partition(b"\n")
    header = json.loads(line)
    return CompiledKernel(
        header["source"], binary if header["binary"] else None, header["metadata"]
    )


def _write(path: Path, compiled: CompiledKernel) -> None:
    header = {
        "source": compiled.source,
        "metadata": dict(compiled.metadata),
        "binary": compiled.binary is not None,
    }
    body = json.dumps(header).encode() + b"\n" + (compiled.binary or b"")
    write_atomically(path, _header(path, body) + body)


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the whole of the old file or of the new, even if this process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        draft.write_bytes(content)
        when_closed(lambda: draft.replace(path))
    finally:
        draft.unlink(missing_ok=True)


def when_closed(change: Callable[[], object]) -> None:
    """Windows will not rename or delete a file that a reader or a virus scanner has open."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            change()
            return
        time.sleep(pause)
    change()


def _evict(newest: Path) -> None:
    """Bring a shard under its cap. Drafts that a killed writer left age out like entries."""
    files = [(entry.stat(), entry.path) for entry in os.scandir(newest.parent)]
    excess = sum(status.st_size for status, _ in files) - SIZE_CAP // SHARDS
    for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
        if excess > 0 and path != str(newest):
            with suppress(PermissionError):  # On Windows, another process is reading it.
                os.unlink(path)
                excess -= status.st_size
