"""Generate text with GPT-2, every step a kernel: python examples/gpt2.py "Once upon a time"

Needs `pip install huggingface_hub safetensors tokenizers`.
"""

import argparse
import json
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import cubelet as cb

MODEL = "distilbert/distilgpt2"
ARCHITECTURE = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
UNITS = 128
PANEL = 64
TOKENS_PER_CUBE = 48
WORDS_PER_TABLE = 1 << 14
"""The vocabulary is kept in pieces, since some GPUs bind at most 128 MiB for an argument."""


class Layer(NamedTuple):
    """A linear layer. Its matrix is cut into panels of columns, each of them dense in memory."""

    panels: cb.DeviceArray
    bias: cb.DeviceArray


@cb.kernel
def embed(tokens, table, first_token, positions, out):
    t, k = cb.grid_index()
    word = tokens[t] - first_token
    if 0 <= word < len(table.bias):
        out[t, k] = table.panels[word // PANEL, k, word % PANEL] + positions[t, k]


@cb.kernel
def layer_norm(x, gain, bias, epsilon, out):
    row = x[cb.CUBE_POS]
    columns = range(cb.UNIT_POS, len(row), cb.CUBE_DIM)
    total = squares = 0.0
    for k in columns:
        total += row[k]
    mean = cb.cube_sum(total) / len(row)
    for k in columns:
        squares += (row[k] - mean) ** 2
    scale = cb.rsqrt(cb.cube_sum(squares) / len(row) + epsilon)
    for k in columns:
        out[cb.CUBE_POS, k] = (row[k] - mean) * scale * gain[k] + bias[k]


@cb.func
def gelu(x):
    return 0.5 * x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@cb.kernel
def linear(x, layer, out, tile: cb.Comptime[int], activation, accumulate: cb.Comptime[bool]):
    """A cube multiplies `tile` tokens by one panel. Then each unit finishes one column."""
    panel, top = cb.CUBE_POS_Y, cb.CUBE_POS_X * tile
    tokens = x[top : top + tile]
    sums = cb.shared(cb.f32, (tile, PANEL))[: len(tokens)]
    cb.cube_matmul(tokens, layer.panels[panel], sums)

    column = panel * PANEL + cb.UNIT_POS
    if column < len(layer.bias):
        for t, total in enumerate(sums[:, cb.UNIT_POS], top):
            value = total + layer.bias[column]
            if activation is not None:
                value = activation(value)
            out[t, column] = out[t, column] + value if accumulate else value


@cb.kernel
def attend(queries, cache, out, head_size: cb.Comptime[int], context: cb.Comptime[int]):
    """One cube for each head and token. A row of `cache` has every key, and then every value."""
    t, head = cb.CUBE_POS_Y, cb.CUBE_POS_X * head_size
    visible = len(cache) - len(queries) + t + 1
    query, keys, values = queries[t, head:], cache[:, head:], cache[:, queries.shape[1] + head :]
    scores = cb.shared(cb.f32, context)

    largest = -math.inf
    for past in range(cb.PLANE_POS, visible, cb.CUBE_DIM // cb.PLANE_DIM):
        dot = 0.0
        for k in range(cb.UNIT_POS_PLANE, head_size, cb.PLANE_DIM):
            dot += query[k] * keys[past, k]
        score = cb.plane_sum(dot) / math.sqrt(head_size)
        largest = max(largest, score)
        if cb.plane_elect():
            scores[past] = score
    largest = cb.cube_max(largest)

    total = 0.0
    for past in range(cb.UNIT_POS, visible, cb.CUBE_DIM):
        scores[past] = math.exp(scores[past] - largest)
        total += scores[past]
    total = cb.cube_sum(total)

    for k in range(cb.UNIT_POS, head_size, cb.CUBE_DIM):
        mixed = 0.0
        for past in range(visible):
            mixed += scores[past] * values[past, k]
        out[t, head + k] = mixed / total


def model_file(model: str, name: str) -> str:
    """A file of a model that is in a folder, or on the Hugging Face hub."""
    return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)


class GPT2:
    def __init__(self, model: str = MODEL, device: str | cb.ComputeClient | None = None) -> None:
        config = json.loads(Path(model_file(model, "config.json")).read_bytes())
        for name, supported in ARCHITECTURE.items():
            if config.get(name, supported) != supported:
                raise ValueError(f"its {name} is {config[name]!r}, and not {supported!r}")
        self.client = cb.client(device)
        self.heads, self.width = config["n_head"], config["n_embd"]
        self.context, self.epsilon = config["n_positions"], config["layer_norm_epsilon"]
        self.end_of_text, self.vocabulary = config["eos_token_id"], config["vocab_size"]

        stored = load_file(model_file(model, "model.safetensors"))
        stored = {name.removeprefix("transformer."): array for name, array in stored.items()}
        self.positions = self.upload(stored["wpe.weight"])
        words = stored["wte.weight"]
        self.tables = {
            first: self.pack(words[first : first + WORDS_PER_TABLE].T)
            for first in range(0, len(words), WORDS_PER_TABLE)
        }
        self.norms = {name: self.upload(array) for name, array in stored.items() if "ln_" in name}
        self.layers: dict[str, Layer] = {}
        for name in (name.removesuffix(".weight") for name in stored if stored[name].ndim == 2):
            weight, bias = stored[f"{name}.weight"], stored.get(f"{name}.bias")
            if name.endswith("c_attn") and bias is not None:
                self.layers[f"{name}.q"] = self.pack(weight[:, : self.width], bias[: self.width])
                self.layers[f"{name}.kv"] = self.pack(weight[:, self.width :], bias[self.width :])
            elif bias is not None:
                self.layers[name] = self.pack(weight, bias)
        self.caches = [self.empty(self.context, 2 * self.width) for _ in range(config["n_layer"])]

    def upload(self, array: np.ndarray) -> cb.DeviceArray:
        """A copy in the device's own memory, which is aligned for its widest loads."""
        copy = cb.empty(array.shape, cb.f32, device=self.client)
        copy[...] = array.astype(np.float32, copy=False)
        return copy

    def pack(self, weight: np.ndarray, bias: np.ndarray | None = None) -> Layer:
        inputs, outputs = weight.shape
        panels = np.pad(weight, [(0, 0), (0, -outputs % PANEL)]).reshape(inputs, -1, PANEL)
        bias = np.zeros(outputs) if bias is None else bias
        return Layer(self.upload(panels.transpose(1, 0, 2)), self.upload(bias))

    def empty(self, rows: int, columns: int) -> cb.DeviceArray:
        return cb.empty((rows, columns), cb.f32, device=self.client)

    def normalise(self, x: cb.DeviceArray, name: str) -> cb.DeviceArray:
        out = self.empty(len(x), self.width)
        gain, bias = self.norms[f"{name}.weight"], self.norms[f"{name}.bias"]
        layer_norm[len(x), UNITS](x, gain, bias, self.epsilon, out)
        return out

    def project(self, x, layer, out=None, activation=None, accumulate=False) -> cb.DeviceArray:
        out = self.empty(len(x), len(layer.bias)) if out is None else out
        tile = 1 if len(x) == 1 else TOKENS_PER_CUBE
        cubes = (math.ceil(len(x) / tile), len(layer.panels))
        linear[cubes, PANEL](x, layer, out, tile, activation, accumulate)
        return out

    def logits(self, tokens: Sequence[int], start: int = 0) -> cb.DeviceArray:
        """The score of each word to follow `tokens`. The `start` before them are in the caches."""
        layers, stop = self.layers, start + len(tokens)
        x = self.empty(len(tokens), self.width)
        ids = cb.asarray(np.array(tokens, np.int32), device=self.client)
        for first, table in self.tables.items():
            embed.forall(x.shape)(ids, table, first, self.positions[start:], x)

        for n, cache in enumerate(self.caches):
            normal, mixed = self.normalise(x, f"h.{n}.ln_1"), self.empty(len(x), self.width)
            queries = self.project(normal, layers[f"h.{n}.attn.c_attn.q"])
            self.project(normal, layers[f"h.{n}.attn.c_attn.kv"], cache[start:stop])
            attend[(self.heads, len(x)), UNITS](
                queries, cache[:stop], mixed, self.width // self.heads, self.context
            )
            self.project(mixed, layers[f"h.{n}.attn.c_proj"], x, accumulate=True)

            normal = self.normalise(x, f"h.{n}.ln_2")
            hidden = self.project(normal, layers[f"h.{n}.mlp.c_fc"], activation=gelu)
            self.project(hidden, layers[f"h.{n}.mlp.c_proj"], x, accumulate=True)

        last, logits = self.normalise(x[-1:], "ln_f"), self.empty(1, self.vocabulary)
        for first, table in self.tables.items():
            self.project(last, table, logits[:, first : first + len(table.bias)])
        return logits[0]

    def generate(
        self, prompt: Sequence[int], count: int, top_k: int = 1, seed: int | None = None
    ) -> Iterator[int]:
        """Up to `count` tokens, each drawn from the `top_k` likeliest."""
        tokens, start = list(prompt) or [self.end_of_text], 0
        if len(tokens) + count > self.context:
            raise ValueError(f"{len(tokens)} + {count} tokens are over the limit of {self.context}")
        rng = np.random.default_rng(seed)
        for _ in range(count):
            scores, words = cb.topk(self.logits(tokens, start), top_k)
            # With Gumbel noise added, each score is the greatest as often as its softmax says.
            token = int(words.numpy()[np.argmax(scores.numpy() + rng.gumbel(size=top_k))])
            yield token
            if token == self.end_of_text:
                return
            tokens, start = [token], start + len(tokens)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The quickest way to learn is")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the hub")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--top-k", type=int, default=40, help="1 always takes the likeliest token")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--device")
    args = parser.parse_args(argv)
    if args.top_k < 1:
        parser.error(f"--top-k must be at least 1, not {args.top_k}")

    try:
        model = GPT2(args.model, args.device)
        tokenizer = Tokenizer.from_buffer(
            Path(model_file(args.model, "tokenizer.json")).read_bytes()
        )
    except (OSError, ValueError, SafetensorError, cb.DeviceError) as error:
        parser.error(f"cannot load {args.model}: {error}")
    prompt, began = tokenizer.encode(args.prompt).ids, time.perf_counter()
    try:
        tokens = list(model.generate(prompt, args.tokens, args.top_k, args.seed))
    except ValueError as error:
        parser.error(str(error))
    print(tokenizer.decode(prompt + tokens))
    print(f"\n{len(tokens)} tokens in {time.perf_counter() - began:.2f} s on {model.client.name}")


if __name__ == "__main__":
    main()
