#pragma once

#include "passes/Options.h"
#include "runtime/Session.h"
#include "runtime/data/Dataset.h"

namespace allot {

struct Score {
  /// The mean over all of the data.
  double loss = 0;
  /// For cross-entropy: the labels that are not ignored, and those whose class had the highest output.
  int64_t labelCount = 0, correctCount = 0;

  double accuracy() const { return static_cast<double>(correctCount) / static_cast<double>(labelCount); }
};

/// Scores a model on held-out data, from the outputs of its inference program.
class Validator {
public:
  /// Checks the data now, labels included, so that a fault in it costs no training.
  static llvm::Expected<Validator> create(llvm::StringRef path, const plan::Program &train,
                                          const plan::Program &infer, const LossOptions &loss);

  llvm::Expected<Score> evaluate(Session &session, int64_t batch) const;

private:
  LossOptions::Kind kind = LossOptions::Output;
  std::string outputName;
  Dataset inputs, targets;
};

} // namespace allot
