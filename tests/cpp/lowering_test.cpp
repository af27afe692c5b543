// The programs that the compiler refuses, and what its passes promise of those that it lowers.
#include <sstream>

#include "ir/printer.hpp"
#include "ir/trace.hpp"
#include "operands.hpp"
#include "targets/cuda/module.hpp"

namespace microtile {
namespace {

namespace T = language;
using T::Buffer;
using T::Expr;
using testing::HasSubstr;

constexpr DType kBf16 = DType::bfloat16;
constexpr DType kFloat = DType::float32;

class Lowering : public testing::Test {
 protected:
  static Buffer matrix(const char* name) {
    return ir::make_array(name, {.dtype = kBf16, .rank = 2, .unit_axis = 1, .alignment = 16});
  }

  ir::Kernel lower(const std::function<void()>& body, T::KernelOptions options = {}) {
    const auto program = [&](std::span<const Buffer>) {
      const T::Kernel block({4}, options);
      index = block[0];
      split = block.split();
      body();
    };
    return cuda::generate(cuda::kSm90, ir::trace("test", {in, out}, program)).kernel;
  }

  /// The statements of a role, each cut to its first word but for signals and waits.
  static std::string outline(const ir::Kernel& kernel, const std::string& role = "compute") {
    std::istringstream lines(ir::to_string(kernel));
    std::string text;
    bool inside = false;
    for (std::string word, rest; lines >> word && std::getline(lines, rest);) {
      if (word == "role") inside = rest == " " + role + ":";
      if (word == "role" || !inside) continue;
      if (word == "mma_wait" || word == "barrier,") word += rest.substr(0, 2);
      if (rest.starts_with(" channel")) word += rest.substr(8, 2);
      text += (text.empty() ? "" : "; ") + word;
    }
    return text;
  }

  void multiply(const Buffer& left) const { T::gemm(left, b, acc, {.transpose_B = true}); }

  void main_loop(int stages, const Expr& row = 0) const {
    for (const Expr& k : T::Pipelined(in.shape(1) / 64, {.num_stages = stages})) {
      T::copy(in.at({row, k * 64}), a);
      T::copy(in.at({0, k * 64}), b);
      multiply(a);
    }
  }

  Buffer in = matrix("in");
  Buffer out = matrix("out");
  Buffer a = T::alloc_shared({128, 64}, kBf16, "a");
  Buffer b = T::alloc_shared({128, 64}, kBf16, "b");
  Buffer c = T::alloc_shared({128, 64}, kBf16, "c");
  Buffer vector = T::alloc_shared({64}, kFloat, "vector");
  Buffer acc = T::alloc_fragment({128, 128}, kFloat, "acc");
  Expr index;
  Expr split;
};

/// The message must also name the line of the program.
#define EXPECT_PROGRAM_REFUSED(text, ...)                                               \
  EXPECT_THAT(operands::message_of<CompileError>([&] { lower([&] { __VA_ARGS__; }); }), \
              testing::AllOf(HasSubstr(text), testing::ContainsRegex("lowering_test.cpp:[0-9]+: ")))

TEST_F(Lowering, RefusesBadRegions) {
  EXPECT_PROGRAM_REFUSED("1 to 3 axes", T::alloc_shared({2, 2, 2, 2}, kFloat));
  EXPECT_PROGRAM_REFUSED("multiple of 2 for mxfp4, got 47: use 48",
                         T::alloc_shared({8, 47}, parse_format("mxfp4")));
  EXPECT_PROGRAM_REFUSED("gives the copy a size", T::copy(in, out));
  EXPECT_PROGRAM_REFUSED("cannot copy [128, 64] of a to [128, 128] of acc", T::copy(a, acc));
  EXPECT_PROGRAM_REFUSED("copied to itself", T::copy(a, a));
  EXPECT_PROGRAM_REFUSED("indices 100 to 131 leave axis 0 of a", T::clear(a.slice({100, 0}, {32, 64})));
  EXPECT_PROGRAM_REFUSED("vector has 1 axes, too few", T::gemm(a, vector.slice({0}, {64, 128}), acc));
  EXPECT_PROGRAM_REFUSED("has shape [128, any]", multiply(a), T::gemm(a.slice({0, 0}, {128, 0}), b, acc));
  EXPECT_PROGRAM_REFUSED("stale is an argument of another program", T::copy(matrix("stale").at({0, 0}), a));
  EXPECT_REFUSED(CompileError, lower([&] { T::copy(T::Region(in, {}, {128, 64}), a); }), "takes 2 indices");
  EXPECT_REFUSED(CompileError, lower([&] { T::reduce_sum(a, Buffer()); }), "left out");
}

TEST_F(Lowering, RefusesBadControlFlow) {
  Expr leaked;
  for (const bool is_loop : {true, false}) {
    const auto leak = [&] {
      const T::If scope(index > 1);
      leaked = is_loop ? *T::Serial(4).begin() : T::let("local", index + 1);
    };
    EXPECT_PROGRAM_REFUSED("outside the loop or scope", leak(), T::fill(vector, leaked));
  }
  EXPECT_PROGRAM_REFUSED("step must be positive", const T::Serial loop(0, 4, 0));
  EXPECT_PROGRAM_REFUSED("must be an integer", const T::Serial loop(4.0F));
  EXPECT_PROGRAM_REFUSED("only stores", const T::ParallelScope box({4}); T::clear(a));
  EXPECT_PROGRAM_REFUSED("does not write, not vector", const T::If scope(vector(0) > 0));
  EXPECT_PROGRAM_REFUSED("one Kernel only", const T::Kernel again({1}));
  const auto conditional_sum = [&] {
    const T::If scope(index > 0);
    T::sum_splits(acc);
  };
  EXPECT_REFUSED(CompileError, lower(conditional_sum, {.splits = 2}), "under a condition");
}

TEST_F(Lowering, RefusesMapsThatRace) {
  const Buffer row = T::alloc_fragment({8}, kFloat, "row");
  EXPECT_PROGRAM_REFUSED("read at other indices", for (auto [i]
                                                       : T::Parallel({64})) vector(i) = vector(63 - i));
  EXPECT_PROGRAM_REFUSED("write one element", for (auto [i, j] : T::Parallel({64, 2})) vector(i) = a(i, j));
  EXPECT_PROGRAM_REFUSED("an atomic update takes", for (auto [i]
                                                        : T::Parallel({64})) T::atomic_add(vector(i), 1));
  EXPECT_PROGRAM_REFUSED("indices -1 to 6 leave axis 0 of row",
                         for (auto [i]
                              : T::Parallel({8})) vector(i) = row(i - 1));
}

TEST_F(Lowering, GoesThroughSharedMemoryOnlyForWhatOtherThreadsHold) {
  const Buffer weights = T::alloc_fragment({128, 128}, kBf16, "weights");
  const Buffer sums = T::alloc_fragment({128}, kFloat, "sums");
  const Buffer values = T::alloc_fragment({128, 64}, kFloat, "values");
  const ir::Kernel chained = lower([&] {
    multiply(a);
    T::reduce_sum(acc, sums);
    T::copy(acc, weights);
    T::gemm(weights, c, values);
    for (auto [i, j] : T::Parallel({128, 40})) out(j, i) = values(i, j + 8) / sums(i);
  });
  EXPECT_THAT(chained.notes, testing::IsEmpty());
  EXPECT_THAT(outline(chained), testing::Not(HasSubstr("barrier")));

  const ir::Kernel crossed = lower([&] {
    multiply(a);
    for (auto [i, j] : T::Parallel({128, 128})) out(i, j) = acc(i, j) + acc(j, i);
  });
  EXPECT_THAT(crossed.notes, testing::ElementsAre(HasSubstr("acc goes through shared memory")));
  EXPECT_EQ(outline(crossed), "mma; mma_wait 0; map; barrier; map");
}

TEST_F(Lowering, KeepsAValueOnlyIfItsElementIsOverwrittenBeforeItIsUsed) {
  const auto keeps = [&](const std::function<void(const Expr&, const Expr&)>& use) {
    const ir::Kernel kernel = lower([&] {
      for (auto [i] : T::Parallel({64})) use(i, vector(i));
    });
    return ir::to_string(kernel).find("vector_before") != std::string::npos;
  };
  EXPECT_FALSE(keeps([&](const Expr& i, const Expr& old) { out(0, i) = old, vector(i) = old + 1; }));
  EXPECT_TRUE(keeps([&](const Expr& i, const Expr& old) { vector(i) = old + 1, out(0, i) = old; }));
  EXPECT_TRUE(keeps([&](const Expr& i, const Expr& old) {
    for (const Expr& k : T::Serial(3)) vector(i) = old + k;
  }));
}

TEST_F(Lowering, TakesAValueThatSharesItsPartsButNoSuchIndex) {
  const auto hash = [](Expr x) {
    for (int round = 0; round < 60; ++round) x = (x ^ (x >> 7)) * 2654435761U;
    return x;
  };
  EXPECT_THAT(outline(lower([&] {
                for (auto [i] : T::Parallel({64})) vector(i) = hash(i);
              })),
              testing::EndsWith("with; map"));
  EXPECT_PROGRAM_REFUSED("may have 10000 operations", for (auto [i]
                                                           : T::Parallel({64})) vector(i) = in(0, hash(i)));
}

TEST_F(Lowering, RunsABatchAheadUnlessItsMissingMatricesCouldBeSeen) {
  const auto count_channels = [&](bool is_filled, int step) {
    const Buffer batches =
        ir::make_array("batches", {.dtype = kBf16, .rank = 3, .unit_axis = 2, .alignment = 16});
    const auto program = [&](std::span<const Buffer>) {
      const T::Kernel block({4});
      const Buffer tile = T::alloc_shared({2, 16, 64}, kBf16);
      if (is_filled) T::clear(tile);
      for (const Expr& k : T::Pipelined(4)) {
        T::copy(batches.at({block[0] + k * step, 0, k * 64}), tile);
        T::copy(tile[{1}], out.at({0, k * 64}));
      }
    };
    return cuda::generate(cuda::kSm90, ir::trace("test", {batches, out}, program)).kernel.channels.size();
  };
  EXPECT_EQ(count_channels(false, 0), 1);
  EXPECT_EQ(count_channels(true, 0), 0);
  EXPECT_EQ(count_channels(false, 2), 0);
}

TEST_F(Lowering, RefusesWhatHopperCannotHold) {
  const auto square_product = [&](int m, int n) {
    T::gemm(T::alloc_shared({m, 64}, kBf16), T::alloc_shared({n, 64}, kBf16),
            T::alloc_fragment({m, n}, kFloat), {.transpose_B = true});
  };

  EXPECT_PROGRAM_REFUSED("use a smaller tile, such as [128, 256]", square_product(256, 256));
  // Three warpgroups could not hold this, and the count is only a hint.
  EXPECT_LT(lower([&] { square_product(192, 208); }, {.threads = 384}).threads, 384);
  EXPECT_PROGRAM_REFUSED("num_stages=7 fits", main_loop(8));
  EXPECT_PROGRAM_REFUSED("gives each thread 4096 elements",
                         T::clear(T::alloc_fragment({1024, 1024}, kFloat)));
}

TEST_F(Lowering, KeepsAProductInFlightWhileTheNextSlotIsAwaited) {
  const ir::Kernel kernel = lower([&] { main_loop(0); });
  EXPECT_EQ(kernel.rings.at(0).stages, 7);
  EXPECT_EQ(outline(kernel, "load"), "for; acquire 0; copy; copy; commit 0");
  EXPECT_EQ(outline(kernel), "if; for; wait 0; mma; mma_wait 1; release_previous 0; mma_wait 0");
}

TEST_F(Lowering, LeavesNothingInFlightThatTheNextIterationOverwrites) {
  const ir::Kernel kernel = lower([&] {
    for (const Expr& k : T::Pipelined(4, {.num_stages = 3})) {
      T::copy(in.at({0, k * 64}), a);
      T::gemm(a, a, acc, {.transpose_B = true, .clear_accum = true});
    }
  });
  EXPECT_EQ(outline(kernel), "for; wait 0; mma; mma_wait 0; release 0");
}

TEST_F(Lowering, ReleasesALoneSlotBeforeItWaitsAgain) {
  EXPECT_EQ(outline(lower([&] { main_loop(1); })), "for; wait 0; mma; mma_wait 0; release 0");
}

TEST_F(Lowering, RunsNothingAheadThatAnotherIterationOrStatementNeeds) {
  const ir::Kernel kernel = lower([&] {
    for (const Expr& k : T::Pipelined(4)) {
      multiply(a);
      T::copy(in.at({0, k * 64}), a);   // Read by the next iteration.
      T::copy(out.at({0, k * 64}), c);  // The kernel writes its source.
      T::copy(c, out.at({0, k * 64 + 64}));
    }
  });
  EXPECT_TRUE(kernel.channels.empty());
}

TEST_F(Lowering, CommitsAChannelBeforeANestedPipeline) {
  const ir::Kernel kernel = lower([&] {
    for (const Expr& row : T::Pipelined(4, {.num_stages = 2})) {
      T::copy(in.at({row, 0}), b);
      for (const Expr& k : T::Pipelined(8, {.num_stages = 2})) {
        T::copy(in.at({row, k * 64}), a);
        multiply(a);
      }
      T::copy(in.at({row, 64}), c);
      multiply(c);
    }
  });
  EXPECT_THAT(outline(kernel, "load"), HasSubstr("acquire 0; copy; commit 0; for;"));
}

TEST_F(Lowering, MulticastsOnlyWhatEverySplitLoads) {
  const auto count_multicasts = [&](const std::function<void()>& body) {
    int count = 0;
    ir::walk(lower(body, {.splits = 2}).body, [&](const ir::Stmt& stmt) {
      count += stmt.as<ir::Copy>() != nullptr && stmt.as<ir::Copy>()->multicast ? 1 : 0;
    });
    return count;
  };
  const auto under = [&](const Expr& condition) {
    const T::If scope(condition);
    main_loop(2);
  };
  EXPECT_EQ(count_multicasts([&] { main_loop(2, T::let("row", split * 128)); }), 1);
  EXPECT_EQ(count_multicasts([&] { under(index > 0); }), 2);
  EXPECT_EQ(count_multicasts([&] { under(T::let("part", index + split) > 0); }), 0);
}

TEST_F(Lowering, SeparatesSharedAccessesWithinAndAcrossIterations) {
  const ir::Kernel kernel = lower([&] {
    for (const Expr& k : T::Serial(4)) {
      T::copy(in.at({k, 0}), vector);
      T::copy(vector, out.at({k, 0}));
    }
  });
  EXPECT_EQ(outline(kernel), "for; barrier; map; barrier; map");
}

TEST_F(Lowering, OverwritesAnOperandOnlyAfterEveryWarpgroupHasFinishedWithIt) {
  const auto unrelated_barrier = [&] {
    T::clear(vector);
    T::copy(vector, out.at({0, 0}));
  };
  EXPECT_EQ(outline(lower([&] { multiply(a), unrelated_barrier(), T::clear(a); })),
            "mma; map; barrier; map; mma_wait 0; barrier; map");

  const ir::Kernel carried = lower([&] {
    T::clear(c);
    for (const Expr& k : T::Pipelined(4, {.num_stages = 2})) {
      T::copy(in.at({0, k * 64}), a);
      T::clear(vector);
      multiply(a);
      T::clear(c);
      multiply(c);
    }
  });
  EXPECT_THAT(outline(carried), HasSubstr("mma; mma_wait 1; barrier; map; barrier; mma"));
}

TEST_F(Lowering, WaitsForABulkStoreOnlyWhenItsTileIsRefilled) {
  const ir::Kernel kernel = lower([&] {
    for (int strip = 0; strip < 3; ++strip) {
      T::clear(strip == 1 ? b : a);
      T::copy(strip == 1 ? b : a, out.at({index * 128, strip * 64}));
    }
  });
  EXPECT_EQ(outline(kernel), "map; barrier; copy; map; barrier; copy; barrier, 1; map; barrier; copy");
}

TEST_F(Lowering, LeavesStoresToThreadsIfTheyMayMeetOrStartBeforeTheEdge) {
  const auto store = [&](const Expr& row) { T::copy(a, out.at({row, 0})); };
  const auto in_loop = [&](const Expr& start, int scale) {
    for (const Expr& i : T::Serial(start, 4)) store(T::let("row", i * scale));
  };
  EXPECT_EQ(outline(lower([&] { store(index), store(index + 128); })), "copy; copy");
  EXPECT_EQ(outline(lower([&] { store(index), store(index + 127); })), "map; barrier; map");
  EXPECT_EQ(outline(lower([&] { store(index - 1); })), "map");
  EXPECT_EQ(outline(lower([&] { in_loop(0, 128); })), "for; let; copy");
  EXPECT_EQ(outline(lower([&] { in_loop(-1, 128); })), "for; let; map");
  EXPECT_EQ(outline(lower([&] { in_loop(0, 0); })), "for; barrier; map");
  EXPECT_EQ(outline(lower([&] { in_loop(0, 127); })), "for; let; barrier; map");
  EXPECT_EQ(outline(lower([&] {
              for (const Expr& i : T::Serial(4)) store(i / 2 * 128);
            })),
            "for; barrier; map");
  EXPECT_EQ(outline(lower([&] {
              for (const Expr& i : T::Serial(4)) store(i * 128), store(i * 128 + 128);
            })),
            "for; barrier; map; barrier; map");
  EXPECT_EQ(outline(lower([&] {
              for (const Expr& i : T::Persistent(0, 4, 1)) store(i * i * 128);
            })),
            "for; copy");
}

TEST(LibraryLowering, StoresALargeDenseProductByTma) {
  const Tensor x = Tensor::empty({4096, 256}, kBf16);
  EXPECT_THAT(to_string(explain(gemm, x, x, {.target = Target::sm90})), HasSubstr("strip -> out: TMA"));
}

TEST(LibraryLowering, FindsATileForTheWidestOperandsAndAQuantizedResult) {
  const Tensor x = Tensor::empty({256, 256}, kFloat);
  const GemmOptions options{.out_dtype = parse_format("mxfp4"), .target = Target::sm90};
  EXPECT_GE(explain(gemm, x, x, options).kernels.at(0).stages, 2);
}

}  // namespace
}  // namespace microtile
