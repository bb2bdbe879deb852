// The tables name what the published measurements in docs/cost-model.md cover.
#include "codegen/simulate/Extrapolation.h"

#include "codegen/simulate/StepWork.h"
#include "ir/cluster/Network.h"
#include "ir/cluster/Timing.h"
#include "ir/support/ProgramName.h"

#include <set>

namespace allot {
namespace {

enum class ModelKind : uint8_t { Convolutional, Transformer, Depthwise, Other };

/// Whole training steps.
struct PublishedSteps {
  llvm::StringLiteral preset;
  plan::Precision precision;
  ModelKind kind;
};
using enum plan::Precision;
constexpr PublishedSteps publishedSteps[] = {
    {"p100", Fp32, ModelKind::Convolutional},      {"v100", Fp32, ModelKind::Convolutional},
    {"v100-32gb", Fp32, ModelKind::Convolutional}, {"rtx2080ti", Fp32, ModelKind::Convolutional},
    {"a100-40gb", Tf32, ModelKind::Convolutional}, {"a100-80gb", Tf32, ModelKind::Convolutional},
    {"a100-40gb", Bf16, ModelKind::Transformer},   {"a100-80gb", Bf16, ModelKind::Transformer},
    {"h100-sxm", Bf16, ModelKind::Transformer}};
constexpr llvm::StringLiteral publishedLinks[] = {"pcie3", "pcie3-nop2p", "pcie4-nop2p", "nv1",
                                                  "nv2",   "nvswitch",    "ib200",       "eth200"};

ModelKind kindOfModel(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster) {
  double dense = 0, depthwise = 0, matmuls = 0;
  bool attends = false;
  for (const plan::Step &step : program.steps) {
    if (std::holds_alternative<plan::Collective>(step.work) ||
        std::holds_alternative<plan::Kernel>(step.work))
      continue;
    Work work = StepWork(plan, program, step).on(step.devices.front());
    double seconds = stepSeconds(cluster.devices[step.devices.front()], work, Fp32);
    std::optional<Routine> routine = routineOf(work.kind);
    attends |= work.scalarFlops > 0;
    (routine == Routine::Matmul      ? matmuls
     : routine == Routine::Depthwise ? depthwise
                                     : dense) += seconds * static_cast<double>(step.devices.size());
  }
  if (depthwise > (dense + matmuls) / 10)
    return ModelKind::Depthwise;
  if (dense > matmuls)
    return ModelKind::Convolutional;
  return attends ? ModelKind::Transformer : ModelKind::Other;
}

bool isBacked(const Cluster &cluster, const Link &link, llvm::ArrayRef<int> group) {
  auto hostOf = [&](int device) { return cluster.devices[device].host; };
  bool spansHosts = link.path == LinkPath::BetweenHosts;
  return llvm::is_contained(publishedLinks, link.name) ||
         llvm::any_of(cluster.network->measured, [&](const MeasuredCollective &measured) {
           return spansHosts ? hostOf(measured.devices.front()) != hostOf(measured.devices.back())
                             : std::ranges::includes(measured.devices, group);
         });
}

} // namespace

std::vector<std::string> findExtrapolations(const plan::Plan &plan, const plan::Program &program,
                                            const Cluster &cluster, std::optional<plan::Precision> whatIf) {
  plan::Precision arithmetic = whatIf.value_or(plan.precision);
  std::vector<std::string> reasons;
  auto lacks = [&](const llvm::Twine &what) {
    if (std::string reason = ("no measurement of " + what).str(); !llvm::is_contained(reasons, reason))
      reasons.push_back(std::move(reason));
  };

  ModelKind kind = kindOfModel(plan, program, cluster);
  bool restsOnPublishedSteps = false;
  for (int position : plan::usedDevices(plan)) {
    const DeviceModel &device = cluster.devices[position];
    // Without tensor cores for it, tf32 is fp32.
    plan::Precision used = arithmetic == Tf32 && device.tf32Flops == 0 ? Fp32 : arithmetic;
    if (device.measured && used == Fp32)
      continue;
    restsOnPublishedSteps |= cluster.backend != "cpu" && !device.measured;
    const PublishedSteps *published = llvm::find_if(publishedSteps, [&](const PublishedSteps &steps) {
      return steps.preset == device.preset && steps.precision == used;
    });
    std::string what =
        "the " + (cluster.backend == "cpu" ? "CPU" : device.name) + " in " + nameOf(used).str();
    if (device.measured || published == std::end(publishedSteps))
      lacks(what);
    else if (published->kind != kind && kind <= ModelKind::Transformer)
      lacks((kind == ModelKind::Transformer ? "transformers on " : "convolutional networks on ") + what);
  }
  if (restsOnPublishedSteps && kind == ModelKind::Depthwise)
    lacks("networks of depthwise convolutions");
  else if (restsOnPublishedSteps && kind == ModelKind::Other)
    lacks("models other than convolutional networks and transformers");
  else if (restsOnPublishedSteps && !isDifferentiated(program.name))
    lacks("inference");

  std::set<DeviceSet> groups;
  for (const plan::Step &step : program.steps)
    if (const auto *collective = std::get_if<plan::Collective>(&step.work);
        collective && collective->kind != plan::CollectiveKind::Local)
      groups.insert(step.devices);
  for (const DeviceSet &group : groups)
    if (const Link *link = GroupLink(cluster, group).limitingLink(); link && !isBacked(cluster, *link, group))
      lacks("transfers over " + link->name);
  return reasons;
}

} // namespace allot
