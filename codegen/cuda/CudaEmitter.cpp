#include "codegen/cuda/CudaEmitter.h"

#include "codegen/cuda/Launches.h"
#include "codegen/cuda/Syntax.h"
#include "codegen/cuda/Writers.h"
#include "codegen/kernel/KernelSimplify.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>

#include <map>

namespace allot::cuda {
namespace {

/// A launch takes at most 32764 bytes of arguments, and one of them is the scratch.
constexpr size_t maxOperands = (32764 / sizeof(void *)) - 1;

llvm::Error checkArgumentCount(size_t count, llvm::StringRef what) {
  if (count <= maxOperands)
    return llvm::Error::success();
  return userError("", text("a kernel has {0} {1}, and a GPU takes at most {2}", count, what, maxOperands),
                   "join fewer tensors at a time");
}

/// Whether a counter or an offset of the pass may not fit in an `int`.
bool isWide(const Pass &pass, const AccessAnalysis &analysis) {
  // Counters run past their ends by less than this.
  constexpr int64_t limit = INT32_MAX - (1 << 24);
  int64_t highest = blockCount(pass).highest() * pass.blockThreads;
  if (const auto *teams = std::get_if<Teams>(&pass.mapping))
    for (const Walk &walk : teams->stages)
      highest = std::max(highest, walk.steps);
  if (const auto *owners = std::get_if<Owners>(&pass.mapping))
    highest = std::max(highest, owners->picks.steps);
  for (const plan::Size &extent : pass.kernel.loops)
    highest = std::max(highest, pass.kernel.rangeOf(extent).highest);
  for (const Stream &stream : analysis.streamsOf(pass.kernel.stages)) {
    int64_t last = plan::rangeOf(stream.access->affine, pass.kernel).highest;
    for (const plan::CheckedIndex &checked : stream.access->checked)
      last += pass.kernel.rangeOf((checked.extent - 1) * checked.stride).highest;
    highest = std::max(highest, last);
  }
  return highest > limit;
}

/// The end of an entry's name, which tells a profiler's user what it does.
const char *shapeOf(const Pass &pass) {
  const auto *teams = std::get_if<Teams>(&pass.mapping);
  if (!teams)
    return std::holds_alternative<Tiles>(pass.mapping) ? "tiles" : "scatter";
  if (teams->lanes == 1)
    return "points";
  return teams->stride == 1 ? "rows" : "columns";
}

/// The parameters and the body of a launch's entry. It sets `sizes` to those that it takes as arguments.
std::string writeEntry(const Launch &launch, const plan::Kernel &kernel, const LaunchList &list,
                       std::vector<Count> &sizes) {
  std::map<int, bool> isStored;
  for (const Pass &pass : launch)
    for (const Stream &stream : AccessAnalysis(pass.kernel).streamsOf(pass.kernel.stages))
      isStored[stream.access->operand] |= stream.isStore();
  auto pointer = [&](int operand) {
    auto use = isStored.find(operand);
    return text("{0}{1} *", use != isStored.end() && use->second ? "" : "const ",
                storedType(launch.back().kernel.operands[operand].type));
  };
  int ownCount = static_cast<int>(kernel.operands.size());
  std::string head = "(";
  for (int operand = 0; operand < ownCount; ++operand)
    head += text("{0}__restrict__ p{1}, ", pointer(operand), operand);

  Source out(1);
  bool storesScratch = false;
  for (auto [operand, stored] : llvm::make_range(isStored.lower_bound(ownCount), isStored.end())) {
    out.line("{0}__restrict__ p{1} = ({0})(scratch + {2});", pointer(operand), operand,
             list.scratchOffsetsBytes[operand - ownCount]);
    storesScratch |= stored;
  }
  Count first;
  for (const Pass &pass : launch) {
    AccessAnalysis analysis(pass.kernel);
    Scope scope(analysis, out, isWide(pass, analysis));
    Count end = first + blockCount(pass);
    bool isFirst = &pass == launch.data();
    if (launch.size() > 1)
      out.open("{0}if (blockIdx.x < {1})", isFirst ? "" : "else ", out.number(end));
    out.line("const {0} block = blockIdx.x{1};", scope.counterType(),
             isFirst ? "" : " - " + out.number(first));
    std::visit([&](const auto &mapping) { writePass(mapping, pass.blockThreads, scope); }, pass.mapping);
    if (launch.size() > 1)
      out.close();
    first = end;
  }
  head += text("{0}u8 *__restrict__ scratch", storesScratch ? "" : "const ");
  sizes = out.arguments();
  for (auto [position, size] : llvm::enumerate(sizes))
    head += text(", {0} n{1}", isNarrow(size.range()) ? "int" : "i64", position);
  return text("{0}) {{\n{1}}\n", head, out.str());
}

} // namespace

LaunchArguments::LaunchArguments(const KernelLaunch &launch, llvm::ArrayRef<void *> addresses,
                                 llvm::ArrayRef<int64_t> symbolValues)
    : blockCount(launch.blockCount.at(symbolValues)), blockThreads(launch.blockThreads) {
  for (void *address : addresses)
    arguments.push_back({.address = address});
  for (const Count &size : launch.sizes) {
    int64_t value = size.at(symbolValues);
    arguments.push_back(isNarrow(size.range()) ? Argument{.narrow = static_cast<int32_t>(value)}
                                               : Argument{.wide = value});
  }
  pointerList.resize(arguments.size());
}

void **LaunchArguments::pointers() {
  for (auto [pointer, argument] : llvm::zip_equal(pointerList, arguments))
    pointer = &argument;
  return pointerList.data();
}

llvm::Expected<EmittedKernel> emitKernel(const Kernel &kernel, int multiprocessorCount) {
  ALLOT_TRY(checkArgumentCount(kernel.operands.size(), "operands"));
  LaunchList list = planLaunches(plan::simplifyKernel(kernel), std::max(multiprocessorCount, 1));

  EmittedKernel emitted{.scratchBytes = list.scratchBytes};
  std::vector<std::string> entries;
  llvm::BLAKE3 digest;
  for (const Launch &launch : list.launches) {
    Count blocks = blockCount(launch[0]);
    for (const Pass &pass : llvm::drop_begin(launch))
      blocks = blocks + blockCount(pass);
    if (blocks.highest() > INT32_MAX)
      return userError(
          "", text("a kernel needs {0} blocks, and a GPU takes at most {1}", blocks.highest(), INT32_MAX),
          "use a smaller batch, or more devices");
    KernelLaunch &added = emitted.launches.emplace_back(
        KernelLaunch{text("_{0}_{1}", entries.size(), shapeOf(launch[0])), blocks, launch[0].blockThreads});
    entries.push_back(writeEntry(launch, kernel, list, added.sizes));
    ALLOT_TRY(checkArgumentCount(kernel.operands.size() + added.sizes.size(), "operands and varying sizes"));
    digest.update(text("{0} {1} {2}", added.entry, added.blockThreads, entries.back()));
  }

  emitted.name = "allot_" + llvm::toHex(digest.final<12>(), /*LowerCase=*/true);
  for (auto [launch, entry] : llvm::zip_equal(emitted.launches, entries)) {
    launch.entry.insert(0, emitted.name);
    // Without a minimum number of blocks, the assembler spills registers to fit one block more. With too low
    // a one, it takes up to 255 for each thread.
    emitted.source +=
        text("\nextern \"C\" __global__ void __launch_bounds__({0}, {1})\n{2}{3}", launch.blockThreads,
             minResidentThreads / launch.blockThreads, launch.entry, entry);
  }
  return emitted;
}

} // namespace allot::cuda
