#pragma once

#include <memory>
#include <shared_mutex>
#include <span>
#include <string_view>
#include <unordered_map>

#include "runtime/compiled_kernel.hpp"

namespace microtile::runtime {

/// Kernels by name, constants, signature and target, for any number of threads.
class KernelCache {
 public:
  /// Compiles the kernel if it is new. The result lives as long as the cache.
  const std::shared_ptr<const CompiledKernel::State>& find(const Definition& program,
                                                           const ArgumentViews& arguments,
                                                           const BoundArguments& bound, Target target);

 private:
  /// Views, so that a look-up copies nothing. A stored key views its own kernel.
  struct Key {
    std::string_view name;
    std::string_view constants;
    std::span<const ArgumentSignature> signature;
    Target target;

    bool operator==(const Key& other) const;
  };
  struct Hash {
    std::size_t operator()(const Key& key) const;
  };

  std::shared_mutex mutex_;
  std::unordered_map<Key, std::shared_ptr<const CompiledKernel::State>, Hash> kernels_;
};

}  // namespace microtile::runtime
