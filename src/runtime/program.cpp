// Programs, and the caches that hold their kernels.
#include <algorithm>
#include <mutex>

#include "microtile/kernel.hpp"
#include "runtime/kernel_cache.hpp"
#include "runtime/shapes.hpp"

namespace microtile {
namespace runtime {

bool KernelCache::Key::operator==(const Key& other) const {
  return name == other.name && constants == other.constants && target == other.target &&
         std::equal(signature.begin(), signature.end(), other.signature.begin(), other.signature.end());
}

std::size_t KernelCache::Hash::operator()(const Key& key) const {
  const std::hash<std::string_view> hash_text;
  std::size_t hash = hash_text(key.name) * 31 + hash_text(key.constants);
  for (const ArgumentSignature& argument : key.signature) {
    for (int i = 0; i < argument.num_arrays; ++i) {
      const ir::ArraySignature& array = argument.arrays[i];
      hash =
          ((hash * 31 + static_cast<std::size_t>(array.dtype)) * 31 + array.alignment) * 31 + array.unit_axis;
    }
  }
  return hash;
}

const std::shared_ptr<const CompiledKernel::State>& KernelCache::find(const Definition& program,
                                                                      const ArgumentViews& arguments,
                                                                      const BoundArguments& bound,
                                                                      Target target) {
  {
    const std::shared_lock lock(mutex_);
    const auto found = kernels_.find({program.name, program.constants, bound.signature, target});
    if (found != kernels_.end()) return found->second;
  }
  // No lock is held while the program's own code runs. Threads that race both trace, which is quick; the slow
  // step, building the binary, is done once, by the kernel that is kept.
  const auto kernel =
      std::make_shared<const CompiledKernel::State>(program, arguments, bound.signature, target);
  const Key key{kernel->report.name, kernel->report.constants, kernel->signature, target};
  const std::unique_lock lock(mutex_);
  return kernels_.try_emplace(key, kernel).first->second;
}

}  // namespace runtime

struct Program::State {
  runtime::Definition definition;
  runtime::KernelCache kernels;
};

Program::Program(std::string name, Body body, std::string constants) : state_(std::make_shared<State>()) {
  if (!body) reject("{}: a program needs a body, got an empty function", name);
  state_->definition = {std::move(name), std::move(constants), std::move(body)};
}

void Program::check_count(const std::string& name, std::size_t expected, std::size_t given) {
  if (given != expected) reject<TypeError>("{} takes {} arguments, got {}", name, expected, given);
}

void Program::launch(const std::vector<Argument>& arguments, std::optional<Target> target,
                     const Context& context) const {
  const runtime::ArgumentViews views = arguments;
  const Device device = runtime::common_device(state_->definition.name, views).value_or(Device::cpu());
  const Target chosen = target ? *target : default_target(device);
  runtime::check_target_runs_on(chosen, device);
  const runtime::BoundArguments bound = runtime::bind_arguments(views, chosen);
  state_->kernels.find(state_->definition, views, bound, chosen)->run(bound.arrays, device, context);
}

CompiledKernel compile(const Program& program, const std::vector<Argument>& arguments, Target target) {
  Program::State& state = *program.state_;
  const runtime::ArgumentViews views = arguments;
  return CompiledKernel::State::wrap(
      state.kernels.find(state.definition, views, runtime::bind_arguments(views, target), target));
}

}  // namespace microtile
