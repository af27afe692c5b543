#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <thread>

#include "common.hpp"
#include "ir/trace.hpp"
#include "microtile/microtile.hpp"
#include "runtime/arguments.hpp"

namespace microtile {

template <class Value>
Value parameter(void** parameters, int index) {
  return *static_cast<const Value*>(parameters[index]);
}

/// A test against either vendor's stand-in, which must leave no memory behind and its thread as it was.
class StandIn : public testing::Test {
 protected:
  void SetUp() override { common_.modules = common_.stream_frees = 0; }
  void TearDown() override {
    common_.capturing = nullptr;
    EXPECT_TRUE(stand_in::thread_is_as_new());
    EXPECT_EQ(common_.allocations, 0);
  }

  runtime::BoundArguments bind(const Shape& shape) {
    const std::vector<Argument> arguments = {{"x", Tensor(memory_.data(), DType::bfloat16, shape)}};
    return runtime::bind_arguments(arguments, stand_in::is_hip() ? Target::gfx950 : Target::sm90);
  }

  /// `splits` blocks for every 64 rows of each matrix of one array.
  ir::Kernel example(int splits) {
    const auto body = [&](std::span<const language::Buffer> x) {
      const language::Kernel block({x[0].shape(0), language::ceildiv(x[0].shape(1), 64)}, {.splits = splits});
    };
    return ir::trace("example", {runtime::make_buffer("x", bind({1, 1, 64}).signature[0])}, body);
  }

  /// The example's sizes and strides, which follow its address, and then the number of cores.
  Shape example_parameters(void** values) {
    EXPECT_EQ(parameter<void*>(values, 0), memory_.data());
    return {parameter<int>(values, 1),          parameter<int>(values, 2),
            parameter<int>(values, 3),          parameter<std::int64_t>(values, 4),
            parameter<std::int64_t>(values, 5), parameter<int>(values, 6)};
  }

  /// Eight new threads launch on devices 0 and 1 in turn, while a graph is being captured.
  void expect_one_load_per_device(const std::function<void(int device)>& launch) {
    common_.capturing = context_.stream;
    std::array<std::thread, 8> threads;
    for (int i = 0; i < std::ssize(threads); ++i) {
      threads[i] = std::thread([&launch, i] {
        EXPECT_NO_THROW(launch(i % 2));
        EXPECT_TRUE(stand_in::thread_is_as_new());
      });
    }
    for (std::thread& thread : threads) thread.join();
    EXPECT_EQ(common_.modules, 2);
  }

  stand_in::Common& common_ = stand_in::common();
  alignas(16) std::array<char, 16> memory_{};
  Context context_{.stream = this};
};

}  // namespace microtile
