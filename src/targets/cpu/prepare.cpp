#include "targets/cpu/prepare.hpp"

#include "passes/passes.hpp"

namespace microtile::cpu {
namespace {

using namespace ir;

bool has_whole_blocks(const Region& region) {
  const Type type = region.buffer->type;
  return !type.is_scaled() || region.shape.back() % type.format().block == 0;
}

Block prepare_copy(const Stmt& stmt) {
  const Copy& copy = *stmt.as<Copy>();
  const Type from = copy.src.buffer->type;
  const Type to = copy.dst.buffer->type;
  const bool converts_reals = is_real(from.dtype()) && is_real(to.dtype()) && has_whole_blocks(copy.src) &&
                              has_whole_blocks(copy.dst);
  if (!is_elaborate(copy) && (from == to || converts_reals)) return {stmt};
  return passes::expand_copy(copy, stmt.where);
}

Block prepare_mma(Stmt stmt) {
  Mma& mma = *stmt.as<Mma>();
  const bool sums_integers = mma.acc.buffer->type == DType::int32;
  Block block;
  for (Region* operand : {&mma.a, &mma.b}) {
    const Type type = operand->buffer->type;
    if (operand->axes.empty() && has_whole_blocks(*operand) && (sums_integers || is_real(type.dtype())))
      continue;
    const Buffer plain = make_tile(operand->buffer->name + "_plain", sums_integers ? type : DType::float32,
                                   Space::shared, operand->shape);
    append(block, passes::expand_copy({*operand, plain}, stmt.where));
    *operand = plain;
  }
  block.push_back(std::move(stmt));
  return block;
}

}  // namespace

Kernel prepare(Kernel kernel) {
  kernel = passes::gather_sums(std::move(kernel));
  kernel = passes::split_scaled_copies(passes::fill_missing_layers(std::move(kernel)));
  kernel.body = rewrite(std::move(kernel.body), [](Stmt stmt) -> Block {
    if (stmt.as<Copy>() != nullptr) return prepare_copy(stmt);
    if (stmt.as<Mma>() != nullptr) return prepare_mma(std::move(stmt));
    return {std::move(stmt)};
  });
  return kernel;
}

}  // namespace microtile::cpu
