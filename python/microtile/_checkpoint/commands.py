"""`microtile inspect`, `quantize` and `convert`."""

import json
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from . import architecture, conventions, quantizing, reports, saving
from .conventions.compressed_tensors import transformers_limits
from .entries import Decoded
from .loading import Contents, load, survey

_DAMAGED = 1

_Model = Annotated[str, Argument(help="A folder, a safetensors or GGUF file, or a name on the hub.")]
_Revision = Annotated[str | None, Option(help="A branch, tag or commit of a model on the hub.")]
_Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
_Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace a checkpoint at OUTPUT, with its side files.")
]
_ShardSize = Annotated[
    str | None,
    Option(
        metavar="SIZE",
        help="Such as 2GB. A shard is held in memory until it is full.",
        show_default="as the input's",
    ),
]
_CONVENTIONS = "compressed-tensors, modelopt, or gpt-oss for that model's experts."


def inspect(
    model: _Model,
    tensors: Annotated[bool, Option("--tensors", help="List every tensor.")] = False,
    quick: Annotated[bool, Option("--quick", help="Check headers and shapes, and read no values.")] = False,
    revision: _Revision = None,
    as_json: _Json = False,
) -> None:
    """List a checkpoint's convention, formats, bits per weight and damage.

    Damage exits with 1.
    """
    contents = survey(model, revision)
    if not quick:
        with _progress("checking", contents) as track:
            for name in track(contents.entries):
                with contents.damage.noted():
                    contents.entries[name].check_values()
    report = reports.inspection(contents)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        reports.print_inspection(report, tensors=tensors, values_checked=not quick)
    if report["damage"]:
        raise typer.Exit(_DAMAGED)


def quantize(
    model: _Model,
    output: Annotated[
        Path | None, Argument(help="The folder to write. Without it, only the errors are reported.")
    ] = None,
    format: Annotated[
        str | None,
        Option(
            "-f",
            "--format",
            metavar="FORMATS",
            help="One to write, or several to compare, separated by commas.",
            show_default="comparing mxfp4, nvfp4, mxfp6_e2m3 and mxfp8",
        ),
    ] = None,
    rule: Annotated[
        str | None,
        Option(metavar="RULES", help="For MX formats: floor, ceil, even or rceil.", show_default="floor"),
    ] = None,
    convention: Annotated[str | None, Option(help=_CONVENTIONS, show_default="compressed-tensors")] = None,
    ignore: Annotated[
        list[str] | None,
        Option(
            metavar="PATTERN",
            help="Leave these layers dense: parts of a name, such as down_proj or 'layers.0.*', or re:REGEX. "
            "May be repeated.",
        ),
    ] = None,
    include: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Quantize these embeddings, heads or routers too. May be repeated."),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw each layer's error, as PNG, SVG or PDF.")
    ] = None,
    max_shard_size: _ShardSize = None,
    overwrite: _Overwrite = False,
    revision: _Revision = None,
    as_json: _Json = False,
) -> None:
    """Quantize a dense model's weights, or compare formats and rules by each layer's error.

    microtile quantize MODEL OUTPUT --format nvfp4 --ignore 'layers.0.*'

    microtile quantize MODEL --format mxfp4,nvfp4 --rule floor,even --plot errors.png
    """
    formats = _items(format or "mxfp4,nvfp4,mxfp6_e2m3,mxfp8")
    recipes = quantizing.recipes(formats, None if rule is None else _items(rule))
    writer = None
    if output is not None:
        writer = conventions.writer_for(convention or "compressed-tensors")
        if len(recipes) > 1:
            raise ValueError(
                "a checkpoint takes one --format and one --rule: leave out OUTPUT to compare several"
            )
        if recipes[0].format not in writer.formats:
            raise ValueError(
                f"{writer.convention} cannot hold {formats[0]}: it has {', '.join(writer.formats)}"
            )
    elif convention or max_shard_size or overwrite:
        raise ValueError("--convention, --max-shard-size and --overwrite need an OUTPUT folder")
    if plot is not None:
        reports.check_plot(plot)

    source = load(model, revision=revision)._contents
    plan = quantizing.Plan(source, recipes, ignore or [], include or [], writer)
    with _unwinding_on_signals(), _progress("quantizing", source) as track:
        if output is not None and writer is not None:
            plan.write(output, writer, max_shard_size, overwrite, track)
        else:
            plan.compare(track)

    report = reports.errors(plan)
    if output is not None and writer is not None:
        if declared := writer.activation_for(recipes[0].format, ""):
            _note(saving.describe_change("", declared, len(plan.layers)))
        report["output"] = _written(output, source)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        (reports.print_errors if output is None else reports.print_quantized)(report)
    if plot is not None:
        reports.plot_errors(report, plot)


def convert(
    model: _Model,
    output: Annotated[Path, Argument(help="The folder to write.")],
    convention: Annotated[str, Option("--convention", "--to", help=_CONVENTIONS)] = "compressed-tensors",
    dense_embeddings: Annotated[
        bool, Option("--dense-embeddings", help="Decode packed embeddings, as MLX has, to bfloat16.")
    ] = False,
    max_shard_size: _ShardSize = None,
    overwrite: _Overwrite = False,
    revision: _Revision = None,
    as_json: _Json = False,
) -> None:
    """Write a quantized model in another convention, with its codes and scales as they are."""
    conventions.writer_for(convention)
    checkpoint = load(model, revision=revision)
    if not checkpoint._contents.scaled:
        raise ValueError(f"{model} has no block-scaled weights: microtile quantize makes them")
    for entry in checkpoint._contents.scaled:
        if dense_embeddings and architecture.is_embedding(entry.name):
            checkpoint._contents.entries[entry.name] = Decoded(entry.name, entry.data, entry)
    with _unwinding_on_signals(), _progress("converting", checkpoint._contents) as track:
        changed = saving.write(
            output, checkpoint, convention, max_shard_size=max_shard_size, overwrite=overwrite, track=track
        )
    for (wanted, declared), count in changed.items():
        _note(saving.describe_change(wanted, declared, count))
    report = _written(output, checkpoint._contents)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        reports.print_written(report)


def _written(output: Path, source: Contents) -> reports.Report:
    """Reads the headers back, and warns of what transformers would misread."""
    contents = survey(output)
    contents.damage.raise_first()
    if source.convention == "gguf":
        _note("the tensors keep GGUF's names and have no model's config, so transformers cannot load them")
    elif contents.convention == "compressed-tensors":
        for limit in transformers_limits(contents.entries.values(), contents.config.get("model_type")):
            _note(f"transformers 5.27 {limit}")
    return reports.written(contents)


def _note(message: str) -> None:
    print("microtile:", message, file=sys.stderr)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


@contextmanager
def _progress(doing: str, contents: Contents) -> Iterator[quantizing.Track]:
    """A bar on a terminal's stderr, by bytes."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = *progress.Progress.get_default_columns(), progress.DownloadColumn()
    bar = progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)

    def track(names: Iterable[str]) -> Iterator[str]:
        sizes = {name: contents.entries[name].nbytes for name in names}
        task = bar.add_task(doing, total=sum(sizes.values()))
        for name, size in sizes.items():
            yield name
            bar.advance(task, size)

    with bar:
        yield track


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Being terminated, or losing the terminal, removes unfinished output as Ctrl-C does."""
    fatal = [
        number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in fatal:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
