#include <fmt/format.h>

#include <algorithm>

#include "format/encoding.hpp"
#include "targets/cpu/coded_region.hpp"

namespace microtile::cpu {
namespace {

// Copies go a panel at a time: a few long rows, or enough short ones to use whole cache lines of a transposed
// array.
constexpr int kPanelElements = 16384;
constexpr int kPanelColumns = 1024;
constexpr int kTransposedPanelColumns = 128;

/// Calls `function(row, rows, column, columns)` on panels that cover the existing part of `destination`.
template <class Function>
void for_each_panel(const Window& source, const Window& destination, const Function& function) {
  const bool transposes = source.is_transposed() || destination.is_transposed();
  const Span& rows = destination.rows();
  const Span& columns = destination.columns();
  const int end = std::min(static_cast<int>(round_up(columns.end, kGroup)), columns.size);
  if (end == 0) return;
  const int width = std::min(end, transposes ? kTransposedPanelColumns : kPanelColumns);
  const int height = kPanelElements / width;
  for (int row = rows.begin; row < rows.end; row += height) {
    for (int column = 0; column < end; column += width) {
      function(row, std::min(rows.end - row, height), column, std::min(end - column, width));
    }
  }
}

/// Between plain regions of one type.
struct Move {
  RegionLocator src;
  RegionLocator dst;
  bool skips_missing_layers;

  void operator()(Frame& frame) const {
    for (int layer = 0; layer < dst.shape()[kLayerAxis]; ++layer) {
      const Window from = src.window(frame, layer);
      if (skips_missing_layers && !from.has_matrix()) continue;
      const Window to = dst.window(frame, layer);
      for_each_panel(from, to, [&](auto... panel) {
        const Window target = to.part(panel...);
        if (target.is_direct()) return from.part(panel...).read_into(target.prepare(nullptr));
        target.write(from.part(panel...).read(frame.scratch));
      });
    }
  }
};

/// Fills a tile by making it a view of the array, or where that would be slow to read, by a Move. Either way
/// the tile then ends where the array does, which reads as the zeros that it should hold.
struct Borrow {
  Move move;
  View own;
  Register storage;

  void operator()(Frame& frame) const {
    const View& array = frame.views[move.src.view()];
    const Index origin = move.src.origin(frame);
    View& tile = frame.views[move.dst.view()];
    tile = own;
    tile.data = frame.at(storage);

    bool in_place = frame.may_borrow && array.strides[kColumnAxis] == 1;
    bool empty = false;
    for (int axis = 0; axis < ir::kMaxRank; ++axis) {
      const Span span = Span::within(array.shape[axis], origin[axis], static_cast<int>(own.shape[axis]));
      tile.shape[axis] = span.end;
      empty = empty || span.end == 0;
      in_place = in_place && span.begin == 0 && array.tiling[axis] == nullptr;
    }
    if (empty) {
      tile.shape.fill(0);
    } else if (in_place) {
      tile.data = array.data + origin[kColumnAxis] * array.bits / 8;
      for (int axis = 0; axis < kColumnAxis; ++axis) tile.data += array.offset(axis, origin[axis]);
      tile.strides = array.strides;
    } else {
      move(frame);
    }
  }
};

Step plan_move(Planner& planner, const ir::Copy& copy) {
  const ir::Region& src = copy.src;
  const ir::Region& dst = copy.dst;
  ScratchLayout scratch;
  scratch.add(packed_bytes(kPanelElements, src.buffer->type.bits()));
  planner.layout.need(scratch);
  Move move{{planner, src}, {planner, dst}, copy.skips_missing_layers};
  if (!ir::contains(planner.borrowers, dst.buffer)) return move;
  planner.lenders.push_back(src.buffer);
  return Borrow{std::move(move), tile_view(dst.buffer, nullptr), planner.layout.storage(dst.buffer)};
}

/// Casts, quantizes or dequantizes, a row at a time through float32.
class Convert {
 public:
  Convert(Planner& planner, const ir::Copy& copy, ScratchLayout scratch = {})
      : kernels_(&planner.kernels),
        src_(planner, copy.src, scratch, kPanelElements),
        dst_(planner, copy.dst, scratch, kPanelElements),
        rule_(copy.rule),
        skips_missing_layers_(copy.skips_missing_layers),
        src_is_array_(copy.src.buffer->space == ir::Space::global),
        values_(scratch.add(kPanelColumns * sizeof(float))),
        codes_(scratch.add(kPanelColumns)),
        multipliers_(scratch.add(kPanelColumns * sizeof(float))) {
    planner.layout.need(scratch);
    const Type from = src_.type();
    const ir::Buffer& factor = (from.is_scaled() ? copy.src : copy.dst).buffer->factor;
    if (factor) factor_ = planner.layout.view(factor);
    // The factor meets the scale before the element does.
    if (factor && from.is_scaled()) scale_values_ = decode_all(from.format().scale);
    decoder_ = kernels_->decoder(scale_values_ ? from.dtype() : from);
    const char* verb = from.is_scaled() ? "dequantize" : dst_.type().is_scaled() ? "quantize" : "cast";
    planner.report(fmt::format("{} {} to {}: {} decode ({}) and encode", verb, from.name(),
                               dst_.type().name(), kernels_->name(), decoder_->name()));
  }

  void operator()(Frame& frame) const {
    const Index origin = (src_.type().is_scaled() ? src_ : dst_).codes().origin(frame);
    for (int layer = 0; layer < dst_.codes().shape()[kLayerAxis]; ++layer) {
      const CodedWindow from = src_.window(frame, layer);
      if (skips_missing_layers_ && !from.codes.has_matrix()) continue;
      const CodedWindow to = dst_.window(frame, layer);
      for_each_panel(from.codes, to.codes, [&](int row, int rows, int column, int columns) {
        const Index first_row{0, origin[0], origin[kLayerAxis] + layer, origin[kRowAxis] + row};
        convert(frame, from.part(row, rows, column, columns), to.part(row, rows, column, columns), first_row);
      });
    }
  }

 private:
  /// `factor_index` is that of the panel's first row.
  void convert(const Frame& frame, const CodedWindow& from, const CodedWindow& to, Index factor_index) const {
    const CodedRows in = from.read();
    const CodedRows out = to.prepare();
    const Span& columns = from.codes.columns();
    const bool decodes_in_place = dst_.type() == DType::float32 && !scale_values_;
    auto* values = reinterpret_cast<float*>(frame.scratch + values_);
    const bool quantizes_in_place = src_.type() == DType::float32 && to.codes.columns().end == columns.size;
    const int num_rows = from.codes.rows().size;
    for (int row = 0; row < num_rows; ++row, ++factor_index.back()) {
      const float factor =
          factor_ ? float_from_bits(static_cast<std::int32_t>(frame.views[*factor_].load(factor_index))) : 1;
      const auto quantize = [&](const void* floats) {
        const std::span upcoming(in.codes[std::min(row + 1, num_rows - 1)],
                                 packed_bytes(columns.size, src_.type().bits()));
        kernels_->quantize({dst_.type().format(), rule_, factor}, floats, columns.size, out.codes[row],
                           out.scales[row], upcoming);
      };
      if (to.block != 0 && quantizes_in_place) {
        quantize(in.codes[row]);
        continue;
      }
      auto* decoded = decodes_in_place ? out.codes[row] : reinterpret_cast<std::uint8_t*>(values);
      decoder_->decode(in.codes[row], in.scales[row], columns.size, decoded);
      if (scale_values_) apply_scales(frame, in.scales[row], factor, columns.size, values);
      if (src_is_array_ && from.block != 0) {
        // Past the array's edge lies zero, even under a scale or a factor that is not finite.
        std::memset(decoded, 0, columns.begin * sizeof(float));
        std::memset(decoded + columns.end * sizeof(float), 0, (columns.size - columns.end) * sizeof(float));
      }
      if (to.block != 0) {
        // What lies past the edge must not sway the scale of a partial block.
        std::fill(values + to.codes.columns().end, values + columns.size, 0.0F);
        quantize(values);
      } else if (!decodes_in_place) {
        encode_row(frame, values, columns.size, out.codes[row]);
      }
    }
    to.write(out);
  }

  void apply_scales(const Frame& frame, const std::uint8_t* scales, float factor, int count,
                    float* values) const {
    const int block = src_.type().format().block;
    auto* multipliers = reinterpret_cast<float*>(frame.scratch + multipliers_);
    const ByteTable& table = *scale_values_;
    const int num_blocks = count / block;
    for (int b = 0; b < num_blocks; ++b) multipliers[b] = table[scales[b]] * factor;
    kernels_->rescale(block, multipliers, num_blocks, values);
  }

  void encode_row(const Frame& frame, const float* values, int count, std::uint8_t* codes) const {
    const Type to = dst_.type();
    if (to.bits() >= 8) return kernels_->encode(to.dtype(), values, count, codes);
    kernels_->encode(to.dtype(), values, count, frame.scratch + codes_);
    kernels_->pack(to.bits(), frame.scratch + codes_, count, codes);
  }

  const MicroKernels* kernels_;
  CodedRegion src_;
  CodedRegion dst_;
  ScaleRule rule_;
  bool skips_missing_layers_;
  bool src_is_array_;
  // Offsets in scratch.
  std::int64_t values_;
  std::int64_t codes_;
  std::int64_t multipliers_;
  std::shared_ptr<const Decoder> decoder_;
  /// The view of the scaled side's factor.
  std::optional<int> factor_;
  std::optional<ByteTable> scale_values_;
};

}  // namespace

Step plan(Planner& planner, const ir::Copy& copy) {
  if (copy.src.buffer->type == copy.dst.buffer->type) return plan_move(planner, copy);
  return Convert(planner, copy);
}

}  // namespace microtile::cpu
