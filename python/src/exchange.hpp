// DLPack's C exchange functions (version 1.2 on), which describe a framework's array without a capsule.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>

#include "bindings.hpp"

namespace microtile::python {

class Exchange {
 public:
  /// Absent if arrays of this type offer no functions that we know.
  static std::optional<Exchange> find(nb::handle type) {
    const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return std::nullopt;
    const auto* table = static_cast<const Table*>(PyCapsule_GetPointer(capsule.ptr(), kName));
    while (table != nullptr && table->major_version != 1) table = table->older;
    if (table == nullptr || table->describe == nullptr) return std::nullopt;
    return Exchange(*table);
  }

  /// The sizes and strides are the array's own, and last only until Python code runs.
  nb::dlpack::dltensor describe(nb::handle array) const {
    nb::dlpack::dltensor description;
    if (table_->describe(array.ptr(), &description) != 0) throw nb::python_error();
    return description;
  }

 private:
  static constexpr const char* kName = "dlpack_exchange_api";

  /// The start of a DLPackExchangeAPI, which lasts as long as the process.
  struct Table {
    std::uint32_t major_version;
    std::uint32_t minor_version;
    const Table* older;
    void (*allocate)();
    void (*lease)();
    void (*adopt)();
    int (*describe)(void* array, nb::dlpack::dltensor* description);
  };

  explicit Exchange(const Table& table) : table_(&table) {}

  const Table* table_;
};

}  // namespace microtile::python
