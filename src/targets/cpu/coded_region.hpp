// Real and scaled regions alike, as codes with optional scales.
#pragma once

#include <optional>

#include "targets/cpu/expression.hpp"

namespace microtile::cpu {

/// A Window on the codes and one on their scales. Parts start and end between blocks.
struct CodedWindow {
  Window codes;
  Window scales;
  /// Zero for a plain type.
  int block = 0;
  std::uint8_t* codes_scratch = nullptr;
  std::uint8_t* scales_scratch = nullptr;

  CodedWindow part(int row, int num_rows, int column, int num_columns) const {
    CodedWindow part = *this;
    part.codes = codes.part(row, num_rows, column, num_columns);
    if (block != 0) part.scales = scales.part(row, num_rows, column / block, num_columns / block);
    return part;
  }
  void prefetch() const {
    codes.prefetch();
    if (block != 0) scales.prefetch();
  }
  CodedRows read() const {
    return {codes.read(codes_scratch), block != 0 ? scales.read(scales_scratch) : Rows{}};
  }
  CodedRows prepare() const {
    return {codes.prepare(codes_scratch), block != 0 ? scales.prepare(scales_scratch) : Rows{}};
  }
  void write(CodedRows rows) const {
    codes.write(rows.codes);
    if (block != 0) scales.write(rows.scales);
  }
};

class CodedRegion {
 public:
  /// Sets scratch aside for parts of up to `max_elements`.
  CodedRegion(Planner& planner, const ir::Region& region, ScratchLayout& scratch, int max_elements)
      : type_(region.buffer->type),
        codes_(planner, type_.is_scaled() ? ir::data_region(region) : region),
        codes_scratch_(scratch.add(packed_bytes(max_elements, type_.bits()))) {
    if (!type_.is_scaled()) return;
    scales_.emplace(planner, ir::scales_region(region));
    scales_scratch_ = scratch.add(ceildiv(max_elements, type_.format().block));
  }

  Type type() const { return type_; }
  const RegionLocator& codes() const { return codes_; }

  CodedWindow window(Frame& frame, int layer = 0) const {
    return {codes_.window(frame, layer), scales_ ? scales_->window(frame, layer) : Window(),
            scales_ ? type_.format().block : 0, frame.scratch + codes_scratch_,
            frame.scratch + scales_scratch_};
  }

 private:
  Type type_;
  RegionLocator codes_;
  std::optional<RegionLocator> scales_;
  std::int64_t codes_scratch_;
  std::int64_t scales_scratch_ = 0;
};

}  // namespace microtile::cpu
