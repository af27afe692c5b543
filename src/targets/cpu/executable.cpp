#include "targets/cpu/executable.hpp"

#include <fmt/format.h>
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <exception>

#include "microtile/error.hpp"
#include "targets/cpu/block.hpp"
#include "targets/cpu/expression.hpp"
#include "targets/cpu/prepare.hpp"

namespace microtile::cpu {
namespace {

/// A launch on fewer elements starts on the calling thread, and wakes others only if it outlasts this time.
constexpr double kSmallLaunchElements = 1 << 17;
constexpr std::chrono::microseconds kSmallLaunchTime{100};

/// OpenMP's threads do not survive a fork, and a child that waited for them would hang.
std::atomic<bool> is_forked_child = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

/// A host program may flush subnormals or round another way, and only on some of its threads.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

struct ArrayPlan {
  int view;
  std::vector<Register> sizes;
  bool is_written;
  bool may_lend;
};

double count_elements(const View& view) {
  double count = 1;
  for (const std::int64_t extent : view.shape) count *= static_cast<double>(extent);
  return count;
}

/// The addresses from the first of a view's bytes up to past its last.
std::pair<std::intptr_t, std::intptr_t> address_range(const View& view) {
  auto low = reinterpret_cast<std::intptr_t>(view.data);
  std::intptr_t high = low + view.unit_bytes();
  for (int axis = 0; axis < ir::kMaxRank; ++axis) {
    const std::int64_t extent = view.shape[axis];
    if (extent == 0) return {};
    const std::int64_t units =
        axis == kColumnAxis && view.bits < 8 ? packed_bytes(extent, view.bits) : extent;
    // Every digit of a tiled axis is largest at the end of a tile.
    const int tile = view.tiling[axis] != nullptr ? period(*view.tiling[axis]) : 1;
    const std::int64_t reach = view.offset(axis, round_up(units, tile) - 1);
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

bool overlap(const View& a, const View& b) {
  const auto first = address_range(a);
  const auto second = address_range(b);
  return first.first < second.second && second.first < first.second;
}

bool adds_floats_atomically(const ir::Block& block) {
  bool found = false;
  ir::walk(block, [&](const ir::Stmt& stmt) {
    const auto* map = stmt.as<ir::Map>();
    found = found || (map != nullptr && map->update == ir::Update::atomic_add && is_real(map->value.dtype()));
  });
  return found;
}

}  // namespace

struct Executable::Plan {
  explicit Plan(ir::Kernel traced);

  ir::Kernel kernel;
  FrameLayout layout;
  std::vector<ArrayPlan> arrays;
  Register num_cores;
  Code grid_code;
  std::vector<Register> grid;
  std::vector<Register> block_indices;
  Step block;
  bool runs_in_order;
  KernelReport report;

  class Worker;
};

Executable::Plan::Plan(ir::Kernel traced)
    : kernel(prepare(std::move(traced))), runs_in_order(adds_floats_atomically(kernel.body)) {
  Planner planner{select_micro_kernels()};
  block = plan_block(planner, kernel);
  const ir::Accesses accesses = ir::accesses(kernel.body);
  for (const ir::Buffer& array : kernel.arrays) {
    ArrayPlan& plan = arrays.emplace_back(ArrayPlan{planner.layout.view(array),
                                                    {},
                                                    ir::contains(accesses.writes, array),
                                                    ir::contains(planner.lenders, array)});
    for (const ir::Expr& size : array->shape) plan.sizes.push_back(planner.layout.variable(size));
  }
  num_cores = planner.layout.variable(kernel.num_cores);
  ExpressionCompiler compiler(planner);
  for (const ir::Expr& extent : kernel.grid) grid.push_back(compiler.scalar(extent));
  for (const ir::Expr& index : kernel.block_indices) block_indices.push_back(planner.layout.variable(index));
  grid_code = std::move(compiler.invariant);
  layout = std::move(planner.layout);

  report.name = kernel.name;
  report.instructions = std::move(planner.instructions);
  for (const ir::Buffer& array : kernel.arrays) {
    const ir::ArraySignature& signature = array->signature;
    if (signature.rank < 2 || signature.unit_axis == signature.rank - 1) continue;
    if (!ir::contains(planner.lenders, array)) continue;
    report.notes.push_back(fmt::format(
        "{} has no unit stride along its rows, so its tiles are gathered instead of read in place",
        array->name));
  }
  if (runs_in_order)
    report.notes.emplace_back("blocks run on one thread, so that atomic sums of reals have one order");
}

/// One thread's part in a launch.
class Executable::Plan::Worker {
 public:
  Worker(const Plan& plan, std::span<const ir::ArrayRef> arrays, int num_cores)
      : plan_(plan), memory_(new std::uint8_t[plan.layout.bytes() + kCacheLine]) {
    const auto misalignment = reinterpret_cast<std::uintptr_t>(memory_.get()) % kCacheLine;
    frame_ = plan.layout.instantiate(memory_.get() + (kCacheLine - misalignment));
    for (std::size_t i = 0; i < plan.arrays.size(); ++i) bind(plan.arrays[i], arrays[i]);
    frame_.may_borrow = !writes_a_lender();
    frame_.set(plan.num_cores, num_cores);
    plan.grid_code.run(frame_);
  }

  std::int64_t num_blocks() const {
    std::int64_t count = 1;
    for (const Register& extent : plan_.grid) {
      if (__builtin_mul_overflow(count, std::max<std::int64_t>(frame_.integer(extent), 0), &count)) {
        throw ValueError(fmt::format("the grid of {} must have fewer than 2^63 blocks", plan_.kernel.name));
      }
    }
    return count;
  }

  bool has_small_arrays() const {
    double elements = 0;
    for (const ArrayPlan& array : plan_.arrays) elements += count_elements(frame_.views[array.view]);
    return elements < kSmallLaunchElements;
  }

  void run_block(std::int64_t block) {
    for (std::size_t axis = plan_.grid.size(); axis-- > 0;) {
      const std::int64_t extent = frame_.integer(plan_.grid[axis]);
      frame_.set(plan_.block_indices[axis], block % extent);
      block /= extent;
    }
    plan_.block(frame_);
  }

  /// Takes runs of neighbouring blocks, shorter as fewer remain, so that threads finish together.
  void run_shared(std::atomic<std::int64_t>& next, std::int64_t num_blocks, int num_workers) {
    for (;;) {
      const std::int64_t count =
          std::max<std::int64_t>((num_blocks - next) / (4 * std::int64_t{num_workers}), 1);
      const std::int64_t first = next.fetch_add(count);
      if (first >= num_blocks) return;
      for (std::int64_t block = first; block < std::min(first + count, num_blocks); ++block) run_block(block);
    }
  }

 private:
  void bind(const ArrayPlan& array, const ir::ArrayRef& ref) {
    View& view = frame_.views[array.view];
    view.data = static_cast<std::uint8_t*>(ref.data);
    const std::size_t rank = array.sizes.size();
    for (std::size_t axis = 0; axis < rank; ++axis) {
      view.shape[ir::kMaxRank - rank + axis] = ref.shape[axis];
      view.strides[ir::kMaxRank - rank + axis] = ref.strides[axis];
      frame_.set(array.sizes[axis], ref.shape[axis]);
    }
  }

  bool writes_a_lender() const {
    for (const ArrayPlan& written : plan_.arrays) {
      if (!written.is_written) continue;
      for (const ArrayPlan& read : plan_.arrays) {
        if (read.may_lend && overlap(frame_.views[written.view], frame_.views[read.view])) return true;
      }
    }
    return false;
  }

  const Plan& plan_;
  const DefaultFloatEnvironment environment_;
  /// Left uninitialised, so that the pages of a tile that is only ever a view are never touched.
  std::unique_ptr<std::uint8_t[]> memory_;  // NOLINT(modernize-avoid-c-arrays)
  Frame frame_;
};

Executable::Executable(ir::Kernel kernel) : plan_(std::make_unique<const Plan>(std::move(kernel))) {}
Executable::~Executable() = default;

KernelReport Executable::report() const { return plan_->report; }

void Executable::run(std::span<const ir::ArrayRef> arrays) const {
  const int num_cores = num_threads();
  Plan::Worker caller(*plan_, arrays, num_cores);
  const std::int64_t num_blocks = caller.num_blocks();

  std::int64_t done = 0;
  if (caller.has_small_arrays()) {
    const auto deadline = std::chrono::steady_clock::now() + kSmallLaunchTime;
    while (done < num_blocks && std::chrono::steady_clock::now() < deadline) caller.run_block(done++);
  }
  const auto num_workers = static_cast<int>(std::min<std::int64_t>(num_cores, num_blocks - done));
  if (num_workers <= 1 || plan_->runs_in_order) {
    while (done < num_blocks) caller.run_block(done++);
    return;
  }

  std::atomic<std::int64_t> next = done;
  std::exception_ptr failure;
#pragma omp parallel num_threads(num_cores)
  try {
    if (omp_get_thread_num() == 0) {
      caller.run_shared(next, num_blocks, num_workers);
    } else if (next < num_blocks && omp_get_thread_num() < num_workers) {
      Plan::Worker(*plan_, arrays, num_cores).run_shared(next, num_blocks, num_workers);
    }
  } catch (...) {
    next = num_blocks;
#pragma omp critical(microtile_failure)
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

int num_threads() { return is_forked_child ? 1 : omp_get_max_threads(); }

}  // namespace microtile::cpu
