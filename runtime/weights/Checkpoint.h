#pragma once

#include "runtime/data/TensorFile.h"
#include "runtime/executor/Session.h"

// All the state of training, as safetensors that name no device. docs/training.md gives the format.
namespace allot {

/// The tensors are views of a session; see Snapshot.h.
struct Checkpoint {
  TensorMap tensors;
  Metadata metadata;
};

/// The variables, controls, step and seed. Call it with no run unfinished, once their losses have been seen
/// to be finite. It fails as `readForSaving` does. `notes` are the caller's own, such as its
/// position in the data; keys that start with "allot." are reserved.
llvm::Expected<Checkpoint> takeCheckpoint(Session &session, const Metadata &notes = {});

/// Takes one on every rank, and writes it on the first. It replaces only a checkpoint. On failure, whatever
/// was at `path` is still there.
llvm::Error saveCheckpoint(Session &session, llvm::StringRef path, const Metadata &notes = {});

/// Restores what was saved, under any placement, and returns the notes. A refused file changes nothing.
llvm::Expected<Metadata> loadCheckpoint(Session &session, llvm::StringRef path);
llvm::Expected<Metadata> loadCheckpoint(Session &session, const TensorFile &file);

/// Forgets the gradients that have accumulated since the last update.
llvm::Error clearGradientSums(Session &session);

bool isCheckpoint(llvm::StringRef path);

/// Whether `name` is optimizer state in a checkpoint, which those who want only the weights pass over.
bool isOptimizerState(const TensorFile &file, llvm::StringRef name);

/// Fails if `file` is a checkpoint that is damaged or too new. Other files pass.
llvm::Error verifyIfCheckpoint(const TensorFile &file);

/// A number as a note, and back: the same bits, in any locale.
std::string formatExactly(double value);
bool parseFinite(llvm::StringRef text, double &value);

} // namespace allot
