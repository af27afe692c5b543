#include "targets/cuda/launcher.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "microtile/error.hpp"

namespace microtile::cuda {
namespace {

TensorMap encode(const TiledMap& tiled) {
  TensorMap map{};
  constexpr std::array<std::uint32_t, ir::kMaxRank> kSteps = {1, 1, 1, 1};
  // Modes 1, 2 and 3 swizzle 32, 64 and 128 bytes.
  const int swizzle = tiled.swizzle_bytes != 0 ? std::countr_zero(tiled.swizzle_bytes / 16U) : 0;
  const Status status = driver().cuTensorMapEncodeTiled(
      &map, kTensorMapUint8, tiled.rank, tiled.address, tiled.shape.data(), tiled.strides.data(),
      tiled.box.data(), kSteps.data(), kTensorMapInterleaveNone, swizzle, static_cast<int>(tiled.promotion),
      kTensorMapFillZero);
  if (status != 0) {
    check(status, fmt::format("make a tensor map of sizes [{}] and strides [{}] with a box of [{}], in bytes "
                              "from the last axis",
                              fmt::join(std::span(tiled.shape).first(tiled.rank), ", "),
                              fmt::join(std::span(tiled.strides).first(tiled.rank - 1), ", "),
                              fmt::join(std::span(tiled.box).first(tiled.rank), ", ")));
  }
  return map;
}

Handle load_function(const Module& module, const std::string& cubin) {
  const Driver& api = driver();
  const RelaxedCapture relaxed;
  Handle loaded = nullptr;
  if (const Status status = api.cuModuleLoadData(&loaded, cubin.data())) {
    int version = 0;
    api.cuDriverGetVersion(&version);
    throw DeviceError(fmt::format("cannot load {}: {}. This driver runs code from NVRTC {} or earlier",
                                  module.entry, describe(status), version / 1000));
  }
  Handle function = nullptr;
  check(api.cuModuleGetFunction(&function, loaded, module.entry.c_str()), "load " + module.entry);
  check(api.cuFuncSetAttribute(function, kMaxDynamicSharedBytes, module.report.shared_bytes),
        fmt::format("give {} its {} bytes of shared memory", module.entry, module.report.shared_bytes));
  return function;
}

}  // namespace

Launcher::Launcher(Module module) : module_(std::move(module)), parameters_(module_.kernel) {}

TiledMap Launcher::tiled_map(std::size_t number, std::span<const ir::ArrayRef> arrays) const {
  const TensorMapSpec& spec = module_.tensor_maps[number];
  const ir::ArraySignature& signature = module_.kernel.arrays[spec.array]->signature;
  const ir::ArrayRef& array = arrays[spec.array];
  TiledMap map{.address = array.data,
               .rank = signature.rank,
               .box = {static_cast<std::uint32_t>(spec.box_bytes), static_cast<std::uint32_t>(spec.box_rows),
                       static_cast<std::uint32_t>(spec.box_layers), 1},
               .swizzle_bytes = spec.swizzled ? spec.box_bytes : 0,
               .promotion = spec.promotion};
  if (spec.is_trimmed)
    map.box[1] = static_cast<std::uint32_t>(std::min<std::int64_t>(spec.box_rows, array.shape[map.rank - 2]));
  const int bits = info(signature.dtype).bits;
  map.shape[0] = ceildiv(array.shape[map.rank - 1] * bits, 8);
  std::uint64_t dense_stride = map.shape[0];
  for (int outer = 1; outer < map.rank; ++outer) {
    const int axis = map.rank - 1 - outer;
    map.shape[outer] = array.shape[axis];
    // An axis of extent one is never stepped along, but the driver still checks its stride.
    map.strides[outer - 1] = map.shape[outer] == 1 ? dense_stride : array.strides[axis] * ceildiv(bits, 8);
    dense_stride = map.strides[outer - 1] * map.shape[outer];
  }
  return map;
}

Handle Launcher::function_on(const Gpu& gpu, const std::string& cubin) const {
  std::atomic<Handle>& function = functions_[gpu.index];
  if (function == nullptr) {
    const std::lock_guard lock(loading_);
    if (function == nullptr) function = load_function(module_, cubin);
  }
  return function;
}

void Launcher::launch(const std::string& cubin, unsigned num_blocks, std::span<const ir::ArrayRef> arrays,
                      const Gpu& gpu, Handle stream) const {
  const ContextScope scope(gpu);
  Handle function = function_on(gpu, cubin);

  SmallVector<TensorMap, 8> maps;
  // Reused, so that a warm launch does not allocate them.
  thread_local std::vector<const void*> values;
  for (std::size_t number = 0; number < module_.tensor_maps.size(); ++number)
    maps.push_back(encode(tiled_map(number, arrays)));
  parameters_.bind(arrays, gpu.num_cores, values);
  for (const TensorMap& map : maps) values.push_back(&map);

  const auto splits = static_cast<unsigned>(module_.kernel.splits);
  const std::array<LaunchAttribute, 2> attributes = {
      {{kProgrammaticStreamSerialization, {1}}, {kClusterDimension, {splits, 1, 1}}}};
  const LaunchConfig config{.grid = {num_blocks, 1, 1},
                            .block = {static_cast<unsigned>(module_.report.threads), 1, 1},
                            .shared_bytes = static_cast<unsigned>(module_.report.shared_bytes),
                            .stream = stream,
                            .attributes = attributes.data(),
                            .num_attributes = splits > 1 ? 2U : 1U};
  const Status status =
      driver().cuLaunchKernelEx(&config, function, const_cast<void**>(values.data()), nullptr);
  if (status != 0) check(status, "launch " + module_.entry);
}

}  // namespace microtile::cuda
