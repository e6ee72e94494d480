"""Random numbers: the published answers, one stream on every device, and the distributions."""

import numpy as np
import pytest
from scipy import stats

import cubelet as cb
from cubelet.stdlib.philox import philox
from tests.support import needs, run

# The seed, the counter's two halves, and the block, as Random123 lists them.
KNOWN_ANSWERS = [
    (0, (0, 0), [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    (2**64 - 1, (2**64 - 1, 2**64 - 1), [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        0x299F31D0_A4093822,
        (0x85A308D3_243F6A88, 0x03707344_13198A2E),
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


def reference(seed, first, second=0):
    word = 2**32
    key = [seed % word, seed // word % word]
    block = [first % word, first // word % word, second % word, second // word % word]
    for _ in range(10):
        p, q = divmod(block[0] * 0xD2511F53, word), divmod(block[2] * 0xCD9E8D57, word)
        block = [q[0] ^ block[1] ^ key[0], q[1], p[0] ^ block[3] ^ key[1], p[1]]
        key = [(key[0] + 0x9E3779B9) % word, (key[1] + 0xBB67AE85) % word]
    return block


def test_blocks_are_the_published_ones(device):
    @cb.kernel
    def blocks(out):
        for row, (seed, counter, _) in enumerate(KNOWN_ANSWERS):
            for column, word in enumerate(philox(seed, counter)):
                out[row, column] = word

    expected = [block for _, _, block in KNOWN_ANSWERS]
    assert run(device, blocks.forall(1), np.zeros((3, 4), np.uint32)).tolist() == expected
    assert [reference(seed, *counter) for seed, counter, _ in KNOWN_ANSWERS] == expected


@pytest.mark.core
def test_the_stream_depends_on_values_and_not_on_their_types(device):
    @cb.kernel
    def draw(seed, out):
        i = cb.ABSOLUTE_POS
        out[0, i] = cb.random_u32(seed, i - 20)
        out[1, i] = cb.random_u32(-7, cb.i8(i - 20))
        out[2, i] = cb.random_u32(cb.u32(seed), (cb.u32(i), 2**40))

    out = run(device, draw.forall(50), -7, np.zeros((3, 50), np.uint32))
    assert out[0].tolist() == out[1].tolist() == [reference(-7, i - 20)[0] for i in range(50)]
    assert out[2].tolist() == [reference(2**32 - 7, i, 2**40)[0] for i in range(50)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_have_their_distributions_and_the_working_floats_precision(device, dtype):
    @cb.kernel
    def draw(seed, out):
        i = cb.ABSOLUTE_POS
        out[0, i] = cb.random_uniform(seed, i)
        out[1, i] = cb.random_normal(seed, (i, 1))

    needs(device, dtype)
    uniform, normal = run(device, draw.forall(50_000), 11, np.zeros((2, 50_000), dtype))
    digits = np.finfo(dtype).nmant + 1
    blocks = [reference(11, i) for i in range(100)]
    assert uniform[:100].tolist() == [
        ((a << 32 | b) >> 64 - digits) / 2**digits for a, b, _, _ in blocks
    ]
    assert stats.kstest(uniform, "uniform").pvalue > 0.001
    assert stats.kstest(normal, "norm").pvalue > 0.001
    assert 3.5 < abs(normal).max() < 6
    assert abs(np.corrcoef([uniform[1:], normal[1:], normal[:-1]]) - np.eye(3)).max() < 0.02


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda i: cb.random_u32(1.5, i), "seed must be an integer"),
        (lambda i: cb.random_normal(1, i / 2), "counter must be an integer"),
        (lambda i: cb.random_u32(1, (i, i, i / 2)), "counter must be an integer"),
        (lambda i: cb.random_u32(2**64, i), "at most 64 bits"),
        (lambda i: cb.random_uniform(1, i, cb.f16), "f32 or f64, not f16"),
    ],
)
def test_bad_arguments_are_refused(draw, message):
    @cb.kernel
    def bad(out):
        out[0] = draw(cb.ABSOLUTE_POS)

    with pytest.raises(cb.KernelCompileError, match=message):
        run("sim", bad.forall(1), np.zeros(1))
