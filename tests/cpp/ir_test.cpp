// Expressions against C++'s own arithmetic, and layouts against the hardware's formulas.
#include <random>
#include <set>

#include "ir/buffer.hpp"
#include "operands.hpp"
#include "targets/cuda/codegen/emitter.hpp"

namespace microtile::ir {
namespace {

template <class Int>
struct Valued {
  Expr expr;
  Int value;
};

/// A random tree over `leaves` and constants, with its value. Signed trees stay too small to overflow.
template <class Int>
Valued<Int> random_tree(std::mt19937& random, const std::vector<Valued<Int>>& leaves, int depth) {
  constexpr std::array kConstants = {0, 1, 2, 3, 4, 6, 8, 12, -1, -6};
  if (depth == 0 || random() % 4 == 0) {
    const auto value = static_cast<Int>(kConstants[random() % kConstants.size()]);
    return random() % 2 == 0 ? leaves[random() % leaves.size()] : Valued<Int>{value, value};
  }
  const auto [a, x] = random_tree(random, leaves, depth - 1);
  const auto [b, y] = random_tree(random, leaves, depth - 1);
  switch (random() % 14) {
    case 0: return {a - b, x - y};
    case 1: return {min(a, b), std::min(x, y)};
    case 2: return {max(a, b), std::max(x, y)};
    case 3: return {a ^ b, x ^ y};
    case 4: return {a >> (b & 3), x >> (y & 3)};
    case 5: return {if_then_else(a < b || !b, a, -b), x < y || y == 0 ? x : 0 - y};
    case 6: return {abs(a), x > 0 ? x : 0 - x};
    case 7:
    case 8: return y == 0 ? Valued<Int>{a, x} : Valued<Int>{a / b, x / y};
    case 9: return y == 0 ? Valued<Int>{a, x} : Valued<Int>{a % b, x % y};
    case 10: return {a + b, x + y};
    default: return {a * b, x * y};
  }
}

template <class Int>
void check_random_trees(DType dtype, int largest_leaf) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    std::vector<Valued<Int>> leaves;
    Bindings bindings;
    Substitution constants;
    for (const int multiple : {1, 3, 4}) {
      const auto value = (static_cast<Int>(random() % largest_leaf) - 1) * multiple;
      const Interval range{value - 1.0 * (random() % 3), value + 1.0 * (random() % 3)};
      const Expr leaf = variable("x", range, dtype, value > 0 || std::is_signed_v<Int> ? multiple : 1);
      leaves.push_back({leaf, value});
      bindings[leaf.get()] = value;
      constants[leaf.get()] = value;
    }
    const auto [expr, value] = random_tree(random, leaves, 3);
    ASSERT_EQ(expr.dtype(), dtype);
    ASSERT_EQ(evaluate(expr, bindings), value) << "trial " << trial;
    ASSERT_EQ(as_constant(substitute(expr, constants)), value) << "trial " << trial;
    for (const DType as : {dtype, DType::int32, DType::uint32, DType::int64}) {
      const std::int64_t divisor = known_divisor(cast(as, expr));
      const std::int64_t converted = wrap(as, value);
      ASSERT_EQ(divisor == 0 ? converted : converted % divisor, 0) << "trial " << trial;
      const Interval range = cast(as, expr)->range;
      ASSERT_TRUE(range.low <= converted && converted <= range.high) << "trial " << trial;
    }
  }
}

TEST(Expr, FoldsInt32AsCDoes) { check_random_trees<std::int32_t>(DType::int32, 5); }
TEST(Expr, FoldsInt64AsCDoes) { check_random_trees<std::int64_t>(DType::int64, 50); }
TEST(Expr, FoldsUint32ThatWraps) { check_random_trees<std::uint32_t>(DType::uint32, 1 << 29); }

TEST(Expr, KnowsTheDivisorsOfTileOrigins) {
  const Expr x = variable("x");
  EXPECT_EQ(known_divisor(x * 96 + 48), 48);
  EXPECT_EQ(known_divisor(cast(DType::int64, x * 96)), 96);
  EXPECT_EQ(known_divisor(min(x * 64, 96) / 8), 4);
  EXPECT_EQ(known_divisor(cast(DType::uint32, x * 96)), 32);
  EXPECT_TRUE(same(x * 96 / 32, x * 3));
}

TEST(Expr, DividesDownwardAsPythonDoes) {
  const Expr x = variable("x");
  const Expr y = variable("y");
  for (int a = -20; a <= 20; ++a) {
    for (const int b : {-8, -3, 1, 3, 8}) {
      const auto quotient = static_cast<int>(std::floor(1.0 * a / b));
      const Bindings bindings{{x.get(), a}, {y.get(), b}};
      for (const Expr& divisor : {y, Expr(b)}) {
        ASSERT_EQ(evaluate(floordiv(x, divisor), bindings), quotient);
        ASSERT_EQ(evaluate(floormod(x, divisor), bindings), a - quotient * b);
        if (b > 0) {
          ASSERT_EQ(evaluate(ceildiv(x, divisor), bindings), std::ceil(1.0 * a / b));
        }
      }
    }
  }
}

TEST(Expr, FindsTheConstantLengthsOfSlices) {
  const Expr i = variable("i");
  EXPECT_EQ(constant_difference((i + 1) * 64, 64 * i), 64);
  EXPECT_EQ(constant_difference(cast(DType::int64, i / 3) + 5, i / 3 - 2), 7);
  EXPECT_EQ(constant_difference(i * 65, i * 64), std::nullopt);
}

TEST(Expr, ShiftsInTheTypeOfTheLeftOperand) {
  EXPECT_EQ(as_constant(Expr(-8) >> 1U), -4);
  EXPECT_EQ((variable("x") << std::int64_t{1}).dtype(), DType::int32);
  EXPECT_REFUSED(CompileError, variable("x") << 32, "takes 0 to 31 places, got 32");
  EXPECT_REFUSED(CompileError, variable("x") << 1.0F, "takes integers");
}

TEST(Expr, FoldsTheEdgesOfEachRange) {
  EXPECT_EQ(as_constant(Expr(INT64_MIN) % -1), 0);
  EXPECT_EQ(as_constant(cast(DType::int32, 3e9F)), INT32_MAX);
  EXPECT_EQ(as_constant(cast(DType::int64, -1e30F)), INT64_MIN);
  EXPECT_EQ(as_constant(cast(DType::uint8, -3.0F)), 0);
  EXPECT_EQ(as_constant(cast(DType::int8, -3.9F)), -3);
  EXPECT_TRUE(same(-Expr(-2.0F), 2.0F));
}

TEST(Expr, RefusesOneWithNoValue) {
  EXPECT_REFUSED(CompileError, !Expr(), "before it has a value");
  EXPECT_REFUSED(CompileError, if_then_else(Expr(), 1, 2), "before it has a value");
}

TEST(RegisterLayout, MatchesTheFragmentsOfWgmma) {
  for (const MmaInstruction& instruction : cuda::sm90_matrix_unit().instructions) {
    const int per_word = instruction.k == 16 ? 2 : 4;
    ASSERT_EQ(instruction.first.data.num_registers(), 4 * per_word);
    ASSERT_EQ(instruction.accumulator.num_registers(), instruction.n_step / 2);
    for (int thread = 0; thread < 128; ++thread) {
      const int row = thread / 32 * 16 + thread % 32 / 4;
      const int quad = thread % 4;
      for (int word = 0; word < 4; ++word) {
        ASSERT_EQ(instruction.accumulator.coordinates(thread, word),
                  (std::vector{row + word / 2 * 8, 2 * quad + word % 2}));
        for (int e = 0; e < per_word; ++e) {
          ASSERT_EQ(instruction.first.data.coordinates(thread, word * per_word + e),
                    (std::vector{row + word % 2 * 8, per_word * quad + e + word / 2 * instruction.k / 2}));
        }
      }
    }
  }
}

// 6 x 24, over 12 threads.
const RegisterLayout kOddLayout = {{{thread_digit(3, 4), register_digit(2, 6)},
                                    {register_digit(2, 1), thread_digit(4, 1), register_digit(3, 2)}}};

TEST(RegisterLayout, HoldsEachElementOnceAndFindsItAgain) {
  std::set<std::vector<int>> seen;
  for (int thread = 0; thread < 12; ++thread) {
    for (int reg = 0; reg < kOddLayout.num_registers(); ++reg) {
      const std::vector<int> at = kOddLayout.coordinates(thread, reg);
      ASSERT_TRUE(seen.insert(at).second && at[0] < 6 && at[1] < 24);
      ASSERT_EQ(kOddLayout.register_of(at), reg);
      ASSERT_EQ(as_constant(kOddLayout.thread_of({at[0], at[1]})), thread);
    }
  }
  EXPECT_EQ(seen.size(), 6 * 24);
}

TEST(RegisterLayout, GivesARunToAllWhoHeldPartOfIt) {
  for (const int run : {1, 2, 4, 8, 24}) {
    const RegisterLayout runs = kOddLayout.coarsened(1, run).value();
    std::multiset<std::vector<int>> written;
    for (int thread = 0; thread < 12; ++thread) {
      std::set<std::vector<int>> touched;
      for (int reg = 0; reg < kOddLayout.num_registers(); ++reg) {
        const std::vector<int> at = kOddLayout.coordinates(thread, reg);
        touched.insert({at[0], at[1] / run});
      }
      std::set<std::vector<int>> held;
      for (int reg = 0; reg < runs.num_registers(); ++reg) held.insert(runs.coordinates(thread, reg));
      ASSERT_EQ(held, touched) << "runs of " << run;
      if (is_constant(runs.is_first_copy(thread, 12), 1)) written.insert(held.begin(), held.end());
    }
    EXPECT_EQ(written.size(), 6 * 24 / run);
    EXPECT_EQ(std::set(written.begin(), written.end()).size(), written.size());
  }
  EXPECT_FALSE(kOddLayout.coarsened(1, 3));
}

TEST(SharedLayout, MatchesTheSwizzlesOfTma) {
  // Rows, bytes in a row, bytes in a box's row, and the address bits from 7 up that are XORed into those
  // from 4.
  constexpr std::array<std::array<int, 4>, 8> kTiles = {{{16, 32, 32, 1},
                                                         {16, 64, 64, 3},
                                                         {16, 128, 128, 7},
                                                         {8, 256, 128, 7},
                                                         {24, 96, 32, 1},
                                                         {8, 192, 64, 3},
                                                         {8, 48, 48, 0},
                                                         {5, 128, 128, 0}}};
  for (const auto& [rows, row_bytes, box_bytes, mask] : kTiles) {
    SharedLayout layout = shared_layout(make_tile("tile", DType::uint8, Space::shared, {rows, row_bytes}));
    layout.offset = 2048;
    layout.stage_bytes = 3072;
    for (int row = 0; row < rows; ++row) {
      for (int byte = 0; byte < row_bytes; ++byte) {
        const int plain = 2048 + 3072 + (byte / box_bytes * rows + row) * box_bytes + byte % box_bytes;
        ASSERT_EQ(as_constant(layout.address(1, row, byte)), plain ^ (plain >> 7 & mask) << 4)
            << rows << " x " << row_bytes;
      }
    }
  }
}

}  // namespace
}  // namespace microtile::ir
