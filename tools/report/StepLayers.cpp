#include "tools/report/StepLayers.h"

#include "tools/report/StepFacts.h"

#include <llvm/ADT/StringMap.h>

namespace allot {
namespace {

using Operand = Report::Layer::Operand;

Report::Layer newLayer(const plan::Step &step, llvm::ArrayRef<Report::Segment> segments) {
  auto [name, work] = nameOf(step);
  Report::Layer layer{.name = name.str(),
                      .isModule = false,
                      .placement = step.devices.size() == 1 ? "device" : "data-parallel",
                      .devices = {step.devices.begin(), step.devices.end()},
                      .op = work.str()};
  // The innermost module listed decides.
  size_t longest = 0;
  for (const Report::Segment &segment : segments)
    for (const std::string &module : segment.modules)
      if (isWithinModule(name, module) && module.size() > longest) {
        longest = module.size();
        layer.isModule = true;
        layer.placement = segment.placement;
      }
  return layer;
}

} // namespace

std::vector<Report::Layer> layersFromSteps(const plan::Plan &plan, const plan::Program &program,
                                           llvm::ArrayRef<Report::Segment> segments) {
  std::vector<Report::Layer> layers;
  llvm::StringMap<int> layerOfName;
  std::map<plan::BufferId, Operand> sourceOf;
  for (const plan::Step &step : program.steps) {
    if (const auto *collective = std::get_if<plan::Collective>(&step.work)) {
      for (const plan::Conversion &conversion : collective->conversions)
        if (auto source = sourceOf.find(conversion.from.buffer); source != sourceOf.end()) {
          Operand &moved = sourceOf[conversion.to.buffer] = source->second;
          if (collective->kind != plan::CollectiveKind::Local)
            moved.transfer = nameOf(collective->kind);
        }
      continue;
    }
    // Work on an input alone, such as a check of the labels, may run long before the rest of its layer.
    bool readsModel = false;
    forEachBuffer(step, [&](plan::BufferId buffer, plan::BufferUse) {
      readsModel |= buffer.space == plan::Space::Store || sourceOf.contains(buffer);
    });
    if (!readsModel)
      continue;
    // A layer first appears in the forward pass. Its later steps add nothing to the graph.
    auto [entry, isNew] = layerOfName.try_emplace(nameOf(step).layer, static_cast<int>(layers.size()));
    int index = entry->second;
    if (isNew)
      layers.push_back(newLayer(step, segments));
    forEachBuffer(step, [&](plan::BufferId buffer, plan::BufferUse use) {
      auto source = sourceOf.find(buffer);
      if (use == plan::BufferUse::Read && source != sourceOf.end() && source->second.layer < index &&
          index + 1 == std::ssize(layers))
        layers[index].operands.push_back(source->second);
    });
    forEachBuffer(step, [&](plan::BufferId buffer, plan::BufferUse use) {
      if (use == plan::BufferUse::Write && buffer.space == plan::Space::Arena)
        sourceOf[buffer] = {index, ""};
    });
  }
  for (const plan::Variable &variable : plan.variables) {
    auto owner = layerOfName.find(llvm::StringRef(variable.signature.name).rsplit('.').first);
    if (variable.role != VariableRole::Parameter || owner == layerOfName.end())
      continue;
    int64_t bytes = sizeInBytes(variable.signature.type);
    for (const plan::Size &extent : variable.signature.shape)
      bytes *= extent.constant();
    layers[owner->second].parameterBytes += bytes;
  }
  return layers;
}

} // namespace allot
