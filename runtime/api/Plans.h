#pragma once

#include "allot/runtime.h"
#include "ir/plan/Plan.h"

#include <deque>

/// A plan, and the description of it that callers read. Its members point at each other, so it never moves.
struct AllotPlan {
public:
  explicit AllotPlan(allot::plan::Plan read);
  AllotPlan(const AllotPlan &) = delete;
  AllotPlan &operator=(const AllotPlan &) = delete;

  const std::shared_ptr<const allot::plan::Plan> plan;
  AllotPlanInfo info{};

private:
  struct Tensor {
    AllotTensorInfo info{};
    std::vector<int64_t> shape;
    std::vector<int32_t> batchPowers;
    std::vector<std::string> formulaTexts;
    std::vector<const char *> formulas;
  };
  struct Program {
    AllotProgramInfo info{};
    std::vector<const AllotTensorInfo *> inputs, outputs;
  };

  const AllotTensorInfo *describe(const allot::plan::Signature &signature, AllotRole role);
  void describe(const allot::plan::Length &length);
  const AllotProgramInfo *describe(const allot::plan::Program &program);

  std::string devices;
  std::deque<Tensor> tensors;
  std::deque<Program> programs;
  std::deque<AllotLengthInfo> lengths;
  std::vector<const AllotLengthInfo *> lengthList;
  std::vector<const AllotProgramInfo *> programList;
  std::vector<const AllotTensorInfo *> variableList;
  std::vector<const char *> controlList;
};
