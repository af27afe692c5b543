// Runs small tile programs on the CPU, once with each set of micro-kernels.
#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "format/encoding.hpp"
#include "microtile/kernel.hpp"
#include "targets/cpu/micro_kernels.hpp"

namespace microtile::cpu_test {

namespace T = language;
using Buffers = std::span<const T::Buffer>;
using Bytes = std::vector<std::uint8_t>;

class CpuTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const char* outer = std::getenv("MICROTILE_CPU")) outer_ = outer;
    setenv("MICROTILE_CPU", GetParam().c_str(), 1);
  }
  void TearDown() override { setenv("MICROTILE_CPU", outer_.c_str(), 1); }

  static KernelReport run(const std::vector<Operand>& operands, std::function<void(Buffers)> body) {
    std::vector<Argument> arguments;
    arguments.reserve(operands.size());
    for (const Operand& operand : operands) arguments.emplace_back("array", operand);
    const Program program("cpu_test", std::move(body));
    const CompiledKernel kernel = compile(program, arguments, Target::cpu);
    kernel.launch(arguments);
    return kernel.report();
  }

  Bytes random_bytes(std::int64_t count, int low = 0, int high = 255) {
    Bytes bytes(count);
    for (std::uint8_t& byte : bytes) byte = low + random_() % (high - low + 1);
    return bytes;
  }

  std::vector<float> random_floats(std::int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = std::normal_distribution<float>()(random_);
    return values;
  }

  std::mt19937 random_{1};

 private:
  std::string outer_;
};

inline std::vector<std::string> set_names() {
  std::vector<std::string> names;
  for (const cpu::MicroKernels* kernels : cpu::available_micro_kernels()) names.emplace_back(kernels->name());
  return names;
}

#define FOR_EACH_MICRO_KERNEL_SET(Suite) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(set_names()), [](const auto& set) { return set.param; })

template <class Element>
Tensor wrap(std::vector<Element>& memory, DType dtype, Shape shape, Shape strides = {}) {
  return {memory.data(), dtype, std::move(shape), std::move(strides)};
}

/// Equal bits, or both NaN.
inline bool identical(float a, float b) {
  return float_bits(a) == float_bits(b) || (std::isnan(a) && std::isnan(b));
}

/// A scaled matrix in memory of its own, with an element-by-element reader.
struct ScaledMatrix {
  ScaledMatrix(const Format& format, int rows, int columns)
      : format(format),
        rows(rows),
        columns(columns),
        row_bytes(ceildiv(std::int64_t{columns} * info(format.element).bits, 8)),
        row_blocks(ceildiv(columns, format.block)),
        data(rows * row_bytes, 0xFF),
        scales(rows * row_blocks, 0xFF) {}

  ScaledTensor tensor(ScaledTensorOptions options = {}) {
    return {wrap(data, DType::uint8, {rows, row_bytes}),
            wrap(scales, DType::uint8, {rows, row_blocks}),
            format,
            {rows, columns},
            std::move(options)};
  }

  std::uint32_t code(int row, int column) const {
    const int bits = info(format.element).bits;
    std::uint32_t code = 0;
    for (int bit = 0; bit < bits; ++bit) {
      const int position = column * bits + bit;
      code |= (data[row * row_bytes + position / 8] >> position % 8 & 1U) << bit;
    }
    return code;
  }
  std::uint8_t scale(int row, int column) const { return scales[row * row_blocks + column / format.block]; }
  float value(int row, int column, float factor = 1) const {
    return decode(format.element, code(row, column)) * (decode(format.scale, scale(row, column)) * factor);
  }

  const Format& format;
  int rows;
  int columns;
  std::int64_t row_bytes;
  std::int64_t row_blocks;
  Bytes data;
  Bytes scales;
};

}  // namespace microtile::cpu_test
