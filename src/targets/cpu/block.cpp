#include "targets/cpu/block.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "microtile/error.hpp"
#include "targets/cpu/expression.hpp"

namespace microtile::cpu {
namespace {

std::vector<ir::Buffer> find_borrowers(const ir::Kernel& kernel) {
  std::vector<ir::Buffer> borrowers = ir::tiles_of(kernel);
  std::erase_if(borrowers, [](const ir::Buffer& tile) { return tile->space != ir::Space::shared; });
  ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
    const auto* copy = stmt.as<ir::Copy>();
    const bool fills_whole = copy != nullptr && copy->src.buffer->space == ir::Space::global &&
                             copy->src.buffer->type == copy->dst.buffer->type &&
                             ir::is_whole_tile(copy->dst) && !copy->skips_missing_layers;
    if (fills_whole || ir::body_of(stmt) != nullptr) return;
    for (const ir::Buffer& written : ir::accesses(stmt).writes) std::erase(borrowers, written);
  });
  return borrowers;
}

class BlockPlanner {
 public:
  BlockPlanner(Planner& planner, const ir::Kernel& kernel)
      : planner_(planner), split_(planner.layout.variable(kernel.split_index)), splits_(kernel.splits) {}

  Step plan_splits(const ir::Block& block) {
    return [body = plan_statements(block), split = split_, splits = splits_](Frame& frame) {
      for (int index = 0; index < splits; ++index) {
        frame.set(split, index);
        body(frame);
      }
    };
  }

 private:
  Step plan_statements(const ir::Block& block) {
    std::vector<Step> steps;
    for (const ir::Stmt& stmt : block) {
      steps.push_back(
          std::visit([&](const auto& node) { return this->plan_node(node, stmt.where); }, stmt.node));
    }
    return sequence(std::move(steps));
  }

  template <class Node>
  Step plan_node(const Node& node, ir::Location /*where*/) {
    if constexpr (requires { plan(planner_, node); }) {
      return plan(planner_, node);
    } else {
      throw std::logic_error("the cpu target takes kernels as traced, not lowered ones");
    }
  }

  Step plan_node(const ir::Let& let, ir::Location /*where*/) {
    ExpressionCompiler compiler(planner_);
    const Register value = compiler.scalar(let.value);
    return
        [code = compiler.invariant, value, variable = planner_.layout.variable(let.variable)](Frame& frame) {
          code.run(frame);
          std::memcpy(frame.at(variable), frame.at(value), sizeof(std::int64_t));
        };
  }

  Step plan_node(const ir::If& branch, ir::Location /*where*/) {
    ExpressionCompiler compiler(planner_);
    const Register condition = compiler.scalar(branch.condition);
    return [code = compiler.invariant, condition, body = plan_statements(branch.body)](Frame& frame) {
      code.run(frame);
      if (frame.integer(condition) != 0) body(frame);
    };
  }

  Step plan_node(const ir::For& loop, ir::Location where) {
    ExpressionCompiler compiler(planner_);
    const std::array bounds{compiler.scalar(loop.start), compiler.scalar(loop.stop),
                            compiler.scalar(loop.step)};
    return [code = compiler.invariant, bounds, variable = planner_.layout.variable(loop.variable),
            body = plan_statements(loop.body), where](Frame& frame) {
      code.run(frame);
      const std::int64_t stop = frame.integer(bounds[1]);
      const std::int64_t step = frame.integer(bounds[2]);
      for (std::int64_t index = frame.integer(bounds[0]); index < stop;) {
        if (step < 1) {
          throw ValueError(
              fmt::format("{}:{}: a loop's step must be positive, got {}", where.file, where.line, step));
        }
        frame.set(variable, index);
        body(frame);
        if (__builtin_add_overflow(index, step, &index)) break;
      }
    };
  }

  Step plan_node(const ir::SumSplits& sum, ir::Location /*where*/) {
    const View shape = tile_view(sum.fragment, nullptr);
    const std::int64_t count = shape.shape[0] * shape.strides[0];
    return [fragment = planner_.layout.storage(sum.fragment),
            total = planner_.layout.lanes(DType::float32, count), count, split = split_,
            last = splits_ - 1](Frame& frame) {
      auto* part = frame.at<float>(fragment);
      auto* so_far = frame.at<float>(total);
      const std::int64_t index = frame.integer(split);
      if (index == 0) {
        std::copy_n(part, count, so_far);
      } else {
        std::transform(so_far, so_far + count, part, index == last ? part : so_far, std::plus<>());
      }
    };
  }

  Planner& planner_;
  Register split_;
  int splits_;
};

}  // namespace

Step plan_block(Planner& planner, const ir::Kernel& kernel) {
  planner.borrowers = find_borrowers(kernel);
  return BlockPlanner(planner, kernel).plan_splits(kernel.body);
}

}  // namespace microtile::cpu
