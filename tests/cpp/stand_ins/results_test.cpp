// The life of a result's memory, which is the same on both vendors' GPUs. Each stand-in's tests include
// these.
#include <optional>
#include <utility>

#include "fixture.hpp"

namespace microtile {
namespace {

using Results = StandIn;

Tensor result(const Context& context = {}) {
  return Tensor::empty({4}, DType::float32, stand_in::is_hip() ? Device::hip() : Device::cuda(), context);
}

TEST_F(Results, AreFreedWithoutTheirStream) {
  result(context_);
  EXPECT_EQ(common_.stream_frees, 0);
}

TEST_F(Results, LiveAsLongAsAGraphThatWritesThem) {
  common_.capturing = context_.stream;
  result(context_);
  common_.capturing = nullptr;
  result();
  EXPECT_EQ(common_.allocations, 1);
  for (const auto& destroy : std::exchange(common_.graph_destructors, {})) destroy();
  result();
}

TEST_F(Results, CanBeDroppedDuringACapture) {
  std::optional<Tensor> earlier = result();
  common_.capturing = context_.stream;
  earlier.reset();
  EXPECT_EQ(common_.stream_frees, 0);
  EXPECT_EQ(common_.allocations, 1);
  common_.capturing = nullptr;
  result();
}

}  // namespace
}  // namespace microtile
