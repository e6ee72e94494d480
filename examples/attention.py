"""Causal attention with an online softmax: python examples/attention.py

The scores of all pairs are never stored. Needs PyTorch, to check the result.
"""

import argparse
import math

import numpy as np

import cubelet as cb


@cb.kernel
def attend(q, k, v, out, size: cb.Comptime[int]):
    """A cube takes a block of one head's queries through the keys. A unit has one query.

    That is a column of each tile, so the softmax needs no other unit, and neighbours lie together.
    """
    block, me, head = cb.CUBE_DIM, cb.UNIT_POS, cb.CUBE_POS_Y
    top = (cb.CUBE_COUNT_X - 1 - cb.CUBE_POS_X) * block  # The longest start first.
    token = min(top + me, q.shape[1] - 1)
    queries, mixed = cb.shared(cb.f32, (size, block)), cb.shared(cb.f32, (size, block))
    scores = cb.shared(cb.f32, (block, block))
    for c in range(size):
        queries[c, me] = q[head, token, c] * (math.log2(math.e) / math.sqrt(size))
        mixed[c, me] = 0

    largest, total = -math.inf, 0.0
    for first in range(0, top + 1, block):
        keys, values = k[head, first : first + block], v[head, first : first + block]
        weights = scores[: len(keys)]
        cb.cube_matmul(keys, queries, weights)
        if first == top:
            for j in range(len(keys)):
                weights[j, me] = weights[j, me] if j <= me else -math.inf

        # What has been summed so far shrinks to suit the new largest score.
        before = largest
        for j in range(len(keys)):
            largest = max(largest, weights[j, me])
        shrink = math.exp2(before - largest)
        total *= shrink
        for c in range(size):
            mixed[c, me] *= shrink
        for j in range(len(keys)):
            weights[j, me] = math.exp2(weights[j, me] - largest)
            total += weights[j, me]
        cb.cube_matmul(values.T, weights, mixed, add=True)

    if top + me < q.shape[1]:
        for c in range(size):
            out[head, top + me, c] = mixed[c, me] / total


def attention(q: cb.DeviceArray, k: cb.DeviceArray, v: cb.DeviceArray) -> cb.DeviceArray:
    """All three have the shape `(heads, tokens, size)`."""
    if not q.shape == k.shape == v.shape:
        raise ValueError(f"the shapes {q.shape}, {k.shape} and {v.shape} differ")
    (heads, tokens, size), block, out = q.shape, 64, cb.empty_like(q)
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
    tensors = torch.from_numpy(inputs)
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-5)
    print(f"4 heads of attention over {args.tokens} tokens agree with PyTorch")


if __name__ == "__main__":
    main()
