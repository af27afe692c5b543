#include "ir/shuffle.hpp"

#include <algorithm>

namespace microtile::ir {

std::optional<Shuffle> find_shuffle(const Map& map, const Expr& load) {
  constexpr int kLongestPeriod = 64;
  const Expr& column = map.axes.back();
  if (load->op != Op::load || load->buffer->space != Space::shared || map.layout) return std::nullopt;
  Expr sum = load->args.back();
  if (sum->op == Op::add && !uses(sum->args[0], column)) sum = sum->args[1];
  if (sum->op != Op::add || sum->args[0]->op != Op::mul) return std::nullopt;
  const auto period = static_cast<int>(as_constant(sum->args[0]->args[1]).value_or(0));
  if (period < 2 || period > kLongestPeriod || map.shape.back() % period != 0 ||
      !same(sum->args[0], column / period * period) ||
      std::any_of(load->args.begin(), load->args.end() - 1,
                  [&](const Expr& index) { return uses(index, column); })) {
    return std::nullopt;
  }
  std::vector<std::int64_t> offsets;
  for (int at = 0; at < map.shape.back(); ++at) {
    offsets.push_back(as_constant(substitute(sum->args[1], {{column.get(), at}})).value_or(-1));
    if (offsets[at] < 0 || offsets[at] >= period || offsets[at] != offsets[at % period]) return std::nullopt;
  }
  return Shuffle{period, sum->args[1], sum};
}

}  // namespace microtile::ir
