// The tile language's statements and scopes, for the Python function that this thread is tracing.
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "bindings.hpp"
#include "microtile/language.hpp"

namespace microtile::python {
namespace {

using namespace language;
using namespace nb::literals;

/// Owns the open scopes, so that they close innermost first and before the trace ends, whatever becomes of
/// the generators that opened them.
class Builder {
 public:
  explicit Builder(nb::handle locate)
      : locate_(locate), locator_([this] { return here(); }), outer_(std::exchange(current_, this)) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder() {
    while (!scopes_.empty()) close();
    current_ = outer_;
  }

  static Builder& current() {
    if (current_ == nullptr) throw CompileError("the tile language works only inside a function under jit");
    return *current_;
  }

  Location here() const {
    // Never freed, as kernels keep their locations for good. The GIL guards it.
    static auto* const files = new std::set<std::string>;
    const auto [file, line] = nb::cast<std::pair<std::string, int>>(locate_());
    return {files->insert(file).first->c_str(), line};
  }

  template <class Opened, class... Arguments>
  const Opened& open(const Arguments&... arguments) {
    const auto scope = std::make_shared<const Opened>(arguments..., here());
    scopes_.push_back(scope);
    return *scope;
  }

  void close() {
    if (!scopes_.empty()) scopes_.pop_back();
  }

 private:
  static inline thread_local Builder* current_ = nullptr;
  nb::handle locate_;
  Locator locator_;
  Builder* outer_;
  std::vector<std::shared_ptr<const Scope>> scopes_;
};

Location here() { return Builder::current().here(); }

template <class Opened, class... Arguments>
std::vector<Expr> open_loop(const Arguments&... arguments) {
  const auto& loop = Builder::current().open<Opened>(arguments...);
  return {loop.begin(), loop.end()};
}

std::vector<Expr> open_pipelined(int num_stages, const Expr& start, const Expr& stop) {
  return open_loop<Pipelined>(start, stop, PipelineOptions{num_stages});
}

/// With constant bounds, the loop is nothing but its indices.
std::vector<Expr> unrolled(const Expr& start, const Expr& stop, const Expr& step) {
  const Unroll loop(start, stop, step, here());
  return {loop.begin(), loop.end()};
}

std::vector<Expr> open_parallel(const std::vector<int>& shape) {
  return Builder::current().open<ParallelScope>(shape).axes();
}

/// The block's indices, and last its split.
std::vector<Expr> declare_kernel(const std::vector<Expr>& grid, int threads, int splits) {
  const Kernel block(grid, {threads, splits}, here());
  std::vector<Expr> indices;
  for (std::size_t axis = 0; axis < grid.size(); ++axis) indices.push_back(block[static_cast<int>(axis)]);
  indices.push_back(block.split());
  return indices;
}

Buffer new_shared(const std::vector<int>& shape, std::string_view dtype, const std::string& name, bool nz) {
  return alloc_shared(shape, parse_type(dtype), name, nz ? TileLayout::nz : TileLayout::automatic, here());
}

Buffer new_fragment(const std::vector<int>& shape, std::string_view dtype, const std::string& name) {
  return alloc_fragment(shape, parse_dtype(dtype), name, here());
}

void add_copy(const Region& src, const Region& dst, bool transpose, const Coefficient& scale, bool relu,
              bool atomic_add) {
  copy(src, dst, {transpose, scale, relu, atomic_add}, here());
}

void add_quantize(const Region& src, const Region& dst, nb::handle rule) {
  quantize(src, dst, rule.is_none() ? ScaleRule::floor : parse_scale_rule(text(rule, "rule")), here());
}

void add_dequantize(const Region& src, const Region& dst, const Coefficient& scale,
                    const Coefficient& offset) {
  dequantize(src, dst, {scale, offset}, here());
}

void add_gemm(const Region& a, const Region& b, const Region& acc, bool transpose_a, bool transpose_b,
              bool clear_accum, nb::handle precision) {
  gemm(a, b, acc, {transpose_a, transpose_b, clear_accum, parse_precision(text(precision, "precision"))},
       here());
}

void add_reduce(std::string_view operation, const Region& src, const Region& dst, int dim, bool clear) {
  static const std::map<std::string_view, decltype(&reduce_sum)> reductions = {
      {"sum", reduce_sum}, {"max", reduce_max}, {"min", reduce_min}, {"absmax", reduce_absmax}};
  reductions.at(operation)(src, dst, {dim, clear}, here());
}

}  // namespace

void trace(nb::handle body, nb::handle locate, std::span<const Buffer> arguments) {
  const Builder builder(locate);
  nb::list buffers;
  for (const Buffer& argument : arguments) {
    buffers.append(argument ? nb::cast(argument, nb::rv_policy::copy) : nb::none());
  }
  body(buffers);
}

void bind_builder(nb::module_& module) {
  nb::class_<Builder>(module, "Builder")
      .def_static("kernel", declare_kernel)
      .def_static("num_cores", num_cores)
      .def_static("open_serial", open_loop<Serial, Expr, Expr, Expr>)
      .def_static("open_persistent", open_loop<Persistent, Expr, Expr, Expr>)
      .def_static("unrolled", unrolled)
      .def_static("open_pipelined", open_pipelined)
      .def_static("open_parallel", open_parallel)
      .def_static("open_if", [](const Expr& condition) { Builder::current().open<If>(condition); })
      .def_static("close", [] { Builder::current().close(); })
      .def_static("let", [](const std::string& name, const Expr& value) { return let(name, value, here()); })
      .def_static("alloc_shared", new_shared)
      .def_static("alloc_fragment", new_fragment)
      .def_static("copy", add_copy, "src"_a, "dst"_a, "transpose"_a, "scale"_a.none(), "relu"_a,
                  "atomic_add"_a)
      .def_static("quantize", add_quantize, "src"_a, "dst"_a, "rule"_a.none())
      .def_static("dequantize", add_dequantize, "src"_a, "dst"_a, "scale"_a.none(), "offset"_a.none())
      .def_static("gemm", add_gemm, "a"_a, "b"_a, "acc"_a, "transpose_a"_a, "transpose_b"_a, "clear_accum"_a,
                  "precision"_a.none())
      .def_static("fill", [](const Region& dst, const Expr& value) { fill(dst, value, here()); })
      .def_static("clear", [](const Region& dst) { clear(dst, here()); })
      .def_static("reduce", add_reduce)
      .def_static("sum_splits", [](const Buffer& fragment) { return sum_splits(fragment, here()); })
      .def_static("scatter_splits", [](const Buffer& fragment, int length, int dim) {
        return scatter_splits(fragment, length, dim, here());
      });
}

}  // namespace microtile::python
