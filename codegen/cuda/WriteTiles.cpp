#include "codegen/cuda/Syntax.h"
#include "codegen/cuda/Writers.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/MathExtras.h>

namespace allot::cuda {

/// Opens a loop over a thread's share of the tile, in which neighbouring threads take neighbouring positions
/// of the side that is read, or of the other. Two blocks must be closed after it.
static void openTile(const Tiles &tiles, bool alongRead, int64_t blockThreads, Scope &scope) {
  Source &out = scope.out;
  int64_t count = tiles.read.size * tiles.written.size;
  out.line("#pragma unroll");
  out.open("for (u32 trip = 0; trip < {0}; ++trip)", llvm::divideCeilSigned(count, blockThreads));
  out.line("const u32 cell = trip * {0} + threadIdx.x, {1} = cell % {3}, {2} = cell / {3};", blockThreads,
           alongRead ? "read" : "written", alongRead ? "written" : "read",
           (alongRead ? tiles.read : tiles.written).size);
  llvm::SmallVector<std::string, 3> checks;
  if (count % blockThreads != 0)
    checks.push_back(text("cell < {0}", count));
  for (auto [side, name] : {std::pair(tiles.read, "read"), std::pair(tiles.written, "written")}) {
    scope.defineLoop(side.loop, text("{0}Start + {0}", name));
    if (const plan::Size &extent = scope.analysis.kernel.loops[side.loop]; !isMultiple(extent, side.size))
      checks.push_back(text("i{0} < {1}", side.loop, scope.number(extent)));
  }
  out.openIf(llvm::join(checks, " && "));
}

void writePass(const Tiles &tiles, int64_t blockThreads, Scope scope) {
  Source &out = scope.out;
  const plan::Stage &stage = scope.analysis.kernel.stages[0];
  // An odd pitch puts a column's cells in different banks.
  for (int load : tiles.loads)
    out.line("__shared__ {0} tile{1}[{2}][{3}];", valueType(scope.analysis, load), load, tiles.written.size,
             tiles.read.size | 1);
  Count writtenCount = tileCount(tiles.written, scope.analysis.kernel);
  Count readCount = tileCount(tiles.read, scope.analysis.kernel);
  std::string across = out.number(writtenCount);
  out.line("const {0} writtenStart = block % {1} * {2}, readStart = block / {1} % {3} * {4};",
           scope.counterType(), across, tiles.written.size, out.number(readCount), tiles.read.size);
  if (!tiles.others.loops.empty())
    out.line("const {0} point = block / {1};", scope.counterType(), out.number(writtenCount * readCount));
  scope.enter(tiles.others, "point");

  Scope reading = scope;
  openTile(tiles, /*alongRead=*/true, blockThreads, reading);
  for (int load : tiles.loads)
    out.line("tile{0}[written][read] = {1};", load, reading.value(load));
  out.close();
  out.close();
  out.line("__syncthreads();");

  openTile(tiles, /*alongRead=*/false, blockThreads, scope);
  for (int load : tiles.loads)
    scope.define(load, {text("tile{0}[written][read]", load)});
  scope.load(plan::neededBy(stage, scope.analysis.kernel));
  for (const plan::Store &store : stage.stores)
    scope.store(store);
  out.close();
  out.close();
}

} // namespace allot::cuda
