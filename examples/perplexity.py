"""A language model's perplexity on a text, with its weights in each format.

    pip install 'microtile[transformers]'
    python examples/perplexity.py TEXT_FILE [--model NAME] [--formats nvfp4 mxfp4:even] [--quantize-inputs]

The embeddings and the output layer stay dense.
"""

import argparse
import copy
import re
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import microtile as mt
import microtile.torch as mtt


def perplexity(model: Any, windows: Any) -> float:
    with torch.no_grad():
        losses = [model(window, labels=window, use_cache=False).loss for window in windows.split(1)]
    return float(torch.stack(losses).mean().exp())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    parser.add_argument("--formats", nargs="+", default=mt.FORMATS, metavar="FORMAT[:RULE]")
    parser.add_argument("--quantize-inputs", action="store_true", help="in the weights' format and rule")
    parser.add_argument("--windows", type=int, default=8)
    parser.add_argument("--length", type=int, default=512, help="tokens in a window")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    # Line breaks inside a paragraph cannot be predicted, whatever the format.
    text = re.sub(r"(?<!\n)\n(?!\n)", " ", arguments.text.read_text(encoding="utf-8"))
    count = arguments.windows * arguments.length
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer.encode(text, truncation=True, max_length=count)
    if len(tokens) < count:
        parser.error(f"{arguments.text} has {len(tokens)} tokens, and the windows need {count}")
    windows = torch.tensor(tokens, device=arguments.device).view(arguments.windows, -1)
    dense = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(arguments.device)

    baseline = perplexity(dense, windows)
    print(f"{'format':<18}{'perplexity':>11}\n{'float32':<18}{baseline:>11.2f}", flush=True)
    for choice in arguments.formats:
        format, _, rule = choice.partition(":")
        inputs = {"input_format": format, "input_rule": rule or None} if arguments.quantize_inputs else {}
        result = perplexity(mtt.quantize_(copy.deepcopy(dense), format, rule=rule or None, **inputs), windows)
        print(f"{choice:<18}{result:>11.2f}{result / baseline - 1:>+9.1%}", flush=True)


if __name__ == "__main__":
    main()
