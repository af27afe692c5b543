#include "microtile/small_vector.hpp"

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <stdexcept>
#include <vector>

namespace microtile {
namespace {

using Small = SmallVector<int, 3>;

TEST(SmallVector, AgreesWithAVectorOnBothSidesOfItsInlineSize) {
  std::mt19937 random(1);
  std::array<Small, 2> ours;
  std::array<std::vector<int>, 2> theirs;
  for (int step = 0; step < 5000; ++step) {
    const int side = static_cast<int>(random() % 2);
    const int action = static_cast<int>(random() % 11);
    const int at = static_cast<int>(random() % (theirs[side].size() + 1));
    const int count = static_cast<int>(random() % 8);
    const auto act = [&]<class Vector>(Vector& vector, Vector& other) {
      switch (action) {
        case 0: return vector.push_back(vector.empty() ? step : vector.front());
        case 1: return vector.resize(count, step);
        case 2: vector.insert(vector.begin() + at, step); break;
        case 3: vector.insert(vector.begin() + at, {step, -step}); break;
        case 4: vector.erase(vector.begin() + at / 2, vector.begin() + at); break;
        case 5: vector = other; break;
        case 6: vector = Vector(other); break;
        case 7: vector = Vector(count, step); break;
        case 8: return std::swap(vector, other);
        case 9: return vector.clear();
        default: vector = Vector(other.rbegin(), other.rend());
      }
    };
    act(ours[side], ours[1 - side]);
    act(theirs[side], theirs[1 - side]);
    for (const int i : {0, 1}) ASSERT_EQ(std::vector<int>(ours[i]), theirs[i]) << "step " << step;
    ASSERT_EQ(ours[0] == ours[1], theirs[0] == theirs[1]);
    ASSERT_EQ(ours[0] < ours[1], theirs[0] < theirs[1]);
  }
}

TEST(SmallVector, TakesAVectorAndChecksAt) {
  const Small small = std::vector{1, 2};
  EXPECT_EQ(small.at(1), 2);
  EXPECT_THROW(small.at(2), std::out_of_range);
}

}  // namespace
}  // namespace microtile
