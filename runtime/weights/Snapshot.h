#pragma once

#include "runtime/executor/Session.h"

// Reads a session's state in order to save it. Each call fails if training has diverged, so that such a state
// never replaces a good file.
namespace allot {

/// Fails if the variable holds NaN or infinity, or a parameter has grown out of all range, unless it began
/// so, as a mask may.
llvm::Expected<HostTensor> readForSaving(Session &session, const plan::Variable &variable);

/// The current parameters, statistics and buffers, under the model's own names.
llvm::Expected<TensorMap> readWeights(Session &session);

// A state may be larger than the host's memory, so these leave it on the devices until a file takes it.

/// A variable whose blob reads the session when it is loaded. Load it inside `onFirstRank`, before the next
/// run.
HostTensor viewVariable(Session &session, const plan::Variable &variable);
/// As `readWeights`, but it gives such views.
llvm::Expected<TensorMap> viewWeights(Session &session);
/// All ranks call this. The first runs `write`, while the others hand over their shares of what it loads.
/// Gives the message of its failure on every rank, or nothing.
llvm::Expected<std::string> onFirstRank(Session &session, llvm::function_ref<llvm::Error()> write);

/// Makes the current variables and controls the initial ones of `plan`, which has the session's variables.
llvm::Error storeState(Session &session, plan::Plan &plan);

} // namespace allot
