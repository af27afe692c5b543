// Built against an installed microtile, as a user's program is.
#include <iostream>
#include <microtile/microtile.hpp>
#include <vector>

namespace mt = microtile;

int main() {
  std::vector<float> activations(64, 0.5F);
  std::vector<float> weights(64, 3.0F);
  const mt::Tensor x(activations.data(), mt::DType::float32, {1, 64});
  const mt::Tensor w(weights.data(), mt::DType::float32, {1, 64});
  const auto y = std::get<mt::Tensor>(mt::gemm(x, mt::quantize(w, mt::parse_format("mxfp4"))));
  const float product = *static_cast<const float*>(y.data());
  std::cout << "64 x 0.5 x 3 = " << product << '\n';
  return product == 96.0F ? 0 : 1;
}
