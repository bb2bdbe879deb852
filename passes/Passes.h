#pragma once

#include "ir/graph/Graph.h"
#include "passes/Options.h"

// The passes, each in a file of its name. Pipeline.cpp lists them in order, with what each does.
namespace allot {

llvm::Error freeze(Module &module, const CompileOptions &options);
llvm::Error addLoss(Module &module, const CompileOptions &options);
llvm::Error simplify(Module &module, const CompileOptions &options);
llvm::Error findAttention(Module &module, const CompileOptions &options);
llvm::Error place(Module &module, const CompileOptions &options);
llvm::Error formRegions(Module &module, const CompileOptions &options);
llvm::Error mergeRegions(Module &module, const CompileOptions &options);
llvm::Error partition(Module &module, const CompileOptions &options);
llvm::Error splitBatch(Module &module, const CompileOptions &options);
llvm::Error differentiate(Module &module, const CompileOptions &options);
llvm::Error recompute(Module &module, const CompileOptions &options);
llvm::Error regather(Module &module, const CompileOptions &options);
llvm::Error sumMicroBatches(Module &module, const CompileOptions &options);
llvm::Error addOptimizer(Module &module, const CompileOptions &options);
llvm::Error foldScales(Module &module, const CompileOptions &options);
llvm::Error mixPrecision(Module &module, const CompileOptions &options);
llvm::Error widenWeights(Module &module, const CompileOptions &options);
llvm::Error findGelu(Module &module, const CompileOptions &options);
llvm::Error mergeProducts(Module &module, const CompileOptions &options);
llvm::Error tuneBatchNorm(Module &module, const CompileOptions &options);
llvm::Error packStatistics(Module &module, const CompileOptions &options);
llvm::Error updateRows(Module &module, const CompileOptions &options);
llvm::Error padMatmuls(Module &module, const CompileOptions &options);
llvm::Error keepWeightCopies(Module &module, const CompileOptions &options);

/// The graphs that the training passes work on. There is at least one.
llvm::Expected<std::vector<Graph *>> findTrainGraphs(Module &module);

} // namespace allot
