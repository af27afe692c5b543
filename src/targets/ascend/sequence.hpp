#pragma once

#include <string>
#include <utility>

#include "targets/ascend/program.hpp"

namespace microtile::ascend {

/// Writes the steps of one statement, leaving out what constants decide.
class Sequence {
 public:
  explicit Sequence(ir::Location where) : where_(where) {}

  template <class Node>
  void add(Node node) {
    steps_.push_back({std::move(node), where_});
  }
  void add(Steps steps) { append(steps_, std::move(steps)); }

  Expr let(std::string name, const Expr& value) {
    if (value->args.empty()) return value;
    Expr variable = ir::variable(std::move(name), value->range, value.dtype(), ir::known_divisor(value));
    add(Define{variable, value});
    return variable;
  }

  template <class Body>
  void when(const Expr& condition, const Body& body) {
    if (const auto known = ir::as_constant(condition)) {
      if (*known != 0) body();
      return;
    }
    add(Branch{condition, nested(body)});
  }

  template <class Body>
  void repeat(std::string name, const Expr& start, const Expr& stop, const Body& body) {
    if (ir::constant_difference(stop, start) == 1) return body(start);
    const Expr index = ir::variable(std::move(name), {start->range.low, stop->range.high - 1});
    add(Loop{index, start, stop, 1, nested([&] { body(index); })});
  }

  template <class Body>
  void together(const Body& body) {
    add(Together{nested(body)});
  }

  Steps take() { return std::exchange(steps_, {}); }

 private:
  template <class Body>
  Steps nested(const Body& body) {
    Steps outer = take();
    body();
    return std::exchange(steps_, std::move(outer));
  }

  ir::Location where_;
  Steps steps_;
};

}  // namespace microtile::ascend
