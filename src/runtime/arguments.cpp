#include "runtime/arguments.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "runtime/shapes.hpp"

namespace microtile::runtime {
namespace {

constexpr int kVectorBytes = 16;
constexpr std::int64_t kHugeExtent = std::int64_t{1} << 28;

struct Array {
  ir::ArraySignature signature;
  ir::ArrayRef ref;
};

int unit_bytes(DType dtype) { return static_cast<int>(ceildiv(info(dtype).bits, 8)); }

/// An array of which only its type and rank are known so far.
Array unknown_array(void* data, DType dtype, std::span<const std::int64_t> shape) {
  if (shape.size() > ir::kMaxRank) {
    reject("a kernel's argument has at most {} axes, got {}", ir::kMaxRank, shape.size());
  }
  Array array{{.dtype = dtype, .rank = static_cast<int>(shape.size())}, {.data = data}};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    array.ref.shape[axis] = shape[axis];
    array.signature.huge |= shape[axis] >= kHugeExtent;
  }
  return array;
}

int find_unit_axis(const Tensor& memory, bool packed) {
  const int last = memory.rank() - 1;
  if (last < 0 || memory.shape()[last] <= 1 || memory.strides()[last] == 1) return last;
  if (packed) return -1;
  for (int axis = last - 1; axis >= 0; --axis) {
    if (memory.shape()[axis] > 1 && memory.strides()[axis] == 1) return axis;
  }
  return -1;
}

/// `memory` holds elements of `dtype` in `shape`, which differs from its own if they are packed.
Array strided_array(const Tensor& memory, DType dtype, const Shape& shape) {
  Array array = unknown_array(memory.data(), dtype, shape);
  ir::ArraySignature& signature = array.signature;
  const int bits = info(dtype).bits;
  signature.unit_axis = find_unit_axis(memory, bits < 8);
  signature.whole_bytes = bits >= 8 || shape.back() * bits % 8 == 0;

  const int unit = unit_bytes(dtype);
  // The lowest set bit of `offsets` is the largest power of two that divides them all.
  auto offsets = reinterpret_cast<std::uintptr_t>(memory.data()) | kVectorBytes;
  for (int axis = 0; axis < signature.rank; ++axis) {
    const std::int64_t extent = memory.shape()[axis];
    const bool is_unit = axis == signature.unit_axis;
    const std::int64_t stride = extent > 1 ? memory.strides()[axis] : 0;
    array.ref.strides[axis] = is_unit ? 1 : stride;
    offsets |= static_cast<std::uintptr_t>(is_unit ? extent : stride) * unit;
    if (extent == 0 || (extent > 1 && stride <= 0)) signature.ascending = false;
  }
  signature.alignment = signature.whole_bytes ? 1 << std::countr_zero(offsets) : 1;
  return array;
}

Array fractal_array(const Fractal& fractal, const Tensor& memory, DType dtype) {
  const Shape& shape = fractal.shape();
  Array array = unknown_array(memory.data(), dtype, shape);
  ir::ArraySignature& signature = array.signature;
  const int bits = info(dtype).bits;
  const int group_bytes = fractal.c0() * bits / 8;
  signature.fractal_units = group_bytes / unit_bytes(dtype);
  signature.whole_bytes = shape.back() * bits % 8 == 0;
  signature.ascending = memory.size() > 0;
  const std::uintptr_t offsets =
      reinterpret_cast<std::uintptr_t>(memory.data()) | kVectorBytes | group_bytes | shape.back() * bits / 8;
  signature.alignment = signature.whole_bytes ? 1 << std::countr_zero(offsets) : 1;

  const int last = signature.rank - 1;
  const Shape padded = padded_fractal_shape(shape, fractal.c0());
  array.ref.strides[last - 1] = signature.fractal_units;
  array.ref.strides[last] = padded[last - 1] * signature.fractal_units;
  std::int64_t stride = padded[last] / fractal.c0() * array.ref.strides[last];
  for (int axis = last - 2; axis >= 0; --axis) {
    array.ref.strides[axis] = shape[axis] > 1 ? stride : 0;
    stride *= shape[axis];
  }
  return array;
}

/// The scales of the first `shape` elements of `q`.
Array scales_array(const ScaledTensor& q, Shape shape) {
  const Format& format = q.format();
  shape.back() = ceildiv(shape.back(), format.block);
  if (q.scale_layout() == ScaleLayout::row_major) {
    if (shape == q.scales().shape()) return strided_array(q.scales(), format.scale, shape);
    return strided_array(q.scales().view(shape, q.scales().strides()), format.scale, shape);
  }
  if (q.rank() < 2 || !q.scales().is_contiguous()) {
    reject("scales in layout {} must be contiguous and belong to a matrix", name(q.scale_layout()));
  }
  const int last = q.rank() - 1;
  Array array = unknown_array(q.scales().data(), format.scale, shape);
  array.signature.layout = q.scale_layout();
  // Tiles are whole words, and nothing loads more of them at a time.
  array.signature.alignment =
      1 << std::countr_zero(reinterpret_cast<std::uintptr_t>(q.scales().data()) | sizeof(std::uint32_t));

  const ScalePlacement placement =
      place_scales(q.scale_layout(), q.shape()[last - 1], ceildiv(q.shape()[last], format.block));
  array.ref.strides[last] = placement.column_stride;
  array.ref.strides[last - 1] = placement.row_stride;
  std::int64_t stride = placement.bytes;
  for (int axis = last - 2; axis >= 0; --axis) {
    array.ref.strides[axis] = shape[axis] > 1 ? stride : 0;
    stride *= shape[axis];
  }
  array.signature.ascending = stride > 0;
  return array;
}

/// A factor is read one number at a time, so one signature serves however it is broadcast.
Array broadcast_factor(const Tensor& factor, const Shape& shape) {
  Array array = unknown_array(factor.data(), factor.dtype(), std::span(shape).first(shape.size() - 1));
  const int missing_axes = array.signature.rank - factor.rank();
  for (int axis = 0; axis < factor.rank(); ++axis) {
    if (factor.shape()[axis] > 1) array.ref.strides[missing_axes + axis] = factor.strides()[axis];
  }
  array.signature.ascending = false;
  array.signature.alignment =
      1 << std::countr_zero(reinterpret_cast<std::uintptr_t>(factor.data()) | sizeof(float));
  return array;
}

/// The CPU loads vectors from any address. On a GPU, pairs of 32-bit elements are not worth another kernel.
int useful_alignment(const ir::ArraySignature& signature, Target target) {
  const int element = unit_bytes(signature.dtype);
  const bool vectors = target != Target::cpu && (signature.alignment == kVectorBytes || element < 4);
  return vectors ? signature.alignment : std::min(signature.alignment, element);
}

/// Adds one argument's arrays to a launch.
struct Binder {
  ArgumentSignature& signature;
  decltype(BoundArguments::arrays)& arrays;
  Target target;

  void operator()(std::monostate /*left_out*/) const {}
  template <class Value>
  void operator()(const Value* value) const {
    (*this)(*value);
  }
  void operator()(const Tensor& dense) const { add(strided_array(dense, dense.dtype(), dense.shape())); }

  void operator()(const ScaledTensor& q) const {
    if (q.axis() != -1) {
      signature.turned = true;
      return (*this)(q.T());
    }
    add(strided_array(q.data(), q.format().element, q.shape()));
    add_scales(q, q.shape());
  }

  void operator()(const Fractal& fractal) const {
    if (const auto* dense = std::get_if<Tensor>(&fractal.array())) {
      return add(fractal_array(fractal, *dense, dense->dtype()));
    }
    const auto& q = std::get<ScaledTensor>(fractal.array());
    Array data = fractal_array(fractal, q.data(), q.format().element);
    if (q.axis() == -1) {
      add(data);
      return add_scales(q, fractal.shape());
    }
    const int last = q.rank() - 1;
    Shape shape = fractal.shape();
    std::swap(shape[last - 1], shape[last]);
    std::swap(data.ref.shape[last - 1], data.ref.shape[last]);
    std::swap(data.ref.strides[last - 1], data.ref.strides[last]);
    data.signature.alignment = 1;
    signature.turned = data.signature.fractal_turned = true;
    add(data);
    add_scales(q.T(), shape);
  }

  void add_scales(const ScaledTensor& q, const Shape& shape) const {
    signature.format = &q.format();
    Array scales = scales_array(q, shape);
    // The cube core loads whole pairs, and so must know whether the last is half padding.
    if (q.scale_layout() == ScaleLayout::ascend_zz && scales.ref.shape[q.rank() - 1] % 2 != 0)
      scales.signature.alignment = 1;
    add(scales);
    if (q.global_scale()) add(broadcast_factor(*q.global_scale(), shape));
  }

  void add(const Array& array) const {
    ir::ArraySignature& facts = signature.arrays[signature.num_arrays++] = array.signature;
    facts.alignment = useful_alignment(array.signature, target);
    // Only a copy engine cares, so on the CPU it would split the cache for nothing.
    if (target == Target::cpu) facts.ascending = false;
    arrays.push_back(array.ref);
  }
};

std::string describe(const ir::ArraySignature& array) {
  std::string text = fmt::format("{} of rank {}", name(array.dtype), array.rank);
  if (array.layout != ScaleLayout::row_major) text += fmt::format(" in layout {}", name(array.layout));
  if (array.fractal_units != 0) {
    text += fmt::format(", fractal in groups of {} bytes", array.fractal_units * unit_bytes(array.dtype));
  } else {
    text +=
        array.unit_axis < 0 ? ", no unit stride" : fmt::format(", unit stride on axis {}", array.unit_axis);
  }
  text += fmt::format(", aligned to {}", array.alignment);
  if (!array.ascending) text += ", empty or with strides of any sign";
  if (!array.whole_bytes) text += ", rows that end inside a byte";
  if (array.huge) text += ", an axis of 2^28 or more";
  return text;
}

}  // namespace

BoundArguments bind_arguments(const ArgumentViews& arguments, Target target) {
  BoundArguments bound;
  bound.signature.resize(arguments.size());
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    try {
      std::visit(Binder{bound.signature[index], bound.arrays, target}, arguments[index].value);
    } catch (const ValueError& error) {
      reject("{}: {}", name_of(arguments, index), error.what());
    }
  }
  return bound;
}

ir::Buffer make_buffer(const std::string& name, const ArgumentSignature& signature) {
  const auto part = [&](int index, const char* suffix) {
    return index < signature.num_arrays ? ir::make_array(name + suffix, signature.arrays[index])
                                        : ir::Buffer();
  };
  if (signature.format == nullptr) return part(0, "");
  const ir::Buffer scaled = ir::make_scaled_array(name, *signature.format, part(0, "_data"),
                                                  part(1, "_scales"), part(2, "_factor"));
  return signature.turned ? ir::turned(scaled) : scaled;
}

std::string name_of(const ArgumentViews& arguments, std::size_t index) {
  const std::string_view name = arguments[index].name;
  return name.empty() ? fmt::format("arg{}", index) : std::string(name);
}

void check_arguments_are_on(Device device, std::string_view kernel, const ArgumentViews& arguments) {
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (const Device actual = arguments[index].device.value_or(device); actual != device) {
      reject("{}: all arguments must be on {}, but {} is on {}", kernel, to_string(device),
             name_of(arguments, index), to_string(actual));
    }
  }
}

std::optional<Device> common_device(std::string_view kernel, const ArgumentViews& arguments) {
  for (const ArgumentView& argument : arguments) {
    if (const std::optional<Device> device = argument.device) {
      check_arguments_are_on(*device, kernel, arguments);
      return device;
    }
  }
  return std::nullopt;
}

bool ArgumentSignature::operator==(const ArgumentSignature& other) const {
  return format == other.format && num_arrays == other.num_arrays && turned == other.turned &&
         std::equal(arrays.begin(), arrays.begin() + num_arrays, other.arrays.begin());
}

std::string to_string(const ArgumentSignature& signature) {
  if (signature.num_arrays == 0) return "nothing";
  if (signature.format == nullptr) return describe(signature.arrays[0]);
  return fmt::format("{}{} (data {}; scales {}; {})", signature.turned ? "the transpose of " : "",
                     signature.format->name, describe(signature.arrays[0]), describe(signature.arrays[1]),
                     signature.num_arrays > 2 ? "factor " + describe(signature.arrays[2]) : "no factor");
}

}  // namespace microtile::runtime

namespace microtile {

Argument::Argument(std::nullopt_t /*left_out*/) {}
Argument::Argument(Tensor tensor) : value(std::move(tensor)) {}
Argument::Argument(ScaledTensor tensor) : value(std::move(tensor)) {}
Argument::Argument(Fractal matrix) : value(std::move(matrix)) {}
Argument::Argument(std::string_view name, Argument unnamed) : name(name), value(std::move(unnamed.value)) {}

Argument::Argument(const Operand& operand)
    : value(std::visit([](const auto& tensor) { return decltype(value)(tensor); }, operand)) {}

std::optional<Device> Argument::device() const { return runtime::ArgumentView(name, value).device; }

}  // namespace microtile
