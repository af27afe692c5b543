"""Runs GPT-2 with every linear layer quantized, and compares its next-token predictions with float32.

    pip install 'microtile[examples]'
    python examples/gpt2.py [--model FOLDER] [--text TEXT] [--quantize-activations]

The first run downloads the model, about 550 MB.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from transformers import AutoTokenizer

import microtile as mt

Array: TypeAlias = Any
Linear: TypeAlias = Callable[[Array, str], Array]

TEXT = (
    "The river rises in the mountains and flows south for three hundred miles before it reaches the sea. "
    "For most of the year it is shallow enough to cross on foot, but in spring, when the snow melts, it "
    "floods the valley and leaves behind a layer of rich soil. Farmers have grown wheat and barley there "
    "for thousands of years. The first bridge was built of wood, and it was washed away twice before the "
    "town replaced it with one made of stone. When the railway arrived at the end of the nineteenth "
    "century, the boats that had carried grain to the coast were no longer needed, and many of the people "
    "who had worked on them moved to the city. Today the old warehouses are shops and restaurants, and in "
    "the summer visitors come from all over the world"
)


class Gpt2:
    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        stored = load_file(folder / "model.safetensors")
        self.tensors = {
            name.removeprefix("transformer."): tensor.astype(np.float32, copy=False)
            for name, tensor in stored.items()
        }
        # GPT-2 stores a layer as [K, N].
        self.weights = {
            name.removesuffix(".weight"): tensor.T
            for name, tensor in self.tensors.items()
            if name.startswith("h.") and tensor.ndim == 2
        }
        # The output layer is the embedding. Subtracting its mean row shifts all logits alike, so it changes
        # no prediction, but it matters once rounded: a few nearly constant columns meet activations as large
        # as 200, and NVFP4, which rounds that constant differently in each row, would predict noise.
        embedding = self.tensors["wte.weight"]
        self.weights["output"] = embedding - embedding.mean(0)

    def dense_linear(self, x: Array, layer: str) -> Array:
        return x @ self.weights[layer].T + self.tensors.get(f"{layer}.bias", 0)

    def quantized_linear(self, format: str, quantize_activations: bool) -> Linear:
        weights = {layer: mt.quantize(weight, format) for layer, weight in self.weights.items()}

        def linear(x: Array, layer: str) -> Array:
            a = mt.quantize(x, format) if quantize_activations else x
            return mt.gemm(a, weights[layer], bias=self.tensors.get(f"{layer}.bias"))

        return linear

    def log_probabilities(self, tokens: list[int], linear: Linear) -> Array:
        """For each position, the distribution of the token after it."""
        x = self.tensors["wte.weight"][tokens] + self.tensors["wpe.weight"][: len(tokens)]
        for block in (f"h.{i}" for i in range(self.config["n_layer"])):
            mixed = self.attend(linear(self.normalize(x, f"{block}.ln_1"), f"{block}.attn.c_attn"))
            x = x + linear(mixed, f"{block}.attn.c_proj")
            hidden = gelu(linear(self.normalize(x, f"{block}.ln_2"), f"{block}.mlp.c_fc"))
            x = x + linear(hidden, f"{block}.mlp.c_proj")
        return log_softmax(linear(self.normalize(x, "ln_f"), "output"))

    def normalize(self, x: Array, layer: str) -> Array:
        deviation = np.sqrt(x.var(-1, keepdims=True) + self.config["layer_norm_epsilon"])
        scaled = (x - x.mean(-1, keepdims=True)) / deviation
        return scaled * self.tensors[f"{layer}.weight"] + self.tensors[f"{layer}.bias"]

    def attend(self, qkv: Array) -> Array:
        length = len(qkv)
        q, k, v = qkv.reshape(length, 3, self.config["n_head"], -1).transpose(1, 2, 0, 3)
        scores = np.where(np.tri(length, dtype=bool), q @ k.swapaxes(1, 2) / q.shape[-1] ** 0.5, -np.inf)
        return (np.exp(log_softmax(scores)) @ v).swapaxes(0, 1).reshape(length, -1)


def gelu(x: Array) -> Array:
    """GPT-2 was trained with this approximation, whereas gemm's own "gelu" is exact."""
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))


def log_softmax(x: Array) -> Array:
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="openai-community/gpt2", help="a Hugging Face name or a folder")
    parser.add_argument("--text", default=TEXT)
    parser.add_argument("--quantize-activations", action="store_true")
    arguments = parser.parse_args()

    folder = Path(arguments.model)
    if not folder.is_dir():
        files = ["config.json", "model.safetensors", "tokenizer.json"]
        folder = Path(snapshot_download(arguments.model, allow_patterns=files))
    model = Gpt2(folder)
    tokens = model.tokenizer.encode(arguments.text)
    if not 2 <= len(tokens) <= model.config["n_positions"]:
        parser.error(f"--text must have 2 to {model.config['n_positions']} tokens, got {len(tokens)}")
    expected = model.log_probabilities(tokens, model.dense_linear)

    def report(label: str, predicted: Array) -> None:
        perplexity = np.exp(-predicted[np.arange(len(tokens) - 1), tokens[1:]].mean())
        agreement = (predicted.argmax(-1) == expected.argmax(-1)).mean()
        divergence = (np.exp(expected) * (expected - predicted)).sum(-1).mean()
        following = model.tokenizer.decode([int(predicted[-1].argmax())])
        print(f"{label:<12}{perplexity:>11.2f}{agreement:>16.1%}{divergence:>15.4f}  {following!r}")

    print(f"{len(model.weights)} linear layers, {len(tokens)} tokens\n")
    print(f"{'format':<12}{'perplexity':>11}{'same top token':>16}{'KL divergence':>15}  next token")
    report("float32", expected)
    for format in mt.FORMATS:
        linear = model.quantized_linear(format, arguments.quantize_activations)
        report(format, model.log_probabilities(tokens, linear))


if __name__ == "__main__":
    main()
