#include "targets/ascend/emit/pto.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace microtile::ascend {
namespace {

/// PTO passes strides on as int.
constexpr std::int64_t kLongestStride = INT32_MAX;
/// The buffers of an operand's scales have a byte for this many of its own.
constexpr int kScaleAddressRatio = 16;

}  // namespace

void PtoWriter::append_to(Lines& function) const {
  // The file is compiled once for each kind of core.
  function.line("#if defined(__DAV_{}__)", choose(core(), {"CUBE", "VEC"}));
  CoreWriter::append_to(function);
  function.line("#endif");
}

void PtoWriter::write(const CubeInstruction& instruction) {
  std::visit([this](const auto& node) { call(node); }, instruction);
}

void PtoWriter::write(const VectorInstruction& instruction) {
  std::visit([this](const auto& node) { call(node); }, instruction);
}

void PtoWriter::write(const Saturate& saturate) {
  // Bit 48 counts only under bit 60.
  if (saturate.is_on) {
    out_.line("set_ctrl(sbitset0(sbitset1(sbitset1(get_ctrl(), 60), 50), 48));  // Results saturate.");
  } else {
    out_.line("set_ctrl(sbitset1(sbitset1(get_ctrl(), 60), 48));  // NaN and infinity pass.");
  }
}

void PtoWriter::write_semaphore(const Signal& signal, std::string_view pipe) {
  out_.line("{}_intra_block(PIPE_{}, {});", choose(signal.kind, {"set", "wait"}), pipe, out_.text(signal.id));
}

void PtoWriter::write_flag(const Signal& signal) {
  const std::string id = out_.text(signal.id);
  out_.line("{}_flag(PIPE_{}, PIPE_{}, {});", choose(signal.kind, {"set", "wait"}), name(signal.from.pipe),
            name(signal.to.pipe),
            ir::as_constant(signal.id) ? "EVENT_ID" + id : fmt::format("static_cast<event_t>({})", id));
}

void PtoWriter::write_barrier(std::string_view pipe) { out_.line("pipe_barrier(PIPE_{});", pipe); }

std::string PtoWriter::read(const Global& element) { return "*" + pointer_to(element); }

CoreWriter::Builtins PtoWriter::builtins() const {
  return {.block_index = "get_block_idx()",
          .block_count = "get_block_num()",
          .place_in_block = "get_subblockid()",
          .trap = "trap()"};
}

void PtoWriter::invoke(std::string_view function, std::initializer_list<std::string> arguments) {
  out_.line("{}({});", function, fmt::join(arguments, ", "));
}

std::string PtoWriter::address(const Local& local) {
  const Area& area = *local.area;
  std::string& start = areas_[&area];
  if (start.empty()) {
    start = unit_.names.in_function(label(area));
    place(area, fmt::format("constexpr uint64_t {} = {};  // {}{} bytes", start, area.address,
                            area.slot.defined() ? "2 x " : "", area.bytes));
  }
  const Expr offset = offset_of(local);
  return ir::is_constant(offset, 0)
             ? start
             : fmt::format("{} + {}", start, out_.term(out_.shorten("offset", offset)));
}

std::string PtoWriter::pointer(const Local& local, std::string_view element) {
  return fmt::format("reinterpret_cast<__{}__ {}*>({})",
                     choose(local.area->memory, {"cbuf", "ca", "cb", "cc", "fbuf", "ubuf"}), element,
                     address(local));
}

std::string PtoWriter::tile(const Local& at, const View& view) {
  const bool is_scales = view.kind.ends_with("Scale");
  std::vector<std::string> arguments{is_scales ? fmt::format("({}) / {}", address(at), kScaleAddressRatio)
                                               : address(at)};
  std::string sizes = fmt::format("{}, {}", view.rows, view.columns);
  if (view.valid_rows.defined() &&
      !(ir::is_constant(view.valid_rows, view.rows) && ir::is_constant(view.valid_columns, view.columns))) {
    for (const Expr& valid : {view.valid_rows, view.valid_columns}) {
      const bool is_static = ir::as_constant(valid) > 0;
      const std::string size = out_.text(valid);
      sizes += ", " + (is_static ? size : "DYNAMIC");
      if (!is_static) arguments.push_back(size);
    }
  }
  const std::string initialiser =
      fmt::format("mt::tile_at<{}<{}, {}>>({})", view.kind, view.element, sizes, fmt::join(arguments, ", "));
  const bool varies = arguments.size() > 1 || !ir::as_constant(offset_of(at));
  if (const auto known = tiles_.find(initialiser); known != tiles_.end()) return known->second;
  const std::string hint = at.area->name + (is_scales                                         ? "_scales"
                                            : at.area->name.find("tile") != std::string::npos ? ""
                                                                                              : "_tile");
  std::string tile = varies ? unit_.names.local(hint) : unit_.names.in_function(hint);
  (varies ? static_cast<Lines&>(out_) : views_).line("auto {} = {};", tile, initialiser);
  if (!varies) tiles_.emplace(initialiser, tile);
  return tile;
}

std::string PtoWriter::matrix(std::string_view kind, const Global& at, const Expr& rows, const Expr& columns,
                              const Expr& pitch) {
  limit(pitch, at.dtype == DType::e2m1 ? kLongestStride / 2 : kLongestStride);
  const std::string start = pointer_to(at);
  const std::string first = out_.text(rows);
  const std::string second = out_.text(columns);
  const std::string stride = out_.text(in_elements(pitch, at.dtype));
  std::string matrix = unit_.names.local(at.array->name + "_gm");
  out_.line("mt::{}<{}> {}({}, {{{}, {}}}, {{{}}});", kind, type(at.dtype), matrix, start, first, second,
            stride);
  return matrix;
}

}  // namespace microtile::ascend
