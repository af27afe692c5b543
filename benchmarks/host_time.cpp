// The host's time for a warm call of gemm from C++: BF16 x MXFP4, with an output that the caller owns.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <microtile/microtile.hpp>
#include <vector>

namespace mt = microtile;

int main() {
  // Few enough that the driver's queue never fills, which would time the GPU.
  constexpr int kCalls = 200;
  constexpr int kTurns = 51;
  const mt::Device gpu = mt::Device::cuda();
  const mt::Operand x = mt::Tensor::empty({16, 4096}, mt::DType::bfloat16, gpu);
  const mt::Operand w = mt::ScaledTensor(mt::Tensor::empty({4096, 2048}, mt::DType::uint8, gpu),
                                         mt::Tensor::empty({4096, 128}, mt::DType::uint8, gpu),
                                         mt::parse_format("mxfp4"), {4096, 4096});
  const mt::Tensor y = mt::Tensor::empty({16, 4096}, mt::DType::bfloat16, gpu);
  const mt::GemmOptions options{.out = y};

  std::vector<double> times;
  for (int turn = 0; turn < kTurns; ++turn) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) mt::gemm(x, w, options);
    const std::chrono::duration<double, std::micro> spent = std::chrono::steady_clock::now() - start;
    times.push_back(spent.count() / kCalls);
    // A copy to the host waits for the GPU.
    y.to(mt::Device::cpu());
  }
  std::sort(times.begin(), times.end());
  std::cout << "gemm from C++: " << times[kTurns / 2] << " us\n";
}
