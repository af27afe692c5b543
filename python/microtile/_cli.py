"""The `microtile` command. Results go to stdout, progress to stderr, and misuse gives one line."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from . import CompileError, DeviceError, __version__, _bench, _compile, _disassembly, _targets
from ._checkpoint import commands as checkpoint_commands

app = typer.Typer(add_completion=False)

_FAILED = 1
_MISUSED = 2


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Block-scaled GEMM on CPUs and GPUs."""
    if version:
        print(f"microtile {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        raise ValueError("a command is missing: see microtile --help")


@app.command()
def bench(
    file: Annotated[
        Path | None,
        Argument(help="A safetensors file whose matrices are the weights, instead of random ones."),
    ] = None,
    m: Annotated[str, Option("-m", metavar="SIZES", help="Rows of the activations.")] = "1,16,256",
    n: Annotated[
        str | None, Option("-n", metavar="SIZES", help="Rows of the weights.", show_default="4096")
    ] = None,
    k: Annotated[
        str | None, Option("-k", metavar="SIZES", help="Columns of both.", show_default="4096")
    ] = None,
    a: Annotated[
        str | None,
        Option(
            "-a",
            metavar="TYPES",
            help="The activations' dtypes or formats; 'same' follows the weights.",
            show_default="float32 on the CPU, bfloat16 on a GPU",
        ),
    ] = None,
    b: Annotated[str, Option("-b", metavar="TYPES", help="The weights' dtypes or formats.")] = "mxfp4",
    device: Annotated[str, Option(help="cpu, cuda, cuda:N, hip or hip:N.")] = "cpu",
    target: Annotated[
        str | None, Option(help="A model to check there, such as a simulator.", show_default="the device's")
    ] = None,
    precision: Annotated[str, Option(help="highest, high or fast.")] = "high",
    pattern: Annotated[
        str | None, Option("--filter", metavar="REGEX", help="Only the file's matrices whose names match.")
    ] = None,
    transpose: Annotated[
        bool, Option("--transpose", help="The file stores K by N, as GPT-2 does, instead of N by K.")
    ] = False,
    rounds: Annotated[int, Option(min=1, help="How many turns each side is timed for.")] = 7,
    disassembly: Annotated[
        Path | None, Option(metavar="FOLDER", help="Write each kernel's disassembly there.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Check gemm against float64, and time it against a dense product.

    Sizes and types are comma-separated lists, and every combination is run. A wrong result exits with 1.
    """
    weights: Sequence[_bench.Weight]
    if file is None:
        if pattern is not None or transpose:
            raise ValueError("--filter and --transpose need a safetensors file")
        rows, columns = _sizes("4096" if n is None else n, "-n"), _sizes("4096" if k is None else k, "-k")
        weights = [_bench.Weight(n, k) for n in rows for k in columns]
    elif n is not None or k is not None:
        raise ValueError(f"-n and -k cannot be given with a file: the sizes are those in {file}")
    else:
        weights = _bench.weights_in(file, pattern or "", transpose=transpose)

    default_type = "float32" if device == "cpu" else "bfloat16"
    pairings = _bench.pairings(_items(default_type if a is None else a), _items(b))
    cases = _bench.cases(weights, pairings, _sizes(m, "-m"), precision)
    backend = _bench.backend_for(device)
    target = _bench.target_of(backend, target)
    if disassembly is not None:
        # Both would otherwise fail only after a case has been timed.
        _disassembly.disassembler(target)
        disassembly.mkdir(parents=True, exist_ok=True)

    results = []
    for number, case in enumerate(cases, 1):
        print(f"[{number}/{len(cases)}] {case}", file=sys.stderr)
        results.append(_bench.measure(case, backend, rounds, target))
        if disassembly is not None:
            _bench.write_disassembly(results[-1], disassembly)
    (_bench.print_json if as_json else _bench.print_table)(results, backend)

    if wrong := [result for result in results if not result.correct]:
        _complain(f"{len(wrong)} of {len(results)} results are wrong, the first being {wrong[0].case}")
        raise typer.Exit(_FAILED)


@app.command("compile")
def compile_(
    subject: Annotated[str, Argument(help="gemm, quantize, dequantize or FILE.py:FUNCTION.")],
    arguments: Annotated[
        list[str] | None,
        Argument(
            help="VALUE or NAME=VALUE. An array is TYPE:SHAPE, such as bfloat16:16x4096, with any layouts "
            "after further colons; none leaves one out. Other values are Python literals or words."
        ),
    ] = None,
    a: Annotated[
        str | None, Option("-a", metavar="TYPE", help="An operation's first type.", show_default="bfloat16")
    ] = None,
    b: Annotated[str | None, Option("-b", metavar="TYPE", help="Its second.", show_default="mxfp4")] = None,
    m: Annotated[
        int | None, Option("-m", min=0, metavar="SIZE", help="Rows of a.", show_default="16 for gemm")
    ] = None,
    n: Annotated[
        int | None, Option("-n", min=0, metavar="SIZE", help="Rows of b.", show_default="4096")
    ] = None,
    k: Annotated[
        int | None, Option("-k", min=0, metavar="SIZE", help="Columns.", show_default="4096")
    ] = None,
    target: Annotated[
        str | None,
        Option(
            help="Any that `microtile targets` lists, or a simulator.",
            show_default="sm90, or ascend950 with --dialect",
        ),
    ] = None,
    dialect: Annotated[
        str | None,
        Option(metavar="ascendc|pto", help="The language of ascend950's source.", show_default="ascendc"),
    ] = None,
    emit: Annotated[
        str | None,
        Option(
            metavar="KINDS",
            help="Any of report, ir, passes (the IR after each), source, binary, disassembly and cpp (a C++ "
            "header).",
            show_default="report",
        ),
    ] = None,
    after: Annotated[str | None, Option(metavar="PASS", help="Show the IR after this pass.")] = None,
    name: Annotated[str | None, Option(help="The function's name in the C++ header.")] = None,
    output: Annotated[
        str | None,
        Option(
            "-o", "--output", metavar="PATH", help="A file, or a folder if it is one or ends with a slash."
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Give one JSON object instead of text.")] = False,
) -> None:
    """Compile an operation or a @jit function, with no device, and show the work.

    microtile compile gemm -a bfloat16 -b mxfp4 -m 16 activation=relu

    microtile compile kernels.py:scale X=float32:64x64 Y=mxfp8:64x64 rows=32 --emit source
    """
    target = _compile.parse_target(target, dialect)
    kinds = _compile.parse_kinds(emit, after, name)
    args, kwargs = _compile.parse_arguments(arguments or [])
    shorthand = _compile.Shorthand(a, b, m, n, k)
    if subject in _compile.OPERATIONS:
        compiled = _compile.compile_operation(subject, shorthand, args, kwargs, target)
    elif shorthand and ":" in subject:
        raise ValueError(
            "-a, -b, -m, -n and -k are for operations: give a function arrays such as float32:64x64"
        )
    else:
        compiled = _compile.compile_function(subject, args, kwargs, target)
    _compile.write(compiled, kinds, output, after=after, function=name, as_json=as_json)


@app.command()
def targets(
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """List the targets, how far each has been checked, and what this machine can do for it."""
    (_targets.print_json if as_json else _targets.print_table)(_targets.survey())


for _command in checkpoint_commands.inspect, checkpoint_commands.quantize, checkpoint_commands.convert:
    app.command()(_command)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def _sizes(text: str, option: str) -> list[int]:
    if not all(item.isdecimal() and 0 < int(item) < 2**31 for item in _items(text)):
        raise ValueError(f"{option} takes sizes from 1 to 2^31 - 1, separated by commas, got {text!r}")
    return [int(item) for item in _items(text)]


def _complain(message: object) -> None:
    print("microtile:", *str(message).split(), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command line and returns its exit status."""
    try:
        return int(typer.main.get_command(app).main(arguments, "microtile", standalone_mode=False) or 0)
    except (ValueError, OSError) as error:
        _complain(error)
        return _MISUSED
    except (CompileError, DeviceError, MemoryError, _compile.ProgramError) as error:
        _complain(error)
        return _FAILED
    except Exception as error:
        # The parser's errors have no public base class that every version of Typer shares.
        if not hasattr(error, "format_message"):
            raise
        _complain(error.format_message())
        return _MISUSED
