// Sums over a cluster. Each thread sends its terms of a part to the same thread of the split that holds it.
#include "ir/placement.hpp"
#include "passes/shared_memory.hpp"
#include "targets/cuda/codegen/emitter.hpp"

namespace microtile::cuda {
namespace {

using namespace ir;

/// What one instruction sends.
constexpr int kWords = 4;
constexpr int kWordBytes = 4;

class SumEmitter {
 public:
  SumEmitter(Emitter& emitter, const SumSplits& sum, int index)
      : emitter_(emitter),
        out_(emitter.out),
        sum_(sum),
        split_(emitter.kernel.split_index),
        splits_(emitter.kernel.splits),
        parts_(part_registers(emitter.register_layout(sum.fragment), sum)),
        threads_(emitter.register_layout(sum.fragment).thread_span()),
        is_occupied_(passes::Overlaps(emitter.kernel).with_overwritten({sum.mailbox}).size() > 1),
        full_(barrier_after_channels(emitter, 2 * index)),
        vacant_(barrier_after_channels(emitter, 2 * index + 1)) {}

  void emit_setup() {
    out_.line("mt::barrier_init({}, 1);", full_);
    const Expr bytes =
        if_then_else(split_ == splits_ - 1, bytes_of(parts_.back()), bytes_of(parts_.front())) *
        (splits_ - 1);
    out_.line("mt::arrive_expecting({}, {});", full_, out_.text(bytes));
    if (!is_occupied_) return;
    // A lone holder sends nothing, and so never waits here.
    const Expr others = sum_.parts() == 1 ? 1 : if_then_else(is_holder(), sum_.parts() - 1, sum_.parts());
    out_.line("mt::barrier_init({}, {});", vacant_,
              out_.text(others * (emitter_.kernel.threads / kWarpSize)));
  }

  void emit() {
    if (is_occupied_) {
      out_.line("mt::arrive_in_other_blocks<{}>({}, {}, {});", splits_, vacant_, out_.text(split_),
                out_.text(is_holder()));
      out_.line("if ({}) mt::wait({}, 0);", out_.text(sum_.parts() > 1 ? Expr(1) : !is_holder()), vacant_);
    }
    // The threads after these hold copies.
    out_.open(fmt::format("if (thread < {})", threads_));
    // Each split starts with its neighbour, so that all of them receive all the time.
    out_.open(fmt::format("ROLLED for (int turn = 1; turn < {}; ++turn)", splits_));
    const Expr turn = out_.verbatim("turn", DType::int32, 1, {1, splits_ - 1.0});
    for_part_of((split_ + turn) % splits_, [&](int part) { send(part); });
    out_.close();
    out_.close();
    for_part_of(split_, [&](int part) { receive(part); });
    emitter_.describe(fmt::format("{}: summed in order over a cluster of {}, {}through shared memory",
                                  sum_.fragment->name, splits_,
                                  sum_.parts() > 1 ? fmt::format("in {} parts, ", sum_.parts()) : ""));
  }

 private:
  int holder_of(int part) const { return splits_ - sum_.parts() + part; }
  Expr is_holder() const { return split_ >= holder_of(0); }
  int bytes_of(const RegisterSet& part) const {
    return static_cast<int>(round_up(part.count, kWords)) * kWordBytes * threads_;
  }

  /// Registers can only be indexed by constants, so each part has code of its own.
  void for_part_of(const Expr& split, const std::function<void(int)>& body) {
    for (int part = 0; part < sum_.parts(); ++part) {
      const std::string head = fmt::format("if ({})", out_.text(split == holder_of(part)));
      part == 0 ? out_.open(head) : out_.reopen("else " + head);
      body(part);
    }
    out_.close();
  }

  /// Where the words of a part from `first` on lie, as `sender` has them.
  std::string place(int part, const Expr& sender, const Expr& first) {
    const Expr slot = if_then_else(sender < holder_of(part), sender, sender - 1);
    const Expr thread = threads_ < emitter_.num_threads ? emitter_.thread % threads_ : emitter_.thread;
    return out_.text(slot * bytes_of(parts_[part]) + thread * (kWords * kWordBytes) +
                     first * (threads_ * kWordBytes) + emitter_.shared_layout(sum_.mailbox).offset);
  }

  /// `statement` is a format, whose argument is the register of word `e`.
  void for_each_word(int part, const Expr& first, std::string_view statement) {
    const Expr word = first + out_.verbatim("e", DType::int32, 1, {0, kWords - 1.0});
    const std::string value =
        fmt::format("{}[{}]", out_.name(sum_.fragment), out_.text(parts_[part].at(word)));
    out_.line("UNROLL for (int e = 0; e < {}; ++e) if ({}) {}", kWords, out_.text(word < parts_[part].count),
              fmt::format(fmt::runtime(statement), value));
  }

  void send(int part) {
    out_.line("const mt::u32 mailbox = mt::in_block(shared_start + {}, {});", place(part, split_, 0),
              holder_of(part));
    out_.unroll("word", parts_[part].count, kWords, [&](const Expr& first) {
      out_.line("mt::Run<float, {}> terms;", kWords);
      for_each_word(part, first, "terms.set(e, {});");
      out_.line("mt::send(mailbox + {}, terms, mt::in_block({}, {}));",
                out_.text(first * (threads_ * kWordBytes)), full_, holder_of(part));
    });
  }

  void receive(int part) {
    out_.line("mt::wait({}, 0);", full_);
    out_.unroll("word", parts_[part].count, kWords, [&](const Expr& first) {
      out_.line("mt::Run<float, {}> terms;", kWords);
      out_.line("float total[{}];", kWords);
      for (int sender = 0; sender < splits_; ++sender) {
        const bool is_own = sender == holder_of(part);
        if (!is_own) out_.line("mt::load_shared<16>(terms, 0, shared + {});", place(part, sender, first));
        for_each_word(part, first,
                      fmt::format("total[e] {} {};", sender == 0 ? "=" : "+=", is_own ? "{}" : "terms[e]"));
      }
      for_each_word(part, first, "{} = total[e];");
    });
  }

  Emitter& emitter_;
  Source& out_;
  const SumSplits& sum_;
  Expr split_;
  int splits_;
  std::vector<RegisterSet> parts_;
  int threads_;
  /// Whether the mailbox lies where other tiles were, so that senders must wait until it is vacant.
  bool is_occupied_;
  std::string full_;
  std::string vacant_;
};

}  // namespace

void emit_mailbox_setup(Emitter& emitter, const SumSplits& sum, int index) {
  emitter.out.open(fmt::format("if (warp == {})", emitter.report.threads / kWarpSize - 1));
  SumEmitter(emitter, sum, index).emit_setup();
  emitter.out.close();
}

void emit_sum_splits(Emitter& emitter, const SumSplits& sum) {
  // The other splits' barriers are ready once the whole cluster has arrived.
  if (!has_multicast(emitter.kernel))
    emitter.out.line("if (!cluster_has_met) mt::cluster_wait(), cluster_has_met = true;");
  SumEmitter(emitter, sum, emitter.mailboxes++).emit();
}

}  // namespace microtile::cuda
