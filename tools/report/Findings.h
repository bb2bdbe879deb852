#pragma once

#include "codegen/report/Report.h"

// What a report amounts to, in words that the text and the page share.
namespace allot {

bool isExtrapolated(const Report &report);

/// One sentence: the time of a step, the devices used, and how that compares with the best baseline.
std::string verdictOf(const Report &report);

/// What was compiled, in phrases such as "batch 256".
std::vector<std::string> settingsOf(const Report &report);

/// Such as "1,200 tokens/s" and "41% of peak FLOP/s".
std::vector<std::string> ratesOf(const Report &report);

/// The flags that give these degrees, such as "--strategy data=8 --shard full --micro-batch 1".
std::string flagsOf(const Report::Degrees &degrees);

/// Its placement, with its grid or its sharded parameters, such as "model-parallel, 2x4 grid".
std::string describe(const Report::Segment &segment);

/// A row of the comparison.
struct Alternative : Report::Baseline {
  std::string label;
  /// How to get it, and why its time deserves less trust than the plan's.
  std::string remark, caution;
  bool isVariant = false;
};
/// The plan itself, the baselines, and then the variants.
std::vector<Alternative> alternativesOf(const Report &report);

struct Note {
  std::string heading, text;
};
/// The degrees, and the traffic on each kind of link.
std::vector<Note> factsOf(const Report &report);
/// The reasons for the plan, and what limits trust in it.
std::vector<Note> notesOf(const Report &report);

/// The reasons of `Report::extrapolated`, as a sentence.
std::string whatIsUnmeasured(llvm::ArrayRef<std::string> reasons);

/// Such as "1 all_gather" for each kind that is launched.
std::vector<std::string> listCollectives(const std::map<std::string, int> &counts);

/// A name from a model, with its control characters written as `\x1B`, so that they cannot drive a terminal.
std::string printable(llvm::StringRef name);

} // namespace allot
