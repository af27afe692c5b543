"""Kernels that are written in Python and called from C++.

MICROTILE_PREFIX names a CMake install of this checkout to build against; `./dev test` sets it.
"""

import os
import re
import subprocess

import numpy as np
import pytest

import checks
import export_programs
import microtile as mt
import microtile.language as T
import oracle
from devices import Device

CASES = export_programs.cases()

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(exported LANGUAGES CXX)
find_package(microtile REQUIRED)
add_executable(main main.cpp)
target_compile_options(main PRIVATE -Wall -Wextra -Werror)
target_link_libraries(main PRIVATE microtile::microtile)
"""

PRELUDE = """
#include <deque>
#include <fstream>
#include <iterator>

namespace mt = microtile;

std::deque<std::pair<std::string, mt::Tensor>> loaded;

std::streamsize bytes(const mt::Tensor& tensor) { return tensor.size() * mt::info(tensor.dtype()).bits / 8; }

mt::Tensor load(const std::string& file, const char* type, const mt::Shape& shape) {
  const mt::Tensor tensor = mt::Tensor::empty(shape, mt::parse_dtype(type));
  std::ifstream(file).read(static_cast<char*>(tensor.data()), bytes(tensor));
  return loaded.emplace_back(file, tensor).second;
}

void attempt(const char* file, const std::function<void()>& call) {
  try {
    call();
  } catch (const std::exception& error) {
    std::ofstream(file) << error.what();
  }
}
"""

# These use the arguments of the case "matmul", in other ways than it was traced with.
FURTHER_CALLS = """
  const auto simulated = load("simulated", "float32", {70, 90});
  matmul(matmul0, matmul1, simulated, mt::Target::sim_sm90);
  const auto strided = load("strided", "float32", {90, 35});
  matmul(matmul0.slice(0, 0, 70, 2), matmul1, strided.T());
  attempt("type", [&] { matmul(matmul1, matmul1, matmul3); });
  attempt("rank", [&] { matmul(matmul0, matmul1, matmul3.view({6300})); });
  attempt("absent", [&] { matmul(matmul0, std::nullopt, matmul3); });
  attempt("axis", [&] { products(products0, products1.T(), products2, products3, products4); });
  attempt("factor", [&] { no_factor(matmul0, matmul1, matmul3); });
  attempt("line", [&] { too_large_compile(matmul0, matmul1, matmul3, mt::Target::sm90); });
  attempt("other_binary", [&] { matmul_compile(matmul0, matmul1, strided.T(), mt::Target::sm90).binary(); });
  std::ofstream("binary") << matmul_compile(matmul0, matmul1, matmul3, mt::Target::sm90).binary();
  for (const auto& [file, tensor] : loaded) {
    std::ofstream(file + ".out").write(static_cast<const char*>(tensor.data()), bytes(tensor));
  }
"""


def arrays_of(name, operand):
    if not isinstance(operand, mt.ScaledTensor):
        return {name: operand}
    parts = {"data": operand.data, "scales": operand.scales, "factor": operand.global_scale}
    return {f"{name}_{part}": array for part, array in parts.items() if array is not None}


def in_cpp(name, operand, folder):
    """Saves an operand, and returns the C++ that loads it."""
    loads = []
    for file, array in arrays_of(name, operand).items():
        (folder / file).write_bytes(array.tobytes())
        loads.append(f'load("{file}", "{array.dtype.name}", {{{", ".join(map(str, array.shape))}}})')
    if not isinstance(operand, mt.ScaledTensor):
        return loads[0]
    data, scales, factor, *_ = *loads, "std::nullopt"
    options = f".global_scale = {factor}, .axis = {operand.axis}"
    shape = ", ".join(map(str, operand.shape))
    format = f'mt::parse_format("{operand.format}")'
    return f"mt::ScaledTensor({data}, {scales}, {format}, {{{shape}}}, {{{options}}})"


def compiled(name):
    function, target, make_arguments = CASES[name]
    return function.compile(*make_arguments(), target=target)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Builds one program that calls every case, runs it without NVRTC, and returns its folder."""
    if "MICROTILE_PREFIX" not in os.environ:
        pytest.skip("no CMake install: set MICROTILE_PREFIX")
    folder = tmp_path_factory.mktemp("export")
    x, w, _, y = CASES["matmul"][2]()
    plain = mt.ScaledTensor(w.data, w.scales, w.format, w.shape)
    kernels = {name: compiled(name) for name in CASES} | {
        "no_factor": export_programs.matmul.compile(x, plain, None, y),
        "too_large": export_programs.matmul.compile(x, w, None, y, bk=4096),
    }
    lines = []
    for name, kernel in kernels.items():
        try:
            (folder / f"{name}.hpp").write_text(kernel.to_cpp(name), "ascii")
        except mt.DeviceError as error:
            pytest.skip(str(error))
        lines.append(f'#include "{name}.hpp"')
    lines += [PRELUDE, "int main() {"]
    for name, (_, _, make_arguments) in CASES.items():
        given = {f"{name}{i}": value for i, value in enumerate(make_arguments()) if value is not None}
        lines += [f"  const auto {key} = {in_cpp(key, value, folder)};" for key, value in given.items()]
        arguments = ", ".join(given)
        lines.append(f"  {name}({arguments});")
        lines.append(f'  std::ofstream("{name}.ir") << {name}_compile({arguments}, mt::Target::cpu).ir();')
    (folder / "main.cpp").write_text("\n".join([*lines, FURTHER_CALLS, "}"]))
    (folder / "CMakeLists.txt").write_text(PROJECT)

    subprocess.run(
        ["cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={os.environ['MICROTILE_PREFIX']}"],
        cwd=folder,
        check=True,
    )
    subprocess.run(["cmake", "--build", "build"], cwd=folder, check=True)
    subprocess.run(
        ["build/main"], cwd=folder, check=True, env=os.environ | {"MICROTILE_NVRTC": str(folder / "none.so")}
    )
    return folder


def numbered_axes(ir):
    """A map's axes are its own, so their names mean nothing."""

    def renumbered(line):
        found = re.match(r"\s*map (.*?) in ", line)
        axes = found[1].split(", ") if found else []
        return re.sub(r"\w+", lambda word: f"#{axes.index(word[0])}" if word[0] in axes else word[0], line)

    return [renumbered(line) for line in ir.splitlines()]


@pytest.mark.parametrize("name", CASES)
def test_a_header_traces_the_same_program(results, name):
    assert numbered_axes((results / f"{name}.ir").read_text()) == numbered_axes(compiled(name).ir)


@pytest.mark.parametrize("name", CASES)
def test_a_header_gives_the_same_bytes(results, name):
    function, _, make_arguments = CASES[name]
    arguments = make_arguments()
    function(*arguments)
    for i, operand in enumerate(arguments):
        for file, array in arrays_of(f"{name}{i}", operand).items() if operand is not None else ():
            assert (results / f"{file}.out").read_bytes() == array.tobytes(), file


def test_one_header_serves_other_targets_sizes_and_strides(results):
    x, w, _, _ = CASES["matmul"][2]()
    expected = oracle.gemm(x, Device().get(w))
    for file in "matmul3", "simulated":
        checks.assert_close(np.fromfile(results / f"{file}.out", np.float32).reshape(70, 90), expected)
    checks.assert_close(np.fromfile(results / "strided.out", np.float32).reshape(90, 35).T, expected[::2])


def test_machine_code_serves_its_own_signature_without_nvrtc(results):
    assert (results / "binary").read_bytes() == compiled("matmul").binary
    assert "NVRTC" in (results / "other_binary").read_text()


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("type", "matmul: A must be bfloat16 of rank 2, got nvfp4 of rank 2"),
        ("rank", "matmul: C must be float32 of rank 2, got float32 of rank 1"),
        ("absent", "matmul: B must be nvfp4 of rank 2 with a global_scale, got nothing"),
        ("axis", "products: B must be mxfp8_e4m3 of rank 2 with axis=-2, got mxfp8_e4m3 of rank 2:"),
        ("factor", "matmul: B must be nvfp4 of rank 2, got nvfp4 of rank 2 with a global_scale"),
    ],
)
def test_other_arguments_are_refused(results, file, message):
    assert message in (results / file).read_text()


def test_a_refusal_names_the_python_line(results):
    with pytest.raises(mt.CompileError, match=r"export_programs\.py:\d+") as refusal:
        export_programs.matmul.compile(*CASES["matmul"][2](), bk=4096, target="sm90")
    assert (results / "line").read_text() == str(refusal.value)


def test_a_function_is_named_after_its_kernel_unless_cpp_forbids_it():
    assert "inline void moves(" in compiled("moves").to_cpp()
    assert "inline void delete_2(" in compiled("delete_2").to_cpp()
    for name in "class", "f(); //", "EOF":
        with pytest.raises(ValueError, match="must be a C\\+\\+ identifier"):
            compiled("moves").to_cpp(name)


def test_shared_values_are_written_once():
    @mt.jit
    def squares(X):
        with T.Kernel(1):
            for i in T.Parallel(8):
                x = X[i]
                for _ in range(12):
                    x = x * x
                X[i] = x

    assert squares.compile(np.ones(8, np.float32)).to_cpp().count(" * ") == 12
