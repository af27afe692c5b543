// The warpgroup matrix instruction. Sums are computed at issue, and reach their registers at the wait.
#include <algorithm>

#include "sim/cuda/machine.hpp"

namespace microtile::sim::cuda {
namespace {

constexpr int kRows = 64;
constexpr int kRowsOfWarp = 16;
constexpr int kChunkBytes = 16;
/// Of each row of an operand, along K.
constexpr int kDepthBytes = 32;
constexpr Operation kRead{Effect::read, "reads it by wgmma", true};

/// In the order of MatrixType.
constexpr std::array kTypes = {DType::float16, DType::bfloat16, DType::e4m3, DType::e5m2, DType::int8};

DType type_of(const Wgmma& operands) { return kTypes[static_cast<int>(operands.type)]; }
int element_bytes(const Wgmma& operands) { return info(type_of(operands)).bits / 8; }

/// The bits of fraction that an H100's sums keep.
int kept_bits(const Wgmma& operands) { return element_bytes(operands) == 1 ? 13 : 25; }

/// The first of the two rows that a thread of the warpgroup holds; the other is eight further.
int first_row(int thread) { return thread / kWarpSize * kRowsOfWarp + thread % kWarpSize / 4; }

/// Where a thread's sum number `reg` lies in a row-major matrix.
int place_of_sum(const Thread& thread, int reg, int n) {
  const int row = first_row(thread.index % kWarpgroupSize) + 8 * (reg / 2 % 2);
  return row * n + 8 * (reg / 4) + 2 * (thread.index % 4) + reg % 2;
}

class Descriptor {
 public:
  Descriptor(const Place& place, std::uint64_t bits, bool is_turned)
      : start_(field(bits, 0)),
        leading_(field(bits, 16)),
        stride_(field(bits, 32)),
        width_(std::array{16, 128, 64, 32}[bits >> 62]),
        is_turned_(is_turned) {
    const auto require = [&](bool holds, std::string_view rule) {
      if (!holds) fail(place, "descriptor out of range: {:#018x} {}", bits, rule);
    };
    require((bits & 0x3FF1C000C000C000) == 0, "has an address or an offset of more than 14 bits");
    require((bits >> 49 & 7) == 0, "has a base offset, which is not modelled");
    require(swizzle(start_, width_) == start_, "does not start in the first line of its swizzle's pattern");
    require(is_turned || width_ == kChunkBytes || start_ % width_ + kDepthBytes <= width_,
            "runs past the end of a swizzled row");
  }

  /// The offset in shared memory of the 16 bytes that start at an element. They run along K unless the
  /// operand is turned.
  std::int64_t chunk(int line, int k, int element_bytes) const {
    std::int64_t at = start_;
    if (!is_turned_) {
      at += line / 8 * stride_ + line % 8 * width_ +
            k * element_bytes / kChunkBytes * (width_ == kChunkBytes ? leading_ : kChunkBytes);
    } else if (width_ == kChunkBytes) {
      at += line / 8 * stride_ + k / 8 * leading_ + k % 8 * width_;
    } else {
      at += line * element_bytes / width_ * leading_ + line * element_bytes % width_ + k / 8 * stride_ +
            k % 8 * width_;
    }
    return swizzle(at, width_) - kSharedStart;
  }
  bool is_turned() const { return is_turned_; }

 private:
  static std::int64_t field(std::uint64_t bits, int shift) {
    return static_cast<std::int64_t>(bits >> shift & 0x3FFF) * kChunkBytes;
  }

  std::int64_t start_;
  std::int64_t leading_;
  std::int64_t stride_;
  /// Of a swizzle, or 16 for none.
  int width_;
  bool is_turned_;
};

void check_form(const Place& place, const Wgmma& operands) {
  const int n = operands.n;
  if (n < 8 || n > 256 || n % 8 != 0 || (operands.type == MatrixType::int8 && n > 32 && n % 16 != 0))
    fail(place, "out of range: wgmma has no form with n = {} for {}", n, name(type_of(operands)));
  if (((operands.turned_a || operands.turned_b) && element_bytes(operands) != 2) ||
      (operands.turned_a && operands.registers != nullptr))
    fail(place, "out of range: wgmma turns only 16-bit operands in shared memory");
}

void check_unchanged(const Thread& thread, const Thread::LentOperand& lent) {
  if (std::all_of(lent.registers, lent.registers + 4,
                  [](std::uint32_t bits) { return bits == RegisterFile::kLent; }))
    return;
  throw Fault{"race on the register operand of a wgmma: it is written before the wait for that wgmma",
              {{{thread.place.group, thread.place.actor, lent.line}, "lends the registers"},
               {thread.place, "finds them changed"}}};
}

/// One instruction, once all threads of a warpgroup have reached it.
class Issue {
 public:
  explicit Issue(std::span<Actor* const> present) {
    for (Actor* actor : present) {
      auto* thread = static_cast<Thread*>(actor);
      threads_[thread->index % kWarpgroupSize] = thread;
    }
  }

  void run() {
    Thread& first = *threads_[0];
    const Wgmma& operands = *first.issuing;
    check_form(first.place, operands);
    std::vector<Factor>& factors = first.cluster.launch.factors;
    factors.resize(2);
    const int depth = kDepthBytes / element_bytes(operands);
    factors[0].reset(type_of(operands), kRows, depth);
    factors[1].reset(type_of(operands), operands.n, depth);

    std::vector<std::uint32_t>& sums = first.warpgroup().sums[operands.sums];
    sums.resize(std::size_t{kRows} * Factor::kMostLines);
    for (Thread* thread : threads_) {
      const Wgmma& own = *thread->issuing;
      if (own.a != operands.a || own.b != operands.b || own.keep != operands.keep)
        throw Fault{"divergence: a warpgroup must agree on the descriptors of a wgmma",
                    {{thread->place}, {first.place}}};
      const Stamp stamp = thread->wgmmas->issue(thread->place.line);
      lend_sums(*thread, stamp, sums.data());
      if (own.registers != nullptr) lend_operand(*thread, stamp, factors[0]);
      if (thread->index % kWarpSize != 0) continue;

      // Each warp reads on its own, and one may finish long before another.
      const int row = first_row(thread->index % kWarpgroupSize);
      const Access access{kRead, *thread, stamp};
      if (own.registers == nullptr)
        read(access, {thread->place, own.a, own.turned_a}, row, row + kRowsOfWarp, factors.data());
      read(access, {thread->place, own.b, own.turned_b}, 0, own.n, row == 0 ? &factors[1] : nullptr);
    }
    if (!operands.keep) std::fill_n(sums.begin(), kRows * operands.n, 0);
    multiply_add(factors[0], factors[1], kept_bits(operands), sums.data());
  }

 private:
  /// Checks the lines of an operand from `first` to `last`, and decodes them if there is a factor.
  void read(const Access& access, const Descriptor& descriptor, int first, int last, Factor* factor) const {
    const int bytes = element_bytes(*threads_[0]->issuing);
    const int count = kChunkBytes / bytes;
    const bool is_turned = descriptor.is_turned();
    for (int line = first; line < last; line += is_turned ? count : 1) {
      for (int k = 0; k < kDepthBytes / bytes; k += is_turned ? 1 : count) {
        const std::uint8_t* codes = threads_[0]->block.shared.access(access, descriptor.chunk(line, k, bytes),
                                                                     kChunkBytes, kChunkBytes);
        if (factor != nullptr) factor->set(line, k, codes, count, !is_turned);
      }
    }
  }

  static void lend_operand(Thread& thread, Stamp stamp, Factor& factor) {
    std::uint32_t* registers = thread.issuing->registers;
    auto found = std::find_if(thread.lent_operands.begin(), thread.lent_operands.end(),
                              [&](const Thread::LentOperand& other) { return other.registers == registers; });
    if (found == thread.lent_operands.end()) {
      found = thread.lent_operands.insert(found, {registers});
      for (int reg = 0; reg < 4; ++reg)
        found->values[reg] = std::exchange(registers[reg], RegisterFile::kLent);
    }
    Thread::LentOperand& lent = *found;
    check_unchanged(thread, lent);
    lent.last_use = stamp;
    lent.line = thread.place.line;
    const int count = 4 / element_bytes(*thread.issuing);
    for (int reg = 0; reg < 4; ++reg) {
      factor.set(first_row(thread.index % kWarpgroupSize) + 8 * (reg % 2),
                 count * (thread.index % 4 + 4 * (reg / 2)),
                 reinterpret_cast<const std::uint8_t*>(&lent.values[reg]), count, true);
    }
  }

  /// An instruction may add to the unfinished sums of one with the same shape.
  static void lend_sums(Thread& thread, Stamp stamp, std::uint32_t* matrix) {
    const Wgmma& operands = *thread.issuing;
    const Place lender = std::exchange(thread.registers.lender, thread.place);
    for (Thread::LentSums& lent : thread.lent_sums) {
      if (lent.registers != operands.sums || lent.n != operands.n) continue;
      lent.last_use = stamp;
      return;
    }
    auto* registers = static_cast<std::uint32_t*>(operands.sums);
    for (int reg = 0; reg < operands.n / 2; ++reg) {
      if (registers[reg] == RegisterFile::kLent) {
        throw Fault{fmt::format("race on {}: unfinished wgmmas of two shapes write its registers",
                                thread.registers.name(registers)),
                    {{thread.place}, {lender}}};
      }
      if (registers[reg] == RegisterFile::kUnwritten && operands.keep)
        fail(thread.place, "uninitialised read of {}: clear or fill it first",
             thread.registers.name(registers));
      matrix[place_of_sum(thread, reg, operands.n)] = std::exchange(registers[reg], RegisterFile::kLent);
    }
    thread.lent_sums.push_back({registers, operands.n, matrix, stamp});
  }

  std::array<Thread*, kWarpgroupSize> threads_{};
};

AsyncQueue& queue_of(Thread& thread) {
  if (!thread.wgmmas) {
    std::uint32_t& track = thread.warp().wgmma_track;
    if (track == 0) track = thread.scheduler().new_track();
    thread.wgmmas.emplace(track);
  }
  return *thread.wgmmas;
}

}  // namespace

void pin_registers(Thread& thread) { thread.has_fenced_registers = false; }

void wgmma_fence(Thread& thread) { thread.has_fenced_registers = true; }

void wgmma(Thread& thread, const Wgmma* operands) {
  thread.registers.excuse(operands->sums);
  thread.registers.settle();
  if (!thread.has_fenced_registers) {
    fail(thread.place, "race on {}: no wgmma.fence lies between the use of its registers and a wgmma",
         thread.registers.name(operands->sums));
  }
  queue_of(thread);
  thread.issuing = operands;
  thread.warpgroup().meeting.join_in_step(thread.scheduler(), kWarpgroupSize, "wgmma",
                                          [](std::span<Actor* const> present) { Issue(present).run(); });
}

void wgmma_commit(Thread& thread) { queue_of(thread).commit(); }

void wgmma_wait(Thread& thread, int pending) {
  thread.registers.settle();
  AsyncQueue& queue = queue_of(thread);
  queue.wait(thread, pending);
  std::erase_if(thread.lent_operands, [&](const Thread::LentOperand& lent) {
    if (!queue.has_finished(lent.last_use)) return false;
    check_unchanged(thread, lent);
    std::copy(lent.values.begin(), lent.values.end(), lent.registers);
    return true;
  });
  std::erase_if(thread.lent_sums, [&](const Thread::LentSums& lent) {
    if (!queue.has_finished(lent.last_use)) return false;
    for (int reg = 0; reg < lent.n / 2; ++reg)
      static_cast<std::uint32_t*>(lent.registers)[reg] = lent.matrix[place_of_sum(thread, reg, lent.n)];
    return true;
  });
}

}  // namespace microtile::sim::cuda
