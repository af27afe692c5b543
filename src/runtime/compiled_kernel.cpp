#include "runtime/compiled_kernel.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/printer.hpp"
#include "ir/trace.hpp"
#include "ir/verifier.hpp"
#include "microtile/error.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/offered_binaries.hpp"
#include "sim/core/host_code.hpp"

namespace microtile {
namespace {

using State = CompiledKernel::State;

ir::Kernel trace(const runtime::Definition& program, const runtime::ArgumentViews& arguments,
                 std::span<const runtime::ArgumentSignature> signature) {
  std::vector<ir::Buffer> buffers;
  buffers.reserve(arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    buffers.push_back(runtime::make_buffer(runtime::name_of(arguments, i), signature[i]));
  }
  return ir::trace(program.name, std::move(buffers), program.body);
}

void check_signature(const State& kernel, std::span<const runtime::ArgumentSignature> signature) {
  if (signature.size() != kernel.signature.size()) {
    throw TypeError(fmt::format("{} takes {} arguments, got {}", kernel.report.name, kernel.signature.size(),
                                signature.size()));
  }
  for (std::size_t i = 0; i < signature.size(); ++i) {
    if (signature[i] == kernel.signature[i]) continue;
    throw TypeError(fmt::format("{}: argument {} was compiled as {}, got {}", kernel.report.name,
                                kernel.argument_names[i], to_string(kernel.signature[i]),
                                to_string(signature[i])));
  }
}

}  // namespace

State::State(const runtime::Definition& program, const runtime::ArgumentViews& arguments,
             std::vector<runtime::ArgumentSignature> signature, Target target)
    : target(target), signature(std::move(signature)), traced(trace(program, arguments, this->signature)) {
  ir::check_written_first(traced, ir::Space::fragment);
  // A simulator also names the element and the thread.
  if (!is_simulator(target)) ir::check_written_first(traced, ir::Space::shared);
  if (target == Target::cpu) {
    report = executable.emplace(traced).report();
  } else {
    const auto record = [&](std::string_view pass, const ir::Kernel&) { passes.emplace_back(pass); };
    generated = runtime::backend(target).generate(traced, record);
    for (const auto& listing : generated->listings()) passes.push_back(listing.first);
    report = generated->module().report;
  }
  const std::vector<ir::Buffer> written = ir::accesses(traced.body).writes;
  auto array = traced.arrays.begin();
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto first = std::exchange(array, array + this->signature[i].num_arrays);
    writes.push_back(std::find_first_of(first, array, written.begin(), written.end()) != array);
    argument_names.push_back(runtime::name_of(arguments, i));
  }
  report.name = program.name;
  report.constants = program.constants;
}

const Compilation& State::compilation() const {
  return compilation_.get([&] {
    if (!generated) return Compilation{};
    const Module& module = generated->module();
    // A target that stands in for another may build the same source differently.
    if (target == hardware(target)) {
      if (auto offered = runtime::offered_binary(module.source)) return std::move(*offered);
    }
    const runtime::Backend& backend = runtime::backend(target);
    if (!backend.kind) {
      throw DeviceError(
          fmt::format("target {} gives source and no binary: build that with the vendor's compiler",
                      microtile::name(backend.target)));
    }
    return runtime::cached_compilation(
        runtime::cache_directory(),
        {module.entry, module.source, backend.toolchain(), backend.source_file, backend.binary_file},
        [&] { return backend.compile(report.name, module.source); });
  });
}

const KernelReport& State::full_report() const {
  return full_report_.get([&] {
    KernelReport full = report;
    try {
      if (generated && runtime::backend(target).kind)
        runtime::backend(target).read_resources(compilation().log, full);
    } catch (const DeviceError& missing) {
      full.notes.push_back(fmt::format("registers and spills are unknown: {}", missing.what()));
    }
    return full;
  });
}

const runtime::DeviceKernel::Simulation& State::simulation() const {
  return simulation_.get([&] {
    const std::string source = generated->host_source();
    const Compilation built = runtime::cached_compilation(
        runtime::cache_directory(),
        {"sim_" + report.name, source, sim::host_toolchain(), "kernel.cpp", "kernel.so"},
        [&] { return sim::compile_for_host(report.name, source); });
    return generated->load_simulation(built.binary);
  });
}

void State::run(std::span<const ir::ArrayRef> arrays, Device device, const Context& context) const {
  if (executable) return executable->run(arrays);
  const runtime::Backend& backend = runtime::backend(target);
  if (is_simulator(target)) return simulation()(arrays, backend.usual_cores);
  backend.check_device(device.index);
  const int num_cores = runtime::platform(device.kind).num_cores(device.index);
  // Every backend with devices makes these.
  const auto& gpu_kernel = static_cast<const runtime::GpuKernel&>(*generated);
  const unsigned num_blocks = gpu_kernel.count_blocks(arrays, num_cores);
  if (num_blocks != 0)
    gpu_kernel.launch(compilation().binary, num_blocks, arrays, device.index, context.stream);
}

const std::string& CompiledKernel::name() const { return state_->report.name; }

Target CompiledKernel::target() const { return state_->target; }

std::string CompiledKernel::ir() const {
  if (state_->generated && !state_->generated->listings().empty())
    return state_->generated->listings().back().second;
  return ir::to_string(state_->traced);
}

const std::vector<std::string>& CompiledKernel::passes() const { return state_->passes; }

std::string CompiledKernel::ir(std::string_view after_pass) const {
  if (after_pass == "traced") return ir::to_string(state_->traced);
  if (passes().empty()) {
    throw ValueError(fmt::format("unknown pass '{}': target {} runs the program as traced, with no passes",
                                 after_pass, microtile::name(target())));
  }
  if (!ir::contains(passes(), after_pass)) {
    throw ValueError(
        fmt::format("unknown pass '{}': expected one of {}", after_pass, fmt::join(passes(), ", ")));
  }
  for (const auto& [pass, listing] : state_->generated->listings()) {
    if (pass == after_pass) return listing;
  }
  std::string text;
  runtime::backend(target()).generate(state_->traced, [&](std::string_view pass, const ir::Kernel& kernel) {
    if (pass == after_pass) text = ir::to_string(kernel);
  });
  return text;
}

const std::string& CompiledKernel::source() const {
  static const std::string none;
  return state_->generated ? state_->generated->module().source : none;
}

const std::string& CompiledKernel::binary() const { return state_->compilation().binary; }

const KernelReport& CompiledKernel::report() const { return state_->full_report(); }

bool CompiledKernel::writes(std::size_t argument) const {
  if (argument >= state_->writes.size()) {
    throw ValueError(fmt::format("{} takes {} arguments, so none is numbered {}", name(),
                                 state_->writes.size(), argument));
  }
  return state_->writes[argument];
}

void CompiledKernel::launch(const std::vector<Argument>& arguments, const Context& context) const {
  const runtime::ArgumentViews views = arguments;
  const runtime::BoundArguments bound = runtime::bind_arguments(views, state_->target);
  check_signature(*state_, bound.signature);
  const std::optional<Device> device = runtime::common_device(name(), views);
  // With no array to write to, a kernel has no effect.
  if (!device) return;
  runtime::check_target_runs_on(state_->target, *device);
  state_->run(bound.arrays, *device, context);
}

namespace runtime {

void check_target_runs_on(Target target, Device device) {
  const bool is_on_host = target == Target::cpu || is_simulator(target);
  if (!is_on_host && !backend(target).kind) {
    throw ValueError(fmt::format(
        "target {0} gives source, and launches nothing: compile for it, or run on sim:{0}", name(target)));
  }
  if (device.kind == (is_on_host ? Device::Kind::cpu : backend(target).kind)) return;
  throw ValueError(
      fmt::format("target {} does not run on {}, where the arrays are: move them, or use target {}",
                  name(target), to_string(device), name(default_target(device))));
}

}  // namespace runtime
}  // namespace microtile
