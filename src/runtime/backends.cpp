// The table of targets.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "microtile/error.hpp"
#include "microtile/kernel.hpp"
#include "runtime/backend.hpp"
#include "sim/ascend/simulation.hpp"
#include "sim/cuda/simulation.hpp"
#include "sim/hip/simulation.hpp"
#include "targets/ascend/passes.hpp"
#include "targets/cuda/nvrtc.hpp"
#include "targets/hip/launcher.hpp"
#include "targets/hip/module.hpp"
#include "targets/hip/toolchain.hpp"

namespace microtile {
namespace runtime {
namespace {

class CudaKernel final : public GpuKernel {
 public:
  explicit CudaKernel(cuda::Module module) : launcher_(std::move(module)) {}

  const Module& module() const override { return launcher_.module(); }
  unsigned count_blocks(Arrays arrays, int num_cores) const override {
    return launcher_.parameters().count_blocks(arrays, num_cores);
  }
  void launch(const std::string& binary, unsigned num_blocks, Arrays arrays, int device,
              void* stream) const override {
    launcher_.launch(binary, num_blocks, arrays, cuda::open_gpu(device), stream);
  }
  std::string host_source() const override { return sim::cuda::host_source(launcher_.module()); }
  Simulation load_simulation(const std::string& binary) const override {
    return std::bind_front(&sim::cuda::Simulation::run, sim::cuda::Simulation(launcher_, binary));
  }

 private:
  cuda::Launcher launcher_;
};

class HipKernel final : public GpuKernel {
 public:
  explicit HipKernel(Module module) : launcher_(std::move(module)) {}

  const Module& module() const override { return launcher_.module(); }
  unsigned count_blocks(Arrays arrays, int num_cores) const override {
    return launcher_.parameters().count_blocks(arrays, num_cores);
  }
  void launch(const std::string& binary, unsigned num_blocks, Arrays arrays, int device,
              void* stream) const override {
    launcher_.launch(binary, num_blocks, arrays, hip::open_gpu(device), stream);
  }
  std::string host_source() const override { return sim::hip::host_source(launcher_.module()); }
  Simulation load_simulation(const std::string& binary) const override {
    return std::bind_front(&sim::hip::Simulation::run, sim::hip::Simulation(launcher_, binary));
  }

 private:
  hip::Launcher launcher_;
};

template <ascend::Dialect Dialect>
class AscendKernel final : public DeviceKernel {
 public:
  explicit AscendKernel(ascend::Generated generated) : generated_(std::move(generated)) {}
  static std::unique_ptr<const DeviceKernel> generate(const ir::Kernel& kernel,
                                                      const PassObserver& observer) {
    return std::make_unique<AscendKernel>(ascend::generate(Dialect, kernel, observer));
  }

  const Module& module() const override { return generated_.module; }
  std::span<const std::pair<std::string, std::string>> listings() const override {
    return generated_.listings;
  }
  std::string host_source() const override { return sim::ascend::host_source(module(), Dialect); }
  Simulation load_simulation(const std::string& binary) const override {
    return std::bind_front(&sim::ascend::Simulation::run,
                           sim::ascend::Simulation(module(), binary, generated_.areas));
  }

 private:
  ascend::Generated generated_;
};

template <class Kernel, auto Generate>
std::unique_ptr<const DeviceKernel> generate(const ir::Kernel& kernel, const PassObserver& observer) {
  return std::make_unique<Kernel>(Generate(kernel, observer));
}

template <int Major, int Minor>
bool has_capability(int device) {
  const cuda::Gpu& gpu = cuda::open_gpu(device);
  return gpu.major == Major && gpu.minor == Minor;
}

/// The one CUDA back end, for each of its architectures.
template <const cuda::Architecture& Architecture>
struct Cuda {
  static cuda::Module generate(const ir::Kernel& kernel, const PassObserver& observer) {
    return cuda::generate(Architecture, kernel, observer);
  }
  static const std::string& toolchain() {
    static const std::string text = cuda::toolchain(Architecture);
    return text;
  }
  static Compilation compile(const std::string& name, const std::string& source) {
    return cuda::compile(Architecture, name, source);
  }
};

constexpr auto kBackends = std::to_array<Backend>({
    {.target = Target::sm90,
     .checked = "run on hardware, assembled and simulated",
     .kind = Device::Kind::cuda,
     .needs = "a GPU of compute capability 9.0, such as an H100 or H200",
     .runs_on = has_capability<9, 0>,
     .usual_cores = 132,  // H100 SXM
     .generate = generate<CudaKernel, Cuda<cuda::kSm90>::generate>,
     .source_file = "kernel.cu",
     .binary_file = "kernel.cubin",
     .toolchain = Cuda<cuda::kSm90>::toolchain,
     .compile = Cuda<cuda::kSm90>::compile,
     .read_resources = cuda::read_resources},
    {.target = Target::sm120,
     .checked = "assembled, simulated, and run on Hopper with one instruction modelled; never run on its "
                "hardware",
     .kind = Device::Kind::cuda,
     .needs = "a GPU of compute capability 12.0, such as an RTX 5090",
     .runs_on = has_capability<12, 0>,
     .usual_cores = 170,  // RTX 5090
     .generate = generate<CudaKernel, Cuda<cuda::kSm120>::generate>,
     .source_file = "kernel.cu",
     .binary_file = "kernel.cubin",
     .toolchain = Cuda<cuda::kSm120>::toolchain,
     .compile = Cuda<cuda::kSm120>::compile,
     .read_resources = cuda::read_resources},
    {.target = Target::gfx950,
     .checked = "assembled and simulated; never run on its hardware",
     .kind = Device::Kind::hip,
     .needs = "a GPU of architecture gfx950, such as an MI350X or MI355X",
     .runs_on = [](int device) { return hip::open_gpu(device).architecture == "gfx950"; },
     .usual_cores = 256,  // MI355X
     .generate = generate<HipKernel, hip::generate_gfx950>,
     .source_file = "kernel.hip",
     .binary_file = "kernel.hsaco",
     .toolchain = hip::toolchain_gfx950,
     .compile = hip::compile_gfx950,
     .read_resources = hip::read_resources},
    {.target = Target::ascend950,
     .checked = "AscendC, simulated; neither built with the vendor's compiler nor run on its hardware",
     .usual_cores = 32,
     .generate = AscendKernel<ascend::Dialect::ascendc>::generate,
     .source_file = "kernel.asc"},
    {.target = Target::ascend950_pto,
     .checked = "PTO, simulated; neither built with the vendor's compiler nor run on its hardware",
     .usual_cores = 32,
     .generate = AscendKernel<ascend::Dialect::pto>::generate,
     .source_file = "kernel.cpp"},
    // Being later than sm90, it is no device's default.
    {.target = Target::sm90_sm120,
     .checked = "sm120's source, with the block-scaled instruction modelled",
     .kind = Device::Kind::cuda,
     .needs = "a GPU of compute capability 9.0, such as an H100 or H200",
     .runs_on = has_capability<9, 0>,
     .usual_cores = 132,
     .generate = generate<CudaKernel, Cuda<cuda::kSm120OnSm90>::generate>,
     .source_file = "kernel.cu",
     .binary_file = "kernel.cubin",
     .toolchain = Cuda<cuda::kSm120OnSm90>::toolchain,
     .compile = Cuda<cuda::kSm120OnSm90>::compile,
     .read_resources = cuda::read_resources},
});

}  // namespace

void Backend::check_device(int device) const {
  if (runs_on(device)) return;
  throw DeviceError(fmt::format("target {} needs {}: {} is {}", name(target), needs,
                                to_string(Device{kind.value(), device}), platform(*kind).describe(device)));
}

std::span<const Backend> backends() { return kBackends; }

const Backend& backend(Target target) {
  const Target wanted = is_simulator(target) ? hardware(target) : target;
  return *std::find_if(kBackends.begin(), kBackends.end(),
                       [&](const Backend& row) { return row.target == wanted; });
}

const Platform& platform(Device::Kind kind) {
  return kind == Device::Kind::cuda ? cuda::platform() : hip::platform();
}

}  // namespace runtime

Target default_target(Device device) {
  Target first = Target::cpu;
  for (const runtime::Backend& row : runtime::backends()) {
    if (row.kind != device.kind) continue;
    if (first == Target::cpu) first = row.target;
    try {
      if (row.runs_on(device.index)) return row.target;
    } catch (const DeviceError&) {
      // Compiling needs no device, and a launch says what is missing.
      break;
    }
  }
  return first;
}

}  // namespace microtile
