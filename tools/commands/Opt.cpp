#include "frontend/lower/Functions.h"
#include "ir/plan/Printer.h"
#include "ir/support/Diagnostics.h"
#include "ir/support/Files.h"
#include "ir/support/Text.h"
#include "passes/Pipeline.h"
#include "tools/commandline/Source.h"

#include <llvm/Support/FileSystem.h>

namespace allot {
namespace {

struct OptFlags : Flags {
  std::vector<std::string> passes;
  bool noWeights = false, noOrigins = false, listPasses = false, printPlan = false;
};

/// Textual IR does not go through the importer, so it may have any graphs, at any stage of compiling.
llvm::Expected<Module> readModule(const Flags &flags) {
  llvm::StringRef path = flags.import.models.front();
  if (flags.import.models.size() > 1 || path.ends_with_insensitive(".onnx") ||
      path.ends_with_insensitive(".pbtxt") || path.ends_with_insensitive(".json") ||
      llvm::sys::fs::is_directory(path))
    return importModels(flags.import);
  ALLOT_ASSIGN(std::string text, readTextFile(path == "-" ? "/dev/stdin" : path, "model"));
  return parseModule(text, path == "-" ? "<stdin>" : path, frontend::textFunctions());
}

bool isPass(llvm::StringRef name) {
  return llvm::any_of(allPasses(), [&](const Pass &pass) { return pass.name == name; });
}

llvm::Error transform(const OptFlags &flags) {
  if (flags.listPasses) {
    Table table({"pass", "what it does"});
    for (const Pass &pass : allPasses())
      table.add({pass.name.str(), pass.summary.str()});
    table.print(llvm::outs());
    return llvm::Error::success();
  }
  if (flags.import.models.empty())
    return usageError("allot-opt", "FILE is required", "name a file, or - for standard input");
  ALLOT_TRY(refusePlan(flags, "allot-opt"));
  // Without `add-loss`, the graph has its loss already, so the optimizer's flags need no `--loss`.
  Flags training = flags;
  if (!flags.loss && llvm::is_contained(flags.passes, "add-optimizer") &&
      !llvm::is_contained(flags.passes, "add-loss"))
    training.loss.emplace();
  ALLOT_ASSIGN(CompileOptions options, compileOptionsOf(training));
  ALLOT_ASSIGN(Module module, readModule(flags));
  if (llvm::Error failure = runPasses(module, llvm::to_vector_of<llvm::StringRef>(flags.passes), options))
    return llvm::all_of(flags.passes, isPass) ? std::move(failure) : asUsageError(std::move(failure));
  if (flags.printPlan) {
    ALLOT_ASSIGN(plan::Plan plan, compileModule(module, flags));
    plan::print(plan, llvm::outs());
  } else {
    print(module, llvm::outs(), {.weights = !flags.noWeights, .origins = !flags.noOrigins});
  }
  return llvm::Error::success();
}

void declareOptFlags(FlagList &list, OptFlags &flags) {
  flags.cluster = "cpu:1";
  flags.batch = 8;
  list.positionals("FILE", "Textual IR, - for standard input, or model files", readList(flags.import.models));
  list.value("--passes", "A,B", "The passes to run, in order", [&flags](llvm::StringRef text) {
    for (llvm::StringRef name : llvm::split(text, ','))
      flags.passes.push_back(name.trim().str());
    return llvm::Error::success();
  });
  list.toggle("--list-passes", "List the passes, and stop", flags.listPasses);
  list.toggle("--no-weights", "Leave out the variables' values", flags.noWeights);
  list.toggle("--no-origins", "Leave out where nodes come from", flags.noOrigins);
  list.toggle("--plan", "Compile the result, and print the plan's steps", flags.printPlan);
  declareCompileFlags(list, flags);
}

} // namespace

Action optCommand(FlagList &list) { return makeAction(list, transform, declareOptFlags); }

} // namespace allot
