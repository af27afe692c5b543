"""Random valid tile programs give the oracle's results exactly, or are refused by name.

MICROTILE_SEEDS=1000:2000 runs those seeds in place of each target's sample.
"""

import os
import re

import pytest

import microtile as mt
from devices import Device
from random_programs import generate
from targets import TARGETS, Target


def seeds(default_count):
    start, _, stop = os.environ.get("MICROTILE_SEEDS", f"0:{default_count}").partition(":")
    return range(int(start), int(stop or int(start) + 1))


def refusal(program, function, target, placed):
    """Why the target refuses a program, if it does. An error that names none of its lines is raised."""
    try:
        target.compile(function, *placed)
    except mt.CompileError as error:
        match = re.match(rf".*program_{program.seed}\.py:(\d+): (.+)", str(error))
        if match is None or int(match[1]) > program.source.count("\n"):
            raise
        return f"seed {program.seed}, line {match[1]}: {match[2]}"
    return None


@pytest.mark.parametrize(
    ("target", "seed"),
    [pytest.param(name, seed, marks=row.marks) for name, row in TARGETS.items() for seed in seeds(row.seeds)],
    indirect=["target"],
)
def test_a_program_is_right_or_refused_by_name(target, seed, tmp_path):
    program = generate(seed)
    with program.shown_on_failure():
        function, placed = program.load(tmp_path), program.place(target)
        if reason := refusal(program, function, target, placed):
            assert target.name != "cpu", f"the CPU has no limit that a valid program could pass: {reason}"
            pytest.skip(reason)
        target.run(function, *placed)
        program.check(placed)


@pytest.mark.parametrize("count", [100, pytest.param(TARGETS["sm90"].seeds, marks=pytest.mark.gpu)])
def test_sm90_accepts_nine_programs_in_ten(count, tmp_path):
    target, reasons = Target("sm90", Device()), []
    for program in map(generate, seeds(count)):
        with program.shown_on_failure():
            reasons.append(refusal(program, program.load(tmp_path), target, program.place(target)))
    assert reasons.count(None) >= 0.9 * len(reasons), "\n".join(filter(None, reasons))


def test_the_sample_uses_the_whole_language():
    text = "".join(generate(seed).body for seed in range(TARGETS["cpu"].seeds))
    patterns = [
        *(rf"T\.{name}\)" for name in (*mt.FORMATS, "float16", "bfloat16", "e4m3", "e5m2", "int8", "int32")),
        *(rf"alloc_\w+\(\({size}, " for size in (8, 16, 24, 40, 64, 96, 128, 144)),
        *(f"num_stages={stages}" for stages in range(1, 6)),
        *(
            f"{name}="
            for name in ("transpose", "transpose_A", "scale", "relu", "atomic_add", "offset", "rule")
        ),
        *(rf"T\.{name}\(" for name in ("If", "serial", "unroll", "quantize", "dequantize", "reduce_absmax")),
        *("misaligned", "columns,", "fractal", "stepped", "interleaved", "blocks down the columns"),
        *(
            r"Pipelined\(table",
            r"Pipelined\(T.ceildiv",
            r"Pipelined\((0|1, [01]\b)",
            r"\n {12}for \w+ in T.Pipelined",
        ),
        *(r"gemm\(f", r"\[c, r\]", r"dim=0", r"dim=1", r"alloc_shared\(\(\d, \d+, \d+\)", r"part\d = "),
    ]
    assert [pattern for pattern in patterns if not re.search(pattern, text)] == []
