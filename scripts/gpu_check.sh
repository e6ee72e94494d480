#!/usr/bin/env bash
# Check the cuda and wgpu back ends on an NVIDIA GPU, from the source tree, with no network.
#
#   scripts/gpu_check.sh [REPORT_DIRECTORY]
#
# Each stage has a time limit, and together they come to under 10 minutes. The report is report.md,
# beside each stage's log. PYTHON names the interpreter. DEVICE=emulated-cuda rehearses the script
# with no GPU, and ONLY='test_planes or test_atomics' narrows the tests as pytest's -k does.
# LIMIT gives every stage that many seconds.
set -u
out=$(mkdir -p "${1:-gpu-report}" && cd "${1:-gpu-report}" && pwd) || exit 2
cd "$(dirname "$0")/.." || exit 2
python=${PYTHON:-python3}
device=${DEVICE:-cuda}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PYTHONPATH="$PWD/src:$PWD${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
export CUBELET_CACHE_DIR="$scratch" XLA_PYTHON_CLIENT_PREALLOCATE=false
workers=$(($(nproc) > 10 ? 8 : $(nproc) > 4 ? $(nproc) - 2 : 2))
pytest=("$python" -m pytest -q --thorough --tb=short -p no:cacheprovider)
only=${ONLY:+ and ($ONLY)}
# The names of tests end in their device, as in [cuda] or [cuda-f32].
on_device="$device"
[[ $device == cuda ]] && on_device="(cuda and not emulated-cuda)"

last_line() {
    tail -n 1 "$1" | tr -d '|' | cut -c -160
}

# stage NAME SECONDS COMMAND...: write NAME.log, and a row of the report.
stage() {
    local name=$1 limit=${LIMIT:-$2} start=$SECONDS outcome=passed
    shift 2
    # On INT, pytest still prints its failures so far. A background job would ignore that signal.
    env --default-signal=INT timeout --signal INT --kill-after 5 "$limit" "$@" >"$out/$name.log" 2>&1
    case $? in
        0) ;;
        124 | 137) outcome="**failed**: not done in $limit s" ;;
        *) outcome="**failed**" ;;
    esac
    echo "| $name | $outcome | $((SECONDS - start)) s | $(last_line "$out/$name.log") |" |
        tee -a "$scratch/rows"
    [[ $outcome == passed ]]
}

skip() {
    echo "| $1 | not run | | $2 |" | tee -a "$scratch/rows"
}

# probe NAME COMMAND...: whether it works here. If not, the report says why NAME was not run.
probe() {
    local name=$1
    shift
    timeout --kill-after 2 "${LIMIT:-15}" "$@" >"$out/$name-probe.log" 2>&1 && return
    skip "$name" "$(last_line "$out/$name-probe.log")"
    return 1
}

sanitizers() {
    local sanitizer=(compute-sanitizer --error-exitcode 1 --report-api-errors no) tool
    # Some machines have it but refuse to let it attach, which would fail every test.
    probe compute-sanitizer "${sanitizer[@]}" "$python" -c "
import cubelet
assert cubelet.full(1, 7, device='cuda').item() == 7" || return
    for tool in memcheck racecheck synccheck; do
        stage "$tool" 180 "${sanitizer[@]}" --tool "$tool" "${pytest[@]}" --device "$device" \
            -m core -k "$on_device" tests/{cooperation,products,sorting,backends/cuda} &
    done
    wait
}

webgpu() {
    # A rehearsal takes a software adapter.
    probe webgpu "$python" -c "
import cubelet
name = cubelet.client('wgpu').name
assert '$device' != 'cuda' or 'software' not in name, f'{name} is not the GPU'" || return
    stage webgpu 180 "${pytest[@]}" -n 2 --device wgpu -k "wgpu$only" \
        tests/backends/wgpu tests/cooperation tests/stdlib tests/reductions tests/sorting
}

checks() {
    local own=("${pytest[@]}" --device "$device") backend=tests/backends/cuda
    stage suite 195 "${own[@]}" -n "$workers" --continue-on-collection-errors \
        -k "$on_device and not test_fuzz$only" --ignore "$backend" \
        --ignore tests/products --ignore tests/sorting tests &
    stage fuzzer 195 "$python" -m tests.fuzz --device "$device" --count "${KERNELS:-150}" \
        --shrink 10 --out "$out" &
    stage backend 195 "${own[@]}" -k "$on_device and not test_libraries$only" \
        --ignore "$backend/test_tensor_cores.py" "$backend" &
    # This needs no GPU, but this machine's NVRTC may not be the one that CI has.
    stage machine-code 195 "${own[@]}" -k "test_machine_code$only" "$backend/test_machine_code.py" &
    # Besides the products on the device, this finds tensor cores in the code for sm_80 and sm_90.
    stage products 195 "${own[@]}" -k "($on_device or sm_80 or sm_90)$only" \
        tests/products "$backend/test_tensor_cores.py" tests/examples/test_attention.py &
    stage sorting 195 "${own[@]}" -k "$on_device$only" tests/sorting &
    webgpu &
    if [[ $device == cuda ]]; then sanitizers; else skip compute-sanitizer "it needs a GPU"; fi
    wait
    # These have the GPU to themselves.
    if [[ $device == cuda ]]; then
        stage streams 35 "${own[@]}" "$backend/test_libraries.py" -k "not graph and not driver"
        stage graphs 35 "${own[@]}" "$backend/test_libraries.py" -k graph
        stage driver 15 "${own[@]}" "$backend/test_libraries.py" -k driver
        stage benchmarks 150 "$python" -m benchmarks gpu-kernels gpu-reductions --quick \
            --json "$out/benchmarks.json"
        stage product-times 45 "$python" -m benchmarks gpu-products --quick \
            --json "$out/products.json"
        stage sorting-times 40 "$python" -m benchmarks gpu-sorting --quick \
            --json "$out/sorting.json"
    else
        for name in streams graphs driver benchmarks {product,sorting}-times; do
            skip "$name" "it needs a GPU"
        done
    fi
}

stage device 20 "$python" -c "
import cubelet
from tests.devices import open_device
client = cubelet.client('cuda') if '$device' == 'cuda' else open_device('$device')
print(client.properties)
print(client.name, client.runtime.autotune_driver_fingerprint(client))
" && checks

{
    echo "# Cubelet on $device"
    echo
    [[ $device == cuda ]] || printf 'This is a rehearsal: nothing in it ran on a GPU.\n\n'
    echo "| Stage | Outcome | Time | Last line of its log |"
    echo "|---|---|---|---|"
    cat "$scratch/rows"
    echo
    grep -hE '^(FAILED|ERROR) ' "$out"/*.log | sed 's/^/- /'
    grep -q '^| benchmarks | not run' "$scratch/rows" || cat "$out"/{benchmarks,*-times}.log 2>/dev/null
} >"$out/report.md"
echo "Wrote $out/report.md after $SECONDS s"
! grep -qF '**failed**' "$scratch/rows"
