#include "runtime/compiled_kernel.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <shared_mutex>
#include <unordered_map>

#include "ir/printer.hpp"
#include "ir/trace.hpp"
#include "microtile/error.hpp"
#include "runtime/disk_cache.hpp"
#include "targets/cuda/nvrtc.hpp"

namespace microtile {
namespace {

using State = CompiledKernel::State;

class KernelCache {
 public:
  /// Views, so that a look-up copies nothing. A stored key views its own kernel.
  struct Key {
    std::string_view name;
    std::string_view constants;
    std::span<const runtime::ArgumentSignature> signature;
    Target target;
    std::uint64_t identity;

    bool operator==(const Key& other) const {
      return name == other.name && constants == other.constants && target == other.target &&
             identity == other.identity &&
             std::equal(signature.begin(), signature.end(), other.signature.begin(), other.signature.end());
    }
  };

  const std::shared_ptr<const State>* find(const Key& key) const {
    const std::shared_lock lock(mutex_);
    const auto found = kernels_.find(key);
    return found == kernels_.end() ? nullptr : &found->second;
  }

  /// Returns the kernel of whichever thread came first.
  const std::shared_ptr<const State>& insert(const std::shared_ptr<const State>& kernel,
                                             std::uint64_t identity) {
    const Key key{kernel->report.name, kernel->report.constants, kernel->signature, kernel->target, identity};
    const std::unique_lock lock(mutex_);
    return kernels_.try_emplace(key, kernel).first->second;
  }

 private:
  struct Hash {
    std::size_t operator()(const Key& key) const {
      const std::hash<std::string_view> hash_text;
      std::size_t hash = hash_text(key.name) * 31 + hash_text(key.constants) + key.identity;
      for (const runtime::ArgumentSignature& argument : key.signature) {
        for (int i = 0; i < argument.num_arrays; ++i) {
          const ir::ArraySignature& array = argument.arrays[i];
          hash = ((hash * 31 + static_cast<std::size_t>(array.dtype)) * 31 + array.alignment) * 31 +
                 array.unit_axis;
        }
      }
      return hash;
    }
  };

  mutable std::shared_mutex mutex_;
  std::unordered_map<Key, std::shared_ptr<const State>, Hash> kernels_;
};

ir::Kernel trace(const Program& program, std::span<const Argument> arguments,
                 std::span<const runtime::ArgumentSignature> signature) {
  std::vector<ir::Buffer> buffers;
  buffers.reserve(arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    buffers.push_back(runtime::make_buffer(std::string(arguments[i].name), signature[i]));
  }
  return ir::trace(program.name, std::move(buffers), program.body);
}

void check_signature(const State& kernel, std::span<const Argument> arguments,
                     std::span<const runtime::ArgumentSignature> signature) {
  if (signature.size() != kernel.signature.size()) {
    throw TypeError(fmt::format("{} takes {} arguments, got {}", kernel.report.name, kernel.signature.size(),
                                signature.size()));
  }
  for (std::size_t i = 0; i < signature.size(); ++i) {
    if (signature[i] == kernel.signature[i]) continue;
    throw TypeError(fmt::format("{}: argument {} was compiled as {}, got {}", kernel.report.name,
                                arguments[i].name, to_string(kernel.signature[i]), to_string(signature[i])));
  }
}

}  // namespace

State::State(const Program& program, std::span<const Argument> arguments,
             std::vector<runtime::ArgumentSignature> signature, Target target)
    : target(target), signature(std::move(signature)), traced(trace(program, arguments, this->signature)) {
  if (target == Target::cpu) {
    report = executable.emplace(traced).report();
  } else {
    const auto record = [&](std::string_view pass, const ir::Kernel&) { passes.emplace_back(pass); };
    report = launcher.emplace(cuda::generate_sm90(traced, record)).module().report;
  }
  report.name = program.name;
  report.constants = program.constants;
}

const Compilation& State::compilation() const {
  return compilation_.get([&] {
    if (!launcher) return Compilation{};
    const cuda::Module& module = launcher->module();
    return runtime::cached_compilation(runtime::cache_directory(),
                                       {module.entry, module.source, cuda::toolchain_sm90()},
                                       [&] { return cuda::compile_sm90(report.name, module.source); });
  });
}

const KernelReport& State::full_report() const {
  return full_report_.get([&] {
    KernelReport full = report;
    try {
      if (launcher) cuda::read_resources(compilation().log, full);
    } catch (const DeviceError& missing) {
      full.notes.push_back(fmt::format("registers and spills are unknown: {}", missing.what()));
    }
    return full;
  });
}

void State::run(std::span<const ir::ArrayRef> arrays, Device device, const Context& context) const {
  if (executable) return executable->run(arrays);
  const cuda::Gpu& gpu = cuda::open_hopper(device.index);
  const unsigned num_blocks = launcher->count_blocks(arrays, gpu.num_cores);
  if (num_blocks != 0) launcher->launch(compilation().binary, num_blocks, arrays, gpu, context.stream);
}

const std::string& CompiledKernel::name() const { return state_->report.name; }

Target CompiledKernel::target() const { return state_->target; }

std::string CompiledKernel::ir() const { return ir::to_string(state_->traced); }

const std::vector<std::string>& CompiledKernel::passes() const { return state_->passes; }

std::string CompiledKernel::ir(std::string_view after_pass) const {
  if (passes().empty()) {
    throw ValueError(fmt::format("unknown pass '{}': target {} runs the program as traced, with no passes",
                                 after_pass, microtile::name(target())));
  }
  if (!ir::contains(passes(), after_pass)) {
    throw ValueError(
        fmt::format("unknown pass '{}': expected one of {}", after_pass, fmt::join(passes(), ", ")));
  }
  std::string text;
  cuda::generate_sm90(state_->traced, [&](std::string_view pass, const ir::Kernel& kernel) {
    if (pass == after_pass) text = ir::to_string(kernel);
  });
  return text;
}

const std::string& CompiledKernel::source() const {
  static const std::string none;
  return state_->launcher ? state_->launcher->module().source : none;
}

const std::string& CompiledKernel::binary() const { return state_->compilation().binary; }

const KernelReport& CompiledKernel::report() const { return state_->full_report(); }

void CompiledKernel::launch(std::span<const Argument> arguments, const Context& context) const {
  const runtime::BoundArguments bound = runtime::bind_arguments(arguments, state_->target);
  check_signature(*state_, arguments, bound.signature);
  const auto first = std::find_if(arguments.begin(), arguments.end(),
                                  [](const Argument& argument) { return argument.value.has_value(); });
  // With no array to write to, a kernel has no effect.
  if (first == arguments.end()) return;
  const Device device = device_of(*first->value);
  runtime::check_arguments_are_on(device, state_->report.name, arguments);
  runtime::check_target_runs_on(state_->target, device);
  state_->run(bound.arrays, device, context);
}

CompiledKernel compile(const Program& program, std::span<const Argument> arguments, Target target) {
  return CompiledKernel(
      runtime::find_kernel(program, arguments, runtime::bind_arguments(arguments, target), target));
}

Target default_target(Device device) { return device.kind == Device::Kind::cpu ? Target::cpu : Target::sm90; }

namespace runtime {

const std::shared_ptr<const State>& find_kernel(const Program& program, std::span<const Argument> arguments,
                                                const BoundArguments& bound, Target target) {
  // Never destroyed: other threads may still be launching as the process exits.
  static auto* const cache = new KernelCache;
  if (const auto* kernel =
          cache->find({program.name, program.constants, bound.signature, target, program.identity})) {
    return *kernel;
  }
  // No lock is held while the program's own code runs. Threads that race both trace, which is quick; the slow
  // step, building the binary, is done once, by the kernel that is kept.
  return cache->insert(std::make_shared<const State>(program, arguments, bound.signature, target),
                       program.identity);
}

void check_target_runs_on(Target target, Device device) {
  if (target == default_target(device)) return;
  throw ValueError(
      fmt::format("target {} does not run on {}, where the arrays are: move them, or use target {}",
                  name(target), to_string(device), name(default_target(device))));
}

void check_arguments_are_on(Device device, std::string_view kernel, std::span<const Argument> arguments) {
  for (const Argument& argument : arguments) {
    if (!argument.value || device_of(*argument.value) == device) continue;
    throw ValueError(fmt::format("{}: all arguments must be on {}, but {} is on {}", kernel,
                                 to_string(device), argument.name, to_string(device_of(*argument.value))));
  }
}

}  // namespace runtime
}  // namespace microtile
