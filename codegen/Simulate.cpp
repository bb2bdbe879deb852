#include "codegen/Simulate.h"

#include "codegen/Scratch.h"
#include "ir/cluster/Timing.h"

namespace allot {
namespace {

/// A transfer beside compute takes processors and memory bandwidth from it, for this share of its own
/// duration.
constexpr double overlapInterference = 0.25;

class Simulator {
public:
  Simulator(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster)
      : plan(plan), program(program), cluster(cluster), computeFree(plan.deviceCount()),
        linkFree(plan.deviceCount()), writtenAt(program.arena.buffers.size() * plan.deviceCount()) {}

  double run() {
    for (const plan::Step &step : program.steps) {
      if (const auto *collective = std::get_if<plan::Collective>(&step.work))
        transfer(step, *collective);
      else
        for (int device : step.devices)
          compute(step, device);
    }
    // Starting the devices, and learning that all are done, is like an empty all-reduce.
    int used = static_cast<int>(llvm::count_if(computeFree, [](double time) { return time > 0; }));
    double joinSeconds =
        used > 1 ? collectiveTime(cluster, plan::CollectiveKind::AllReduce, used, 0).total() : 0;
    return joinSeconds + std::max(std::ranges::max(computeFree), std::ranges::max(linkFree));
  }

private:
  void forEachTime(const plan::Step &step, int device, plan::BufferUse wanted,
                   llvm::function_ref<void(double &)> visit) {
    forEachBuffer(step, [&](plan::BufferId buffer, plan::BufferUse use) {
      if (buffer.space == plan::Space::Arena && use == wanted)
        visit(writtenAt[static_cast<size_t>(buffer.index) * plan.deviceCount() + device]);
    });
  }

  double startOf(const plan::Step &step, int device, double queueFree) {
    forEachTime(step, device, plan::BufferUse::Read,
                [&](double &time) { queueFree = std::max(queueFree, time); });
    return queueFree;
  }

  void finish(const plan::Step &step, int device, double end) {
    forEachTime(step, device, plan::BufferUse::Write, [&](double &time) { time = end; });
  }

  void compute(const plan::Step &step, int device) {
    computeFree[device] = startOf(step, device, computeFree[device]) + cluster.devices[device].launchSeconds +
                          workSeconds(step, device);
    finish(step, device, computeFree[device]);
  }

  void transfer(const plan::Step &step, const plan::Collective &collective) {
    double bytes = 0;
    for (const plan::Conversion &conversion : collective.conversions)
      bytes += productOf(conversion.to.extents, step.devices.front()) *
               static_cast<double>(sizeInBytes(plan.buffer(program, conversion.to.buffer).type));
    double seconds =
        collectiveTime(cluster, collective.kind, static_cast<int>(step.devices.size()), bytes).total();
    std::vector<double> &queue = cluster.link.overlaps ? linkFree : computeFree;
    double start = 0;
    for (int device : step.devices)
      start = std::max(start, startOf(step, device, queue[device]));
    for (int device : step.devices) {
      if (cluster.link.overlaps)
        computeFree[device] += overlapInterference * seconds;
      queue[device] = start + seconds;
      finish(step, device, start + seconds);
    }
  }

  double productOf(llvm::ArrayRef<plan::Size> extents, int device) const {
    double product = 1;
    for (const plan::Size &extent : extents)
      product *= static_cast<double>(extent.evaluate({plan.maxBatch, device, plan.splits}));
    return product;
  }

  double workSeconds(const plan::Step &step, int device) const {
    if (const auto *kernel = std::get_if<plan::Kernel>(&step.work))
      return kernelTime(step, *kernel, device);
    auto library = [&](const plan::View &result, llvm::ArrayRef<plan::Size> contraction, const plan::View &a,
                       const plan::View &b) {
      plan::Binding binding{plan.maxBatch, device, plan.splits};
      auto bytes =
          static_cast<double>(viewBytes(result, binding) + viewBytes(a, binding) + viewBytes(b, binding));
      return librarySeconds(cluster.devices[device],
                            2 * productOf(result.extents, device) * productOf(contraction, device), bytes,
                            plan.precision);
    };
    if (const auto *matmul = std::get_if<plan::Matmul>(&step.work))
      return library(matmul->result, matmul->lhs.extents.back(), matmul->lhs, matmul->rhs);
    const auto &conv = std::get<plan::Convolution>(step.work);
    return library(conv.output, llvm::ArrayRef(conv.filter.extents).drop_front(), conv.input, conv.filter);
  }

  double kernelTime(const plan::Step &step, const plan::Kernel &kernel, int device) const {
    double parallel = productOf(llvm::ArrayRef(kernel.loops).take_front(kernel.parallelCount), device),
           points = 0;
    for (const plan::Stage &stage : kernel.stages) {
      double inner = 1;
      for (int loop : stage.loops)
        inner *= productOf(kernel.loops[loop], device);
      points = std::max(points, parallel * inner);
    }
    double bytes = 0;
    forEachBuffer(step, [&](plan::BufferId id, plan::BufferUse) {
      const plan::Buffer &buffer = plan.buffer(program, id);
      bytes += std::min(static_cast<double>(buffer.onDevice[device].sizeBytes),
                        points * static_cast<double>(sizeInBytes(buffer.type)));
    });
    // Index arithmetic and the work on broadcast operands move out of the inner loop.
    auto operations = llvm::count_if(kernel.instructions, [](const plan::Instruction &instruction) {
      return instruction.kind >= plan::Instruction::Apply && instruction.type == ElementType::F32;
    });
    return kernelSeconds(cluster.devices[device], points * static_cast<double>(operations), bytes);
  }

  const plan::Plan &plan;
  const plan::Program &program;
  const Cluster &cluster;
  std::vector<double> computeFree, linkFree;
  /// By arena buffer, and then by device.
  std::vector<double> writtenAt;
};

} // namespace

double simulate(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster) {
  return Simulator(plan, program, cluster).run();
}

} // namespace allot
