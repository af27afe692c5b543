// Tensors over the memory of Python arrays, and Python arrays over the memory of tensors.
#include <fmt/format.h>
#include <nanobind/ndarray.h>

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "bindings.hpp"
#include "exchange.hpp"

namespace microtile::python {
namespace {

using namespace nb::literals;
using Code = nb::dlpack::dtype_code;

constexpr nb::dlpack::dtype exchanged(Code code, std::uint8_t bits) {
  return {static_cast<std::uint8_t>(code), bits, 1};
}

constexpr auto kExchangedTypes = std::to_array<std::pair<DType, nb::dlpack::dtype>>({
    {DType::bfloat16, exchanged(Code::Bfloat, 16)},
    {DType::float32, exchanged(Code::Float, 32)},
    {DType::float16, exchanged(Code::Float, 16)},
    {DType::uint8, exchanged(Code::UInt, 8)},
    {DType::int8, exchanged(Code::Int, 8)},
    {DType::int16, exchanged(Code::Int, 16)},
    {DType::int32, exchanged(Code::Int, 32)},
    {DType::int64, exchanged(Code::Int, 64)},
});

std::optional<DType> from_dlpack(nb::dlpack::dtype type) {
  for (const auto& [ours, theirs] : kExchangedTypes) {
    if (theirs == type) return ours;
  }
  return std::nullopt;
}

/// The type that a framework holds `dtype` in: itself, or else an integer as wide.
DType storage_type(DType dtype) {
  for (const auto& row : kExchangedTypes) {
    if (row.first == dtype) return dtype;
  }
  return info(dtype).bits == 32 ? DType::int32 : info(dtype).bits == 16 ? DType::int16 : DType::uint8;
}

nb::dlpack::dtype to_dlpack(DType dtype) {
  for (const auto& [ours, theirs] : kExchangedTypes) {
    if (ours == dtype) return theirs;
  }
  throw TypeError(fmt::format("a tensor of {} cannot cross by DLPack", name(dtype)));
}

/// The Python array that a tensor's memory belongs to.
struct Source {
  nb::object array;
  /// All of `array`.
  Tensor whole;
  bool read_only = false;
  /// Invalid where `array` alone holds the memory.
  nb::ndarray<nb::ro> lease;
};

/// Also marks an owner as a Source, through `std::get_deleter`.
struct ReleaseSource {
  void operator()(Source* source) const {
    const nb::gil_scoped_acquire gil;
    delete source;
  }
};

Tensor view_of(Source source) {
  std::shared_ptr<Source> owner(new Source(std::move(source)), ReleaseSource{});
  const Tensor& whole = owner->whole;
  return {whole.data(), whole.dtype(), whole.shape(), whole.strides(), whole.device(), std::move(owner)};
}

const Source* source_of(const Tensor& tensor) {
  const bool borrowed = std::get_deleter<ReleaseSource>(tensor.owner()) != nullptr;
  return borrowed ? static_cast<const Source*>(tensor.owner().get()) : nullptr;
}

Device device_of(nb::dlpack::device device, std::string_view argument) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
    case nb::device::rocm_host::value: return Device::cpu();
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return Device::cuda(device.device_id);
    case nb::device::rocm::value: return Device::hip(device.device_id);
    default:
      throw ValueError(fmt::format("{} is on a device of DLPack type {}: expected the CPU, CUDA or ROCm",
                                   argument, device.device_type));
  }
}

int dlpack_type(Device device) {
  if (device.kind == Device::Kind::cpu) return nb::device::cpu::value;
  return device.kind == Device::Kind::cuda ? nb::device::cuda::value : nb::device::rocm::value;
}

[[noreturn]] void refuse_dtype(nb::handle array, std::string_view argument) {
  throw TypeError(fmt::format(
      "{} has dtype {}: expected float32, float16 or bfloat16 for numbers, and uint8 for packed bytes",
      argument, nb::str(nb::getattr(array, "dtype", nb::str("unknown"))).c_str()));
}

Tensor to_tensor(nb::handle array, const nb::dlpack::dltensor& description, std::string_view argument,
                 std::optional<std::string_view> reinterpret) {
  const auto dtype = reinterpret ? parse_dtype(*reinterpret) : from_dlpack(description.dtype);
  if (!dtype) refuse_dtype(array, argument);
  return {static_cast<std::byte*>(description.data) + description.byte_offset, *dtype,
          Shape(description.shape, description.shape + description.ndim),
          Shape(description.strides, description.strides + description.ndim),
          device_of(description.device, argument)};
}

Tensor borrow(nb::handle array, nb::handle exporter, std::string_view argument,
              std::optional<std::string_view> reinterpret) {
  nb::ndarray<> writable;
  nb::ndarray<nb::ro> lease;
  if (nb::try_cast(exporter, writable, false)) {
    lease = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(exporter, lease, false)) {
    refuse_dtype(array, argument);
  }
  const nb::dlpack::dltensor description{.data = const_cast<void*>(lease.data()),
                                         .device = {lease.device_type(), lease.device_id()},
                                         .ndim = static_cast<std::int32_t>(lease.ndim()),
                                         .dtype = lease.dtype(),
                                         .shape = const_cast<std::int64_t*>(lease.shape_ptr()),
                                         .strides = const_cast<std::int64_t*>(lease.stride_ptr())};
  Tensor whole = to_tensor(array, description, argument, reinterpret);
  return view_of({nb::borrow(array), std::move(whole), !writable.is_valid(), std::move(lease)});
}

Tensor borrow_by_exchange(const Exchange& exchange, nb::handle array, std::string_view argument,
                          std::optional<std::string_view> reinterpret) {
  return view_of({nb::borrow(array), to_tensor(array, exchange.describe(array), argument, reinterpret)});
}

template <class... Traits>
nb::object share_as(nb::handle self, nb::dlpack::dtype dtype) {
  const auto& tensor = nb::cast<const Tensor&>(self);
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  nb::ndarray<Traits...> array(tensor.data(), shape.size(), shape.data(), self, tensor.strides().data(),
                               dtype, dlpack_type(tensor.device()), tensor.device().index);
  return nb::cast(std::move(array), nb::rv_policy::reference);
}

template <class Framework>
nb::object share(nb::handle self, DType dtype) {
  return is_read_only(nb::cast<const Tensor&>(self)) ? share_as<Framework, nb::ro>(self, to_dlpack(dtype))
                                                     : share_as<Framework>(self, to_dlpack(dtype));
}

nb::object to_numpy(nb::handle self) {
  const DType dtype = nb::cast<const Tensor&>(self).dtype();
  return share<nb::numpy>(self, dtype == DType::bfloat16 ? DType::int16 : dtype);
}

nb::object base_of(const Tensor& tensor) {
  const Source* source = source_of(tensor);
  const bool usable = source != nullptr && storage_type(source->whole.dtype()) == tensor.dtype();
  return usable ? source->array : nb::none();
}

nb::object original_of(const Tensor& tensor) {
  const Source* source = source_of(tensor);
  const bool is_whole = source != nullptr && source->whole.data() == tensor.data() &&
                        source->whole.shape() == tensor.shape() &&
                        source->whole.strides() == tensor.strides();
  return is_whole ? base_of(tensor) : nb::none();
}

}  // namespace

Context to_context(const Caller& caller) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give out streams as integers.
  Context context{.stream = reinterpret_cast<void*>(caller.first)};
  if (caller.second.is_none()) return context;

  context.allocate = [allocate = caller.second](const Shape& shape, DType dtype, Device device) {
    const nb::gil_scoped_acquire gil;
    nb::object array = allocate(to_tuple(shape), name(storage_type(dtype)), to_string(device));
    static const nb::handle data_ptr = PyUnicode_InternFromString("data_ptr");
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    auto* data = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(array.attr(data_ptr)()));
    return view_of({std::move(array), Tensor(data, dtype, shape, {}, device)});
  };
  return context;
}

Operand to_operand(nb::handle value) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<const Tensor&>(value);
  return nb::cast<const ScaledTensor&>(value);
}

bool is_read_only(const Operand& operand) {
  if (const auto* scaled = std::get_if<ScaledTensor>(&operand)) {
    return is_read_only(scaled->data()) || is_read_only(scaled->scales());
  }
  const Source* source = source_of(std::get<Tensor>(operand));
  return source != nullptr && source->read_only;
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_prop_ro("dtype", [](const Tensor& self) { return name(self.dtype()); })
      .def_prop_ro("shape", [](const Tensor& self) { return to_tuple(self.shape()); })
      .def_prop_ro("strides", [](const Tensor& self) { return to_tuple(self.strides()); })
      .def_prop_ro("address",
                   [](const Tensor& self) { return reinterpret_cast<std::uintptr_t>(self.data()); })
      .def_prop_ro("device", [](const Tensor& self) { return to_string(self.device()); })
      .def_prop_ro("base", base_of)
      .def_prop_ro("original", original_of)
      .def("numpy", to_numpy)
      .def("dlpack",
           [](nb::handle self) { return share<nb::array_api>(self, nb::cast<const Tensor&>(self).dtype()); });
  module.def("borrow", borrow, "array"_a, "exporter"_a, "argument"_a, "reinterpret"_a = nb::none());
  nb::class_<Exchange>(module, "Exchange")
      .def_static("find", &Exchange::find, "type"_a.none())
      .def("borrow", borrow_by_exchange, "array"_a, "argument"_a, "reinterpret"_a.none());
}

}  // namespace microtile::python
