#include "ops/product.hpp"

#include "ops/overlap.hpp"
#include "ops/support.hpp"
#include "runtime/shapes.hpp"

namespace microtile::ops {
namespace {

/// Calls `visit` on each array behind an operand.
template <class Visit>
void for_each_array(const Operand& operand, const Visit& visit) {
  if (const auto* dense = std::get_if<Tensor>(&operand)) return visit(*dense);
  const auto& q = std::get<ScaledTensor>(operand);
  visit(q.data());
  visit(q.scales());
  if (q.global_scale()) visit(*q.global_scale());
}

/// Blocks write their part of `out` while others still read, so it may share memory with nothing.
void check_out_memory(const Operand& a, const Operand& b, const GemmOptions& options) {
  for_each_array(*options.out, [&](const Tensor& written) {
    if (may_overlap_itself(written)) {
      reject("out must not have overlapping elements, got shape {} with strides {}", written.shape(),
             written.strides());
    }
  });
  for_each_array(a, [&](const Tensor& read) { check_apart(*options.out, "a", read); });
  for_each_array(b, [&](const Tensor& read) { check_apart(*options.out, "b", read); });
  if (options.bias) check_apart(*options.out, "bias", *options.bias);
  const auto* scaled = std::get_if<ScaledTensor>(&*options.out);
  if (scaled != nullptr && may_overlap(scaled->data(), scaled->scales())) {
    reject("the data and scales of out overlap: they must not share memory");
  }
}

}  // namespace

void check_device(std::string_view argument, Device device, const Operand& a) {
  if (device != device_of(a)) {
    reject("{} is on {} but a is on {}: they must share a device", argument, to_string(device),
           to_string(device_of(a)));
  }
}

void check_operand(std::string_view argument, const Operand& operand) {
  if (const auto* dense = std::get_if<Tensor>(&operand)) return check_float(argument, dense->dtype());
  if (const int axis = std::get<ScaledTensor>(operand).axis(); axis != -1) {
    reject("{0} has its blocks along axis {1}, but gemm needs them along the last axis: pass {0}.T", argument,
           axis);
  }
}

void check_depths(const Shape& a, const Shape& b) {
  if (a.back() != b.back()) {
    reject("a of shape {} has K = {}, but b of shape {} has K = {}: their last axes must match", a, a.back(),
           b, b.back());
  }
}

Type result_type(const Operand& a, const GemmOptions& options) {
  const Type usual = std::holds_alternative<Tensor>(a) ? type_of(a) : DType::float32;
  const Type type = options.out_dtype.value_or(options.out ? type_of(*options.out) : usual);
  const std::string_view argument = options.out_dtype ? "out_dtype" : "out";
  if (!type.is_scaled()) {
    check_float(argument, type.dtype());
  } else if (type.format().two_level) {
    reject(
        "{0} cannot be {1}, whose tensor factor depends on the whole result: call quantize on a dense result",
        argument, type.name());
  }
  return type;
}

void check_apart(const Operand& out, std::string_view argument, const Tensor& read) {
  for_each_array(out, [&](const Tensor& written) {
    if (may_overlap(written, read))
      reject("out overlaps {}: it must not share memory with an input", argument);
  });
}

void check_out(const Operand& a, const Operand& b, const GemmOptions& options, const Shape& shape,
               Type type) {
  if (!options.out) {
    if (options.accumulate) reject("accumulate needs an out to add to");
    return;
  }
  const Operand& out = *options.out;
  if (type_of(out).name() != type.name()) {
    reject<TypeError>("out is {} but out_dtype is {}: they must match", type_of(out).name(), type.name());
  }
  if (shape_of(out) != shape) reject("out must have the result's shape {}, got {}", shape, shape_of(out));
  check_operand("out", out);
  check_device("out", device_of(out), a);
  if (options.accumulate && type.is_scaled()) reject("accumulate needs a dense out, got {}", type.name());
  check_out_memory(a, b, options);
}

Operand make_output(const Queue& queue, const Shape& shape, Type type) {
  if (type.is_scaled()) return scaled_output(queue, type.format(), shape);
  return queue.output(shape, type.dtype());
}

Operand view(const Piece& piece, const Operand& operand, Use use) {
  return std::visit([&](const auto& tensor) -> Operand { return piece.of(tensor, use); }, operand);
}

std::optional<Tensor> factor(const Piece& piece, const Operand& operand, Use use) {
  const auto* scaled = std::get_if<ScaledTensor>(&operand);
  return scaled != nullptr ? piece.factor_of(*scaled, use) : std::nullopt;
}

}  // namespace microtile::ops
