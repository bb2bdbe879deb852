#include "codegen/driver/UnitCosts.h"

#include "codegen/lower/Lower.h"
#include "codegen/simulate/BufferRoles.h"
#include "codegen/simulate/StepWork.h"
#include "ir/graph/Ops.h"
#include "ir/support/ProgramName.h"
#include "passes/Pipeline.h"
#include "passes/placement/Place.h"
#include "passes/transforms/Bf16Analysis.h"

#include <llvm/ADT/DenseMap.h>

namespace allot {
namespace {

/// Derived nodes share their node's origin, so an origin of its own lets each be traced to its unit.
class UnitLabels {
public:
  UnitLabels(Graph &graph, llvm::ArrayRef<int> unitOfNode) {
    for (const auto &node : graph.nodes) {
      node->origin = origins.emplace_back(std::make_shared<Origin>(*node->origin));
      units[node->origin.get()] = unitOfNode[node->id];
    }
  }

  int unitOf(const Node &node) const { return units.lookup(node.origin.get()); }
  /// Makes the label of each step start with its unit's number. Passes need the modules' names, so this comes
  /// after them.
  void apply() const {
    for (const std::shared_ptr<Origin> &origin : origins)
      origin->module = std::to_string(units.lookup(origin.get()));
  }
  static int unitOf(const plan::Step &step) {
    int unit = 0;
    return llvm::StringRef(step.label).consumeInteger(10, unit) ? 0 : unit;
  }

private:
  std::vector<std::shared_ptr<Origin>> origins;
  llvm::DenseMap<const Origin *, int> units;
};

/// From the placed graph, in which the first device's pieces are the largest.
void addTensors(llvm::MutableArrayRef<UnitCost> costs, const Module &module, const UnitLabels &labels,
                const CompileOptions &options, double rows) {
  const Graph &graph = module.graphs.front();
  Bf16Analysis stored(module, graph, options);
  auto countOf = [&](Value value) {
    return static_cast<double>(localBytes(value->type, value->group, 0, options.batch)) /
           static_cast<double>(sizeInBytes(value->type.element));
  };
  auto bytesOf = [&](Value value) {
    return countOf(value) * static_cast<double>(stored.bytesPerElement(value));
  };
  std::vector<std::vector<bool>> isCounted(costs.size(), std::vector<bool>(graph.nodes.size()));
  for (const auto &node : graph.nodes) {
    int unit = labels.unitOf(*node);
    UnitCost &cost = costs[unit];
    const Variable *variable = node->is(ops::read) ? module.findVariable(node->symbol()) : nullptr;
    if (variable && variable->role == VariableRole::Parameter) {
      cost.gatheredBytes += bytesOf(node.get());
      cost.matrixCount += node->type.rank() >= 2;
      if (variable->isTrainable() && isDifferentiated(graph.name)) {
        cost.sentGradientBytes += countOf(node.get()) * (options.precision == plan::Precision::Bf16 ? 2 : 4);
        cost.gradientBytes += countOf(node.get()) * sizeof(float);
      }
    }
    for (Value input : node->inputs) {
      int source = labels.unitOf(*input);
      if (source >= unit || input->op->kind == OpKind::Source || isCounted[unit][input->id])
        continue;
      isCounted[unit][input->id] = true;
      if (input->is(ops::read))
        cost.tiedBytes += bytesOf(input) + countOf(input) * sizeof(float);
      else if (source == unit - 1)
        costs[source].sentBytesPerRow += bytesOf(input) / rows;
    }
  }
}

class PlanReader {
public:
  /// The plan takes `rows`: one, or all of a fixed batch.
  PlanReader(const plan::Plan &plan, llvm::MutableArrayRef<UnitCost> costs, double rows, bool isBatchFixed)
      : plan(plan), program(plan.programs.front()), costs(costs), rows(rows), isBatchFixed(isBatchFixed),
        steps(program.steps) {
    if (programKindOf(program.name) == ProgramName::Forward)
      llvm::append_range(program.steps, plan.programs[1].steps);
    lives = findBufferLives(plan, program);
  }

  void run() {
    for (const plan::Step &step : llvm::drop_begin(steps, program.setupStepCount))
      if (step.devices.front() == 0)
        addStep(step, costs[UnitLabels::unitOf(step)]);
    addStore();
    addActivations();
  }

private:
  /// Scalars do not count, since an update reads the learning rate.
  bool isActivation(plan::BufferId id) const {
    return id.space == plan::Space::Arena && lives[id.index].role == BufferRole::Activation &&
           std::cmp_greater(program.arena.buffers[id.index].onDevice[0].sizeBytes, sizeof(double));
  }

  void addStep(const plan::Step &step, UnitCost &cost) const {
    cost.scratchBytes = std::max(cost.scratchBytes, static_cast<double>(step.scratchBytes));
    bool hasRows = false;
    forEachBuffer(step, [&](plan::BufferId id, plan::BufferUse) { hasRows |= isActivation(id); });
    if (const auto *collective = std::get_if<plan::Collective>(&step.work)) {
      if (hasRows)
        cost.exchanges.push_back({collective->kind, wholeBytesOf(plan, program, step, plan.maxBatch) / rows});
      return;
    }
    StepWork stepWork(plan, program, step);
    Work work = stepWork.on(0, plan.maxBatch);
    if (!hasRows) {
      cost.updates.push_back(work);
      return;
    }
    // A library call also reads weights, whatever the rows.
    bool isProportional = isBatchFixed || std::holds_alternative<plan::Kernel>(step.work);
    Work perRow = isProportional ? Work{work.kind}.plus(work, 1 / rows) : stepWork.on(0, 2).plus(work, -1);
    cost.steps.push_back({work.plus(perRow, -rows), perRow});
  }

  /// A variable belongs to the first unit that touches it.
  void addStore() {
    std::vector<int> owners(plan.store.buffers.size(), INT_MAX);
    // A training plan's setup steps round all the weights, and name no unit.
    for (const plan::Step &step :
         llvm::drop_begin(steps, isDifferentiated(program.name) ? program.setupStepCount : 0))
      forEachBuffer(step, [&](plan::BufferId id, plan::BufferUse) {
        if (id.space == plan::Space::Store)
          owners[id.index] = std::min(owners[id.index], UnitLabels::unitOf(step));
      });
    std::vector<bool> isOptimizers(owners.size());
    for (const plan::Variable &variable : plan.variables)
      isOptimizers[variable.home.buffer.index] = variable.role == VariableRole::OptimizerState;
    for (auto [index, owner, buffer] : llvm::enumerate(owners, plan.store.buffers))
      if (owner < INT_MAX)
        (isOptimizers[index] ? costs[owner].optimizerBytes : costs[owner].weightBytes) +=
            static_cast<double>(buffer.onDevice[0].sizeBytes);
  }

  /// The step at which the last unit first takes another's result. What lives on past it is for the backward
  /// pass.
  int findTurn() const {
    int lastUnit = static_cast<int>(costs.size()) - 1, turn = 0;
    for (auto [position, step] : llvm::enumerate(steps))
      forEachBuffer(step, [&](plan::BufferId id, plan::BufferUse) {
        if (turn == 0 && UnitLabels::unitOf(step) == lastUnit && isActivation(id) &&
            lives[id.index].first > 0 && UnitLabels::unitOf(steps[lives[id.index].first]) < lastUnit)
          turn = static_cast<int>(position);
      });
    return isDifferentiated(program.name) ? turn : 0;
  }

  void addActivations() {
    int turn = findTurn();
    std::vector<double> changes(steps.size() + 2);
    for (auto [index, life] : llvm::enumerate(lives)) {
      if (life.last < 0 || life.role != BufferRole::Activation)
        continue;
      double bytes = static_cast<double>(program.arena.buffers[index].onDevice[0].sizeBytes) / rows;
      changes[life.first] += bytes;
      changes[life.last + 1] -= bytes;
      if (life.first < turn && life.last >= turn)
        costs[life.first == 0 ? 0 : UnitLabels::unitOf(steps[life.first])].savedBytesPerRow += bytes;
    }
    std::vector<double> savedUpTo;
    for (const UnitCost &cost : costs)
      savedUpTo.push_back(cost.savedBytesPerRow + (savedUpTo.empty() ? 0 : savedUpTo.back()));
    double live = 0;
    for (auto [step, change] : llvm::zip(steps, changes)) {
      live += change;
      // A step that allocates nothing, such as an update, may run long after the rest of its unit.
      if (int unit = UnitLabels::unitOf(step); change > 0)
        costs[unit].workingBytesPerRow = std::max(costs[unit].workingBytesPerRow, live - savedUpTo[unit]);
    }
  }

  const plan::Plan &plan;
  plan::Program program;
  llvm::MutableArrayRef<UnitCost> costs;
  double rows;
  bool isBatchFixed;
  const std::vector<plan::Step> &steps;
  std::vector<BufferLife> lives;
};

} // namespace

double UnitCost::computeSeconds(const DeviceModel &device, plan::Precision precision, double rows) const {
  double seconds = 0;
  for (const Step &step : steps)
    seconds += stepSeconds(device, step.fixed.plus(step.perRow, rows), precision);
  return seconds;
}

double UnitCost::exchangeSeconds(const GroupLink &link, double rows) const {
  double seconds = 0;
  for (const Exchange &exchange : exchanges)
    seconds += link.time(exchange.kind, exchange.bytesPerRow * rows).total();
  return seconds;
}

llvm::Expected<std::vector<UnitCost>> measureUnits(const ShortenedModel &model, CompileOptions options,
                                                   int tensor, Recomputation recomputation) {
  Module module = model.module.clone();
  UnitLabels labels(module.graphs.front(), model.unitOfNode);
  int64_t fixedRows = fixedRowsOf(module.graphs.front());
  options.cluster.devices.resize(tensor);
  options.batch = std::max<int64_t>(fixedRows, 1);
  options.strategy = {.kind = Strategy::Degrees, .tensor = tensor};
  options.recomputation = recomputation;
  options.sharding.reset();
  options.microBatch.reset();
  options.memoryCapBytes = INT64_MAX;
  options.pins.clear();
  Mesh mesh = Mesh::over(DeviceGroup::firstDevices(tensor).devices, options.strategy);
  ALLOT_TRY(placeModule(module, options, {.groups = mesh.stages, .mesh = mesh}, {}).takeError());

  std::vector<UnitCost> costs(model.standIns.back() + 1);
  auto rows = static_cast<double>(options.batch);
  addTensors(costs, module, labels, options, rows);
  ALLOT_TRY(runStage(module, PipelineStage::Finish, options, /*verifies=*/false));
  labels.apply();
  ALLOT_ASSIGN(plan::Plan plan, lower(module, options));
  PlanReader(plan, costs, rows, fixedRows > 0).run();
  return costs;
}

} // namespace allot
