#include <array>

#include "operands.hpp"

namespace microtile::operands {
namespace {

TEST(GroupedGemm, EqualsALoopOverExperts) {
  std::array<std::int32_t, 5> ends = {0, 3, 3, 132, 132};
  const Tensor offsets(ends.data(), DType::int32, {5});
  const Tensor a = random_dense({134, 64}, 1);
  const ScaledTensor b = random_scaled({5, 24, 64}, "mxfp4", 2);

  Values expected = product(a.slice(0, 0, 3), b[1]);
  const Values rest = product(a.slice(0, 3, 132), b[3]);
  expected.insert(expected.end(), rest.begin(), rest.end());
  expected.resize(std::size_t{134} * 24);
  EXPECT_EQ(values_of(grouped_gemm(a, b, offsets)), expected);
  EXPECT_EQ(explain(grouped_gemm, a, b, offsets, {.target = Target::sm90}).kernels.size(), 1);
}

TEST(GroupedGemm, RefusesOffsetsOnAnotherDevice) {
  std::int32_t end = 1;
  const Tensor offsets = as_if_on_gpu({&end, DType::int32, {1}});
  EXPECT_REFUSED(ValueError, grouped_gemm(random_dense({1, 8}, 1), random_dense({1, 8, 8}, 2), offsets),
                 "offsets is on cuda:0 but a is on cpu");
}

}  // namespace
}  // namespace microtile::operands
