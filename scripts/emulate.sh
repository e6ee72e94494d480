#!/usr/bin/env bash
# Runs another platform's Python on x86-64 Linux, with this checkout's Cubelet on its path.
#
#     scripts/emulate.sh windows -m pytest --device cpu tests/backends/cpu    # under Wine
#     scripts/emulate.sh arm64 -m cubelet demo                                # under qemu
#
# It needs micromamba, uv, and Debian's or Ubuntu's `wine` and `wine64`, or `qemu-user-static`.
# The first call installs that platform's Python and the `test` extra in ~/.cache/cubelet-emulated.
# A PYTHONPATH that is set, even to nothing, takes the place of the checkout.
set -euo pipefail
shopt -s inherit_errexit
root=$(realpath "$(dirname "$0")/..")
platform=${1:-}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/cubelet-emulated
home=$cache/$platform

need() {
    command -v "$1" >/dev/null || { echo "$0: install $1 to emulate $platform" >&2 && exit 1; }
}

# Usage: install CONDA-PLATFORM WHEEL-PLATFORM VERSION SITE-PACKAGES [CONDA-PACKAGE...]
install() {
    need micromamba
    need uv
    rm -rf "$home"
    micromamba create -q -y -r "$home/packages" -p "$home/python" --platform "$1" \
        --override-channels -c conda-forge "python=$3" "${@:5}"
    uv pip install -q --python-platform "$2" --python-version "$3" --only-binary :all: \
        --target "$home/python/$4" -r "$root/pyproject.toml" --extra test
}

install_windows() {
    install win-64 x86_64-pc-windows-msvc 3.14 Lib/site-packages
    rm "$home/python/DLLs/_wmi.pyd" # Wine 8 aborts in it, and `platform` can do without.
}

install_arm64() {
    install linux-aarch64 aarch64-manylinux_2_34 3.13 lib/python3.13/site-packages \
        sysroot_linux-aarch64=2.34
    # This launcher becomes `sys.executable`, so a test's child process is emulated too.
    # Neoverse N1 has NEON and no SVE. LLVM reads the real /proc/cpuinfo, and calls it generic.
    cat >"$home/python/bin/emulated" <<'END'
#!/bin/sh
prefix=${0%/bin/*}
export QEMU_CPU="${QEMU_CPU:-neoverse-n1}"
exec qemu-aarch64-static -L "$prefix/aarch64-conda-linux-gnu/sysroot" -0 "$0" "$prefix/bin/python" "$@"
END
    chmod +x "$home/python/bin/emulated"
}

run_windows() {
    export WINEPREFIX=$home/wine WINEDEBUG=${WINEDEBUG:--all} LC_ALL=C.UTF-8
    # NumPy needs functions that Wine's C library lacks, so Microsoft's comes first.
    export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml,winedbg.exe,winemenubuilder.exe="
    export PYTHONPATH=${PYTHONPATH:+Z:${PYTHONPATH//:/;Z:}}
    # Wine's services start here, since they would hold the pipe below open.
    wine cmd /c exit </dev/null >/dev/null 2>&1
    # Under Wine 8, Python cannot start if its output is a file.
    wine "$home/python/python.exe" "$@" 2>&1 | cat
}

run_arm64() {
    exec "$home/python/bin/emulated" "$@"
}

case $platform in
windows) need wine ;;
arm64) need qemu-aarch64-static ;;
*) echo "usage: $0 windows|arm64 [ARGUMENTS-OF-PYTHON...]" >&2 && exit 2 ;;
esac

recipe=$(declare -f install "install_$platform" && grep -A20 '^dependencies' "$root/pyproject.toml")
if [ "$recipe" != "$(cat "$home/recipe" 2>/dev/null)" ]; then
    "install_$platform"
    echo "$recipe" >"$home/recipe"
fi

# Without bytecode, every import is compiled anew. `CI` would make a missing peer a failure.
unset PYTHONDONTWRITEBYTECODE CI
export PYTHONPATH=${PYTHONPATH-$root/src}
"run_$platform" "${@:2}"
