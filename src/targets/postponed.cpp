#include "targets/postponed.hpp"

#include <mutex>
#include <vector>

namespace microtile {
namespace {

struct Postponed {
  std::mutex mutex;
  std::vector<std::shared_ptr<void>> held;
};

Postponed& postponed() {
  // Never destroyed: graphs and tensors may outlive this file's statics.
  static auto* const list = new Postponed;
  return *list;
}

}  // namespace

void postpone(std::shared_ptr<void> memory) {
  const std::lock_guard lock(postponed().mutex);
  postponed().held.push_back(std::move(memory));
}

void postpone_share(void* share) {
  const std::unique_ptr<std::shared_ptr<void>> owned(static_cast<std::shared_ptr<void>*>(share));
  postpone(std::move(*owned));
}

void free_postponed() {
  // Declared before the lock, so that the memory is freed outside it.
  std::vector<std::shared_ptr<void>> dropped;
  const std::lock_guard lock(postponed().mutex);
  dropped.swap(postponed().held);
}

}  // namespace microtile
