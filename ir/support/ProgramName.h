#pragma once

#include "ir/support/Roles.h"

#include <optional>

namespace allot {

/// A graph, and the program made from it, is named KIND[:OBJECTIVE][#VARIANT], such as `train:d#1`. Variants
/// are one program at other input sizes.
struct ProgramName {
  enum Kind : uint8_t {
    /// Forward, backward and the update.
    Train,
    /// Forward and backward, adding to the gradients that the next `Train` applies. The compiler makes it.
    Accumulate,
    /// Forward, with the loss as its first output.
    Evaluate,
    Infer,
  };
  Kind kind = Infer;
  std::string objective, variant;

  static std::optional<ProgramName> parse(llvm::StringRef text);
  std::string str() const;
};

/// The kind that a name starts with. It allocates nothing.
std::optional<ProgramName::Kind> programKindOf(llvm::StringRef name);
inline llvm::StringRef withoutVariant(llvm::StringRef name) { return name.split('#').first; }
inline llvm::StringRef objectiveNameOf(llvm::StringRef name) {
  return withoutVariant(name).split(':').second;
}

/// Whether it is `Train` or `Accumulate`.
inline bool hasBackwardPass(llvm::StringRef name) {
  std::optional<ProgramName::Kind> kind = programKindOf(name);
  return kind == ProgramName::Train || kind == ProgramName::Accumulate;
}

} // namespace allot
