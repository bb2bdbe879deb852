#include "runtime/api/Plans.h"

#include "ir/plan/Length.h"
#include "ir/plan/PlanFile.h"
#include "runtime/api/CallerTensor.h"
#include "runtime/api/DeviceList.h"
#include "runtime/api/Outcome.h"
#include "runtime/api/Private.h"

#include <llvm/ADT/STLExtras.h>

using namespace allot;
using namespace allot::api;

static AllotRole roleOf(VariableRole role) {
  return role == VariableRole::Parameter   ? AllotRoleParameter
         : role == VariableRole::Statistic ? AllotRoleStatistic
         : role == VariableRole::Buffer    ? AllotRoleBuffer
                                           : AllotRoleOptimizerState;
}

AllotPlan::AllotPlan(plan::Plan read)
    : plan(std::make_shared<const plan::Plan>(std::move(read))), devices(deviceListOf(*plan)) {
  for (const plan::Program &program : plan->programs)
    programList.push_back(describe(program));
  for (const plan::Variable &variable : plan->variables)
    if (variable.role != VariableRole::Constant)
      variableList.push_back(describe(variable.signature, roleOf(variable.role)));
  info = {.devices = devices.c_str(),
          .maxBatch = plan->maxBatch,
          .programs = programList.data(),
          .programCount = programList.size(),
          .variables = variableList.data(),
          .variableCount = variableList.size(),
          .controls = controlList.data(),
          .controlCount = controlList.size(),
          .lengths = lengthList.data(),
          .lengthCount = lengthList.size()};
}

void AllotPlan::describe(const plan::Length &length) {
  plan::LengthRange range = length.range();
  // Lengths are interned, so their names last, and tell them apart by address.
  if (llvm::none_of(lengths, [&](const AllotLengthInfo &known) { return known.name == length.name.c_str(); }))
    lengthList.push_back(
        &lengths.emplace_back(AllotLengthInfo{length.name.c_str(), range.least, range.greatest, range.step}));
}

const AllotTensorInfo *AllotPlan::describe(const plan::Signature &signature, AllotRole role) {
  Tensor &tensor = tensors.emplace_back();
  for (const plan::Size &extent : signature.shape) {
    tensor.shape.push_back(extent.evaluate({.batch = plan->maxBatch}));
    tensor.batchPowers.push_back(
        extent.isConstant() ? 0 : llvm::count(extent.terms().back().symbols, plan::Size::Symbol()));
    tensor.formulaTexts.push_back(plan::formulaOf(extent, "batch"));
    plan::forEachNamedLength(extent, [&](const plan::Length &length) { describe(length); });
  }
  for (const std::string &text : tensor.formulaTexts)
    tensor.formulas.push_back(text.c_str());
  tensor.info = {.name = signature.name.c_str(),
                 .role = role,
                 .dtype = dlpackTypeOf(signature.type),
                 .ndim = static_cast<int32_t>(tensor.shape.size()),
                 .shape = tensor.shape.data(),
                 .batchPowers = tensor.batchPowers.data(),
                 .formulas = tensor.formulas.data()};
  return &tensor.info;
}

const AllotProgramInfo *AllotPlan::describe(const plan::Program &program) {
  Program &described = programs.emplace_back();
  for (const plan::Input &input : program.inputs) {
    const std::string &name = input.signature.name;
    if (!isControlInput(name))
      described.inputs.push_back(describe(input.signature, AllotRoleInput));
    else if (name != stepInput && name != seedInput && !llvm::is_contained(controlList, name))
      controlList.push_back(name.c_str());
  }
  for (const plan::Output &output : program.outputs)
    described.outputs.push_back(describe(output.signature, AllotRoleOutput));
  described.info = {.name = program.name.c_str(),
                    .inputs = described.inputs.data(),
                    .inputCount = described.inputs.size(),
                    .outputs = described.outputs.data(),
                    .outputCount = described.outputs.size()};
  return &described.info;
}

AllotStatus allotPlanRead(const char *path, AllotPlan **plan) {
  return guard([&]() -> llvm::Error {
    ALLOT_TRY(requireResult(plan, "plan"));
    ALLOT_TRY(requireArgument(path, "path"));
    ALLOT_ASSIGN(plan::Plan read, plan::readPlan(path));
    *plan = new AllotPlan(std::move(read));
    return llvm::Error::success();
  });
}

AllotStatus allotPlanWrite(const AllotPlan *plan, const char *path) {
  return guard([&]() -> llvm::Error {
    ALLOT_TRY(requireArgument(plan, "plan"));
    ALLOT_TRY(requireArgument(path, "path"));
    return plan::writePlan(*plan->plan, path);
  });
}

AllotStatus allotPrivateWriteOutline(const AllotPlan *plan, const char *path) {
  return guard([&] {
    plan::Plan outline = *plan->plan;
    for (plan::Variable &variable : outline.variables)
      variable.initial = {};
    return plan::writePlan(outline, path);
  });
}

const AllotPlanInfo *allotPlanInfo(const AllotPlan *plan) { return plan ? &plan->info : nullptr; }

void allotPlanFree(AllotPlan *plan) { delete plan; }
