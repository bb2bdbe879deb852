#include "ir/plan/PlanFile.h"
#include "ir/support/Diagnostics.h"
#include "ir/support/Files.h"
#include "runtime/distributed/Job.h"
#include "runtime/weights/Weights.h"
#include "tools/commandline/Outputs.h"
#include "tools/commandline/Provenance.h"
#include "tools/commandline/Source.h"
#include "tools/report/BreakEven.h"
#include "tools/report/Explanation.h"
#include "tools/report/Findings.h"
#include "tools/report/Why.h"

namespace allot {
namespace {

struct ExplainFlags : Flags {
  bool json = false;
  std::string htmlPath, why;

  bool printsPage() const { return htmlPath == "-"; }
};

struct WriteFlags : Flags {
  std::string outputPath;
};

struct Explained {
  /// None if the source is a plan.
  std::optional<LoadedModel> model;
  plan::Plan plan;
  Report report;
};

llvm::Expected<Explained> loadExplained(const Flags &flags) {
  Explained source;
  if (isPlanSource(flags)) {
    ALLOT_ASSIGN(source.plan, loadPlan(flags));
    ALLOT_ASSIGN(source.report, reportOf(source.plan, flags));
  } else {
    ALLOT_ASSIGN(source.model, loadModel(flags));
    ALLOT_ASSIGN(source.plan, compileWithProvenance(source.model->module, source.model->options, flags));
    ALLOT_ASSIGN(source.report, parseReport(source.plan.report, flags.import.models.front()));
  }
  ALLOT_TRY(checkReport(source.report, source.plan, flags.import.models.front()));
  return source;
}

/// This takes more searches, so only the commands that show or save a report do it.
void addBreakEven(Explained &source) {
  if (source.model && !source.model->isBatchFixed)
    source.report.breakEven = findBreakEven(source.model->module, source.model->options, source.report);
}

llvm::Expected<std::string> explainPart(const Explained &source, const ExplainFlags &flags) {
  ALLOT_ASSIGN(Why why, findPart(source.plan, source.report, flags.why));
  if (source.model)
    addAlternatives(why, source.report, source.model->module, source.model->options);
  else
    warn("--why: pricing the other placements needs the model files, in place of the plan");
  return flags.json ? toJson(why, source.report) + "\n" : toText(why, source.report);
}

llvm::Error explain(const ExplainFlags &flags) {
  if (flags.printsPage() && (flags.json || !flags.why.empty()))
    return usageError("--html -", "the page takes all of standard output", "name a file for it");
  if (!flags.printsPage())
    ALLOT_TRY(checkOutput(flags, "--html", flags.htmlPath));
  ALLOT_TRY(checkSuffix(flags.htmlPath, "a web page", {".html"}));
  ALLOT_ASSIGN(Explained source, loadExplained(flags));
  if (flags.why.empty() || !flags.htmlPath.empty())
    addBreakEven(source);

  std::string text;
  if (flags.printsPage())
    text = explainAsHtml(source.plan, source.report);
  else if (flags.why.empty())
    text = flags.json ? toPublicJson(source.report) + "\n" : explainAsText(source.report);
  else {
    ALLOT_ASSIGN(text, explainPart(source, flags));
  }
  if (!flags.htmlPath.empty() && !flags.printsPage() && job::isFirstRank())
    ALLOT_TRY(writeFileAtomically(flags.htmlPath, [&](llvm::raw_ostream &out) {
      out << explainAsHtml(source.plan, source.report);
      return llvm::Error::success();
    }));
  llvm::outs() << text;
  return llvm::Error::success();
}

llvm::Error writePlan(const WriteFlags &flags) {
  ALLOT_TRY(refusePlan(flags, "compile"));
  ALLOT_TRY(checkOutput(flags, "-o", flags.outputPath));
  ALLOT_TRY(checkSuffix(flags.outputPath, "a plan", {".allot"}));
  ALLOT_ASSIGN(Explained source, loadExplained(flags));
  if (!flags.weightsPath.empty())
    ALLOT_TRY(loadWeights(source.plan, flags.weightsPath, {flags.partialWeights, flags.import.warn}));
  addBreakEven(source);
  source.plan.report = toJson(source.report);
  if (job::isFirstRank())
    ALLOT_TRY(plan::writePlan(source.plan, flags.outputPath));
  llvm::errs() << "Wrote " << flags.outputPath << ". " << verdictOf(source.report) << "\n";
  return llvm::Error::success();
}

} // namespace

Action explainCommand(FlagList &list) {
  return makeAction(list, explain, [](FlagList &own, ExplainFlags &flags) {
    // Predictions need only the shapes of weights.
    flags.import.needsWeights = false;
    own.toggle("--json", "Print JSON", flags.json);
    own.value("--why", "NAME", "Show what each other placement of this module or parameter would cost",
              readText(flags.why));
    own.value("--html", "FILE", "Also write a page with the graph, the timeline and the memory; - prints it",
              readText(flags.htmlPath));
    declareSource(own, flags);
  });
}

Action compileCommand(FlagList &list) {
  return makeAction(list, writePlan, [](FlagList &own, WriteFlags &flags) {
    declareModels(own, flags);
    own.value("-o", "PLAN", "Where to write the plan", readText(flags.outputPath)).required();
    own.value("--weights", "FILE", "Give the plan these weights (safetensors)", readWeightsPath(flags));
    declareCompileFlags(own, flags);
  });
}

} // namespace allot
