"""The `cubelet` command."""

from __future__ import annotations

import argparse
import io
import re
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cubelet
from cubelet import config
from cubelet.demo import run_demo
from cubelet.errors import CubeletError, DeviceError
from cubelet.runtime.cache import disk as disk_cache
from cubelet.runtime.contract import registry
from cubelet.tune import store

_ENTRY_NAME = re.compile(r"[0-9a-f]{32,64}(\.json|\.[0-9a-f]+\.tmp)?")


def show_devices(options: argparse.Namespace) -> int:
    for device, found in registry.survey():
        if isinstance(found, DeviceError):
            print(f"{device:8}unavailable: {found}")
            continue
        limits, target = found.properties, found.runtime.target_properties()
        widths = dict.fromkeys(map(str, (limits.plane_dim_min, limits.plane_dim_max)))
        print(f"{device:8}{found.name}")
        print(
            f"{'':8}processors: {limits.processors}, plane: {' to '.join(widths)} units, "
            f"cube: {limits.max_units_per_cube} units and {limits.max_shared_memory >> 10} KiB "
            f"shared, isize: {target.index_bits} bits"
        )
    return 0


def demo(options: argparse.Namespace) -> int:
    clients = [registry.client(device) for device in options.device or registry.devices()]
    return 0 if run_demo(clients) else 1


def show_cache(options: argparse.Namespace) -> int:
    kernels = [path.stat().st_size for path in disk_cache.directory().glob("*/*")]
    results = store.everything()
    print(f"directory: {config.cache_directory()}")
    print(f"compiled kernels: {len(kernels)} ({sum(kernels) / 2**20:.1f} MiB)")
    print(f"tuning results: {len(results)}")
    groups = Counter(
        (str(r.problem.get("fingerprint")), str(r.problem.get("function"))) for r in results
    )
    for (fingerprint, function), count in sorted(groups.items()):
        print(f"  {function}: {count} on {fingerprint}")
    return 0


def clear_cache(options: argparse.Namespace) -> int:
    # Only entries go: the directory may be one that holds the user's own files too.
    entries = [*disk_cache.directory().glob("??/*"), *store.directory().glob("*")]
    ours = [path for path in entries if _ENTRY_NAME.fullmatch(path.name)]
    refusals: list[PermissionError] = []
    for path in ours:
        # One wait is enough: a directory that is not ours to change would cost one for every file.
        remove = partial(path.unlink, missing_ok=True)
        try:
            remove() if refusals else disk_cache.when_closed(remove)
        except PermissionError as error:
            refusals.append(error)
    print(f"removed {len(ours) - len(refusals)} files from {config.cache_directory()}")
    if refusals:
        raise CubeletError(f"{len(refusals)} could not be removed: {refusals[0]}")
    return 0


def export_cache(options: argparse.Namespace) -> int:
    print(f"exported {store.export_results(options.file)} tuning results to {options.file}")
    return 0


def import_cache(options: argparse.Namespace) -> int:
    print(f"imported {store.import_results(options.file)} tuning results from {options.file}")
    return 0


def _add_commands(
    parser: argparse.ArgumentParser, metavar: str
) -> argparse._SubParsersAction[argparse.ArgumentParser]:
    """With none of them given, the parser lists them and fails."""
    parser.set_defaults(run=lambda options: parser.exit(2, parser.format_help()))
    return parser.add_subparsers(metavar=metavar)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cubelet", description=cubelet.__doc__)
    parser.add_argument("--version", action="version", version=f"cubelet {cubelet.__version__}")
    commands = _add_commands(parser, "COMMAND")

    command = commands.add_parser("demo", help="run a few kernels, and check them against NumPy")
    command.add_argument("--device", action="append", help="where to run (default: everywhere)")
    command.set_defaults(run=demo)

    command = commands.add_parser("devices", help="list the devices, and why any is missing")
    command.set_defaults(run=show_devices)

    command = commands.add_parser("cache", help="manage compiled kernels and tuning results")
    actions = _add_commands(command, "ACTION")
    actions.add_parser("info", help="say what it holds, and where").set_defaults(run=show_cache)
    actions.add_parser("clear", help="empty it").set_defaults(run=clear_cache)
    for name, run, purpose in (
        ("export", export_cache, "write every tuning result to a file"),
        ("import", import_cache, "add the tuning results in an exported file"),
    ):
        action = actions.add_parser(name, help=purpose)
        action.add_argument("file", type=Path, metavar="FILE")
        action.set_defaults(run=run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a pipe or a file takes a code page, which cannot spell every path and name.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser.parse_args(argv)
    try:
        status: int = options.run(options)
    except (CubeletError, OSError) as error:
        parser.exit(1, f"cubelet: {error}\n")
    return status
