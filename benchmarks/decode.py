"""Tokens per second of a model shaped like Llama 3 8B, in BF16 and with packed weights, under CUDA graphs.

    python benchmarks/decode.py [--formats mxfp4 nvfp4] [--batches 1 16]

One graph holds a whole greedy step, and feeds itself its token and position. Only the linear layers differ
between the models. The weights are random, since their values do not change the time.
"""

import argparse
import copy
import statistics
import time

import torch
from torch import nn

import microtile.torch as mtt

HEAD = 128
GROUP = 4  # Query heads to each head of keys.


def fused(function):
    """One kernel where eager PyTorch would launch several."""
    return torch.compile(function, fullgraph=True, dynamic=False)


@fused
def add_and_normalize(residual, update, weight):
    total = residual + update
    return total, nn.functional.rms_norm(total, weight.shape, weight, 1e-5)


@fused
def rotate_and_cache(qkv, turns, position, cache):
    """Returns the queries, `[batch, key heads, GROUP, HEAD]`."""
    heads = qkv.view(*cache.shape[1:3], GROUP + 2, HEAD)
    cos, sin = turns[position].unbind(1)
    rotated = (heads * cos + heads.roll(HEAD // 2, -1) * sin).to(qkv.dtype)
    cache.index_copy_(3, position, torch.stack([rotated[:, :, GROUP, None], heads[:, :, GROUP + 1, None]]))
    return rotated[:, :, :GROUP]


@fused
def masked_softmax(scores, position):
    is_future = torch.arange(scores.shape[-1], device=scores.device) > position
    return (scores * HEAD**-0.5).masked_fill(is_future, -torch.inf).softmax(-1)


@fused
def gate(gate_up):
    gates, ups = gate_up.chunk(2, -1)
    return nn.functional.silu(gates) * ups


class Block(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        inner = hidden * 7 // 2
        self.norms = nn.Parameter(torch.ones(2, hidden))
        self.qkv = nn.Linear(hidden, hidden // GROUP * (GROUP + 2), bias=False)
        self.out = nn.Linear(hidden, hidden, bias=False)
        self.gate_up = nn.Linear(hidden, 2 * inner, bias=False)
        self.down = nn.Linear(inner, hidden, bias=False)

    def forward(self, residual, update, turns, position, cache):
        residual, x = add_and_normalize(residual, update, self.norms[0])
        queries = rotate_and_cache(self.qkv(x), turns, position, cache)
        mixed = masked_softmax(queries @ cache[0].mT, position) @ cache[1]
        residual, x = add_and_normalize(residual, self.out(mixed.flatten(1)), self.norms[1])
        return residual, self.down(gate(self.gate_up(x)))


class Model(nn.Module):
    def __init__(self, layers, hidden, vocabulary, context):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, hidden)
        self.blocks = nn.ModuleList(Block(hidden) for _ in range(layers))
        self.norm = nn.Parameter(torch.ones(hidden))
        self.lm_head = nn.Linear(hidden, vocabulary, bias=False)
        speeds = 5e5 ** -(torch.arange(0, HEAD, 2).float() / HEAD)
        angles = torch.arange(context).float().outer(torch.cat([-speeds, speeds]))
        self.register_buffer("turns", torch.stack([angles.cos(), angles.sin()], 1))

    def forward(self, tokens, position, caches):
        update = self.embedding(tokens)
        residual = torch.zeros_like(update)
        for block, cache in zip(self.blocks, caches, strict=True):
            residual, update = block(residual, update, self.turns, position, cache)
        return self.lm_head(add_and_normalize(residual, update, self.norm.data)[1])


class Generation:
    """A batch of sequences whose caches are full but for the steps to come."""

    def __init__(self, model, batch, steps):
        torch.manual_seed(0)
        (vocabulary, hidden), context = model.embedding.weight.shape, len(model.turns)
        self.model, self.steps, self.start = model, steps, context - steps
        self.caches = [torch.randn(2, batch, hidden // HEAD // GROUP, context, HEAD) for _ in model.blocks]
        self.prompt = torch.randint(vocabulary, (batch,))
        self.tokens, self.position = self.prompt.clone(), torch.tensor([self.start])
        self.step()
        if self.tokens.is_cuda:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self.step()
            self.step = graph.replay

    def step(self):
        self.logits = self.model(self.tokens, self.position, self.caches)
        torch.argmax(self.logits, -1, out=self.tokens)
        self.position += 1

    def run(self, steps):
        """Seconds for each step, until the last tokens are on the host."""
        self.tokens.copy_(self.prompt)
        self.position.fill_(self.start).item()
        began = time.perf_counter()
        for _ in range(steps):
            self.step()
        self.tokens.tolist()
        return (time.perf_counter() - began) / steps

    def first_logits(self):
        self.run(1)
        return self.logits.float()

    def tokens_per_second(self):
        return len(self.tokens) / statistics.median(self.run(self.steps) for _ in range(3))


def decoded(packed, dense):
    """`dense`, with the values of the packed weights."""
    model = copy.deepcopy(dense)
    for name, layer in packed.named_modules():
        if isinstance(layer, mtt.Linear):
            model.get_submodule(name).weight.copy_(layer.weight)
    return model


def report(label, model, arguments, baselines=None, reference=None):
    gigabytes = sum(tensor.nbytes for tensor in model.state_dict().values()) / 1e9
    rates, cells, error = [], [], 0.0
    for index, batch in enumerate(arguments.batches):
        generation = Generation(model, batch, arguments.steps)
        if reference is not None:
            want = Generation(reference, batch, arguments.steps).first_logits()
            error = max(
                error, float(((generation.first_logits() - want).norm() / want.norm()).nan_to_num(torch.inf))
            )
        rates.append(generation.tokens_per_second())
        cells.append(f"{rates[-1]:>12.0f}{rates[-1] / (baselines or rates)[index]:>6.2f}x")
    print(f"{label:<22}{gigabytes:>6.1f}{''.join(cells)}{error:>10.1e}", flush=True)
    # BF16's own rounding, through every layer, comes to about 1e-2. Quantizing to four bits comes to 1e-1.
    if error > 5e-2:
        raise SystemExit(f"{label}: the logits differ from those of the same weights in BF16")
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--formats", nargs="+", default=["mxfp4", "nvfp4", "mxfp8"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--context", type=int, default=1024, help="tokens that attention reads")
    parser.add_argument("--steps", type=int, default=32)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--hidden", type=int, default=4096, help=f"a multiple of {HEAD * GROUP}")
    parser.add_argument("--vocabulary", type=int, default=128256)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()

    torch.set_default_dtype(torch.bfloat16)
    with torch.device(arguments.device):
        dense = Model(arguments.layers, arguments.hidden, arguments.vocabulary, arguments.context)
        dense.requires_grad_(False)
        batches = "".join(f"{f'batch {batch}':>12}{'':7}" for batch in arguments.batches)
        print(f"{'tokens per second':<22}{'GB':>6}{batches}{'error':>10}")
        baselines = report("bfloat16", dense, arguments)
        for format in arguments.formats:
            packed = mtt.quantize_(copy.deepcopy(dense), format)
            report(format, packed, arguments, baselines, decoded(packed, dense))
            mtt.quantize_(packed, format, only="lm_head")
            report(f"{format}, lm_head too", packed, arguments, baselines, decoded(packed, dense))


if __name__ == "__main__":
    main()
