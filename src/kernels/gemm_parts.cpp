#include "kernels/gemm_parts.hpp"

#include <algorithm>

namespace microtile::kernels {
namespace {

constexpr int kBatchAxis = 0;
constexpr int kRowAxis = 1;

void narrow(std::optional<Tensor>& vector, int axis, std::int64_t start, std::int64_t stop) {
  if (vector) vector = vector->slice(axis, start, stop);
}

void narrow(Operand& operand, int axis, std::int64_t start, std::int64_t stop) {
  std::visit([&](auto& tensor) { tensor = tensor.slice(axis, start, stop); }, operand);
}

void narrow_rows(GemmProblem& part, int axis, std::int64_t start, std::int64_t stop) {
  if (stop - start == shape_of(part.out)[axis]) return;
  narrow(part.a, axis, start, stop);
  narrow(part.out, axis, start, stop);
  narrow(part.a_factor, axis, start, stop);
  part.numbering.first += start * part.numbering.steps[axis];
}

}  // namespace

GemmProblem columns_of(const GemmProblem& problem, std::int64_t start, std::int64_t stop) {
  GemmProblem part = problem;
  if (stop - start == shape_of(part.out).back()) return part;
  narrow(part.b, kRowAxis, start, stop);
  narrow(part.b_factor, kRowAxis, start, stop);
  narrow(part.out, -1, start, stop);
  narrow(part.bias, -1, start, stop);
  return part;
}

std::vector<GemmProblem> rows_of(const GemmProblem& problem, std::int64_t start, std::int64_t stop) {
  // In the order of their numbers, the rows form lines along the axis with the smaller step.
  const Shape& shape = shape_of(problem.out);
  const auto& [first, steps] = problem.numbering;
  const int inner = steps[kRowAxis] <= steps[kBatchAxis] ? kRowAxis : kBatchAxis;
  const int outer = kBatchAxis + kRowAxis - inner;
  const std::int64_t length = shape[inner];
  const auto count_before = [&, first = first, steps = steps](std::int64_t number) {
    const std::int64_t distance = std::max<std::int64_t>(number - first, 0);
    const std::int64_t lines = std::min(distance / steps[outer], shape[outer] - 1);
    return lines * length + std::min(ceildiv(distance - lines * steps[outer], steps[inner]), length);
  };

  std::vector<GemmProblem> parts;
  for (std::int64_t at = count_before(start), end = count_before(stop); at < end;) {
    const std::int64_t offset = at % length;
    const std::int64_t width = std::min(length - offset, end - at);
    const std::int64_t lines = width == length ? (end - at) / length : 1;
    GemmProblem& part = parts.emplace_back(problem);
    narrow_rows(part, outer, at / length, at / length + lines);
    narrow_rows(part, inner, offset, offset + width);
    at += lines * width;
  }
  return parts;
}

}  // namespace microtile::kernels
