"""Causal attention with an online softmax: python examples/attention.py

The scores of all pairs are never stored. Needs PyTorch, to check the result.
"""

import argparse
import math

import numpy as np

import cubelet as cb


@cb.kernel
def attend(q, k, v, out, size: cb.Comptime[int]):
    """Each cube has a block of one head's queries, and loops over the blocks of keys.

    Each unit has one query, which is one column of every tile. So a unit computes its softmax
    alone, and neighbouring units touch neighbouring elements.
    """
    block, unit, head = cb.CUBE_DIM, cb.UNIT_POS, cb.CUBE_POS_Y
    # Later queries see more keys, so their cubes start first, to balance the load.
    top = (cb.CUBE_COUNT_X - 1 - cb.CUBE_POS_X) * block
    token = min(top + unit, q.shape[1] - 1)
    queries, mixed = cb.shared(cb.f32, (size, block)), cb.shared(cb.f32, (size, block))
    scores = cb.shared(cb.f32, (block, block))
    for c in range(size):
        queries[c, unit] = q[head, token, c] * (math.log2(math.e) / math.sqrt(size))
        mixed[c, unit] = 0

    largest, total = -math.inf, 0.0
    for first in range(0, top + 1, block):
        keys, values = k[head, first : first + block], v[head, first : first + block]
        weights = scores[: len(keys)]
        cb.cube_matmul(keys, queries, weights)
        if first == top:  # On the diagonal, mask the keys that come after the query.
            for j in range(len(keys)):
                weights[j, unit] = weights[j, unit] if j <= unit else -math.inf

        # What has been summed so far shrinks to suit the new largest score.
        before = largest
        for j in range(len(keys)):
            largest = max(largest, weights[j, unit])
        shrink = math.exp2(before - largest)
        total *= shrink
        for c in range(size):
            mixed[c, unit] *= shrink
        for j in range(len(keys)):
            weights[j, unit] = math.exp2(weights[j, unit] - largest)
            total += weights[j, unit]
        cb.cube_matmul(values.T, weights, mixed, add=True)

    if top + unit < q.shape[1]:
        for c in range(size):
            out[head, top + unit, c] = mixed[c, unit] / total


def attention(q: cb.DeviceArray, k: cb.DeviceArray, v: cb.DeviceArray) -> cb.DeviceArray:
    """All three have the shape `(heads, tokens, size)`."""
    if not q.shape == k.shape == v.shape:
        raise ValueError(f"the shapes {q.shape}, {k.shape} and {v.shape} differ")
    (heads, tokens, size), block, out = q.shape, 64, cb.empty_like(q)
    # The three tiles of f32 must fit, with a quarter of shared memory left for `cube_matmul`.
    while 4 * (2 * size + block) * block > q.client.properties.max_shared_memory * 3 // 4:
        block //= 2
    attend[(math.ceil(tokens / block), heads), block](q, k, v, out, size)
    return out


def main(argv: list[str] | None = None) -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=500)
    parser.add_argument("--device")
    args = parser.parse_args(argv)

    inputs = np.random.default_rng(0).standard_normal((3, 4, args.tokens, 64), np.float32)
    found = attention(*[cb.asarray(x, device=args.device) for x in inputs])
    q, k, v = torch.from_numpy(inputs)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-5)
    print(f"4 heads of attention over {args.tokens} tokens agree with PyTorch")


if __name__ == "__main__":
    main()
