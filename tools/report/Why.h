#pragma once

#include "codegen/report/Report.h"
#include "ir/graph/Graph.h"
#include "passes/Options.h"

// `allot explain --why NAME`: how a part of the model is placed, and what each other placement would cost.
namespace allot {

struct Why {
  /// Steps of the plan that belong to the part, added up on the device where they take longest.
  struct Work {
    /// "compute", or a collective.
    std::string kind;
    int64_t launches = 0;
    /// For a collective.
    int64_t bytes = 0;
    /// None if the plan does not describe its machine.
    double ms = 0;
  };
  /// The best plan under one more pin.
  struct Forced {
    /// As `--pin` spells it, such as "device:0".
    std::string placement;
    /// None if the pin is refused, and `refusal` says why.
    std::optional<Report> report;
    std::string refusal;
    /// The other modules whose placement changes with it.
    std::vector<std::string> moved;
  };

  std::string name;
  /// `name` as a glob.
  std::string pattern;
  /// The modules that it covers, or for a parameter the one that holds it.
  std::vector<std::string> modules;
  /// Each distinct placement and group, in `Segment`s that list nothing.
  std::vector<Report::Segment> places;
  std::vector<Work> work;
  std::vector<Forced> alternatives;
};

/// All that the plan alone can say, which leaves `alternatives` empty. `name` is a module, a parameter or a
/// glob.
llvm::Expected<Why> findPart(const plan::Plan &plan, const Report &report, llvm::StringRef name);

/// Searches again with the part pinned in each way. `report` is of `module` under `options`.
void addAlternatives(Why &why, const Report &report, const Module &module, const CompileOptions &options);

std::string toText(const Why &why, const Report &report);
std::string toJson(const Why &why, const Report &report);

} // namespace allot
