// The parts of the simulator that know no target, each against a plain version of itself.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <memory>
#include <random>
#include <set>

#include "sim/core/products.hpp"
#include "sim/core/shadow.hpp"

namespace microtile::sim {
namespace {

TEST(Shadow, FindsExactlyTheAccessesThatNothingOrders) {
  constexpr int kActors = 5;
  constexpr std::array<Operation, 3> kOperations = {
      {{Effect::read, ""}, {Effect::write, ""}, {Effect::update, ""}}};
  std::mt19937 random(1);
  std::array<int, 2> outcomes{};
  for (int trial = 0; trial < 300; ++trial) {
    Shadow shadow;
    Shadow::Cell cell;
    std::vector<Actor> actors;
    actors.reserve(kActors);
    for (int number = 0; number < kActors; ++number) actors.emplace_back(0, number);
    // The oracle keeps every access, and for each actor the set of those that it knows of.
    std::vector<std::pair<Effect, unsigned>> history;
    std::array<std::set<std::size_t>, kActors> known;
    // Some trials begin with enough reads for repeats to be merged.
    const int only_reads = trial % 30 == 0 ? 1500 : 0;
    for (int step = 0; step < only_reads + 60; ++step) {
      const int who = static_cast<int>(random() % kActors);
      if (random() % 3 != 0 && (step >= only_reads || step % 200 == 0)) {
        const int from = static_cast<int>(random() % kActors);
        Handoff handoff;
        handoff.release(actors[from]);
        handoff.acquire(actors[who]);
        known[who].insert(known[from].begin(), known[from].end());
        continue;
      }
      const Operation& operation = kOperations[step < only_reads ? 0 : random() % 3];
      const unsigned mask = (random() % 2 == 0 ? 1U : 0xFU) << random() % 4 * 4;
      bool races = false;
      for (std::size_t earlier = 0; earlier < history.size(); ++earlier) {
        const auto [effect, bytes] = history[earlier];
        races |= (bytes & mask) != 0 && (effect != operation.effect || effect == Effect::write) &&
                 !known[who].contains(earlier);
      }
      ASSERT_EQ(shadow.add(cell, mask, {operation, actors[who], actors[who].now}).has_value(), races)
          << "trial " << trial << ", step " << step;
      ++outcomes[races ? 1 : 0];
      if (races) continue;
      known[who].insert(history.size());
      history.emplace_back(operation.effect, mask);
      actors[who].tick();
    }
  }
  EXPECT_GT(std::min(outcomes[0], outcomes[1]), 1000);
}

struct Number {
  double value;
  /// That of the least normal number for those below it.
  int exponent;
};

Number decode(unsigned code, int bits, int mantissa_bits) {
  const int bias = (1 << (bits - mantissa_bits - 2)) - 1;
  const int field = static_cast<int>(code >> mantissa_bits) & (2 * bias + 1);
  const int exponent = std::max(field, 1) - bias;
  const double significand =
      std::ldexp(code & ((1U << mantissa_bits) - 1), -mantissa_bits) + (field != 0 ? 1 : 0);
  return {std::ldexp(code >> (bits - 1) != 0 ? -significand : significand, exponent), exponent};
}

double cut(double value, int last_place) {
  return std::ldexp(std::trunc(std::ldexp(value, -last_place)), last_place);
}

TEST(Products, CutEachTermAndTheTotalTowardZero) {
  constexpr int kLines = 8;
  std::mt19937 random(2);
  const auto factors = std::make_unique<std::array<Factor, 2>>();
  for (int trial = 0; trial < 400; ++trial) {
    const DType type = std::array{DType::bfloat16, DType::float16, DType::e4m3, DType::e5m2}[trial % 4];
    const int bits = info(type).bits;
    const int depth = 256 / bits;
    const int kept = bits == 8 ? 13 : 25;
    // Finite codes from a random stretch, of one sign in some trials.
    const unsigned finite = (1U << (bits - 1)) - (1U << info(type).mantissa_bits);
    const unsigned spread = 1 + random() % (trial % 3 == 0 ? 40 : finite / 8);
    const unsigned least = random() % (finite - spread);
    std::array<std::array<std::vector<Number>, kLines>, 2> numbers;
    for (int side = 0; side < 2; ++side) {
      (*factors)[side].reset(type, kLines, depth);
      for (int at = 0; at < kLines * depth; ++at) {
        const unsigned code = (random() % 16 == 0 ? 0 : least + random() % spread) |
                              (trial % 5 == 0 ? 0 : random() % 2) << (bits - 1);
        (*factors)[side].set(at / depth, at % depth, reinterpret_cast<const std::uint8_t*>(&code), 1, true);
        numbers[side][at / depth].push_back(decode(code, bits, info(type).mantissa_bits));
      }
    }
    std::array<std::uint32_t, std::size_t{kLines} * kLines> sums{};
    for (int round = 0; round < 3; ++round) {
      const auto before = sums;
      multiply_add((*factors)[0], (*factors)[1], kept, sums.data());
      for (int at = 0; at < kLines * kLines; ++at) {
        if (std::isinf(std::bit_cast<float>(before[at]))) {
          ASSERT_EQ(sums[at], before[at]);
          continue;
        }
        std::vector<Number> terms = {decode(before[at], 32, 23)};
        int top = terms[0].exponent;
        for (int k = 0; k < depth; ++k) {
          const Number& a = numbers[0][at / kLines][k];
          const Number& b = numbers[1][at % kLines][k];
          terms.push_back({a.value * b.value, a.exponent + b.exponent});
          if (terms.back().value != 0) top = std::max(top, terms.back().exponent);
        }
        double total = 0;
        for (const Number& term : terms) total += cut(term.value, top - kept);
        if (total != 0) total = cut(total, std::max(std::ilogb(total), -126) - std::min(kept, 23));
        ASSERT_EQ(std::bit_cast<float>(sums[at]), static_cast<float>(total))
            << name(type) << ", trial " << trial;
      }
    }
  }
}

}  // namespace
}  // namespace microtile::sim
