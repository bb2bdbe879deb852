#pragma once

#include "runtime/api/CallerGpus.h"
#include "runtime/weights/Preprocessor.h"

#include <llvm/ADT/StringMap.h>

namespace allot::api {

/// What a session's handle shares with its runs, which may outlive it.
struct OpenSession {
  OpenSession(std::shared_ptr<const plan::Plan> plan, std::unique_ptr<Session> session,
              const plan::Plan &placed, double deadlineSeconds, bool ignoresMetadata)
      : plan(std::move(plan)), queue(std::move(session)), gpus(queue, placed, deadlineSeconds),
        preprocessor(ignoresMetadata) {
    for (const plan::Variable &variable : this->plan->variables)
      if (variable.role != VariableRole::Constant)
        variables[variable.signature.name] = &variable.signature;
  }

  /// As it was given, whatever the devices and the weights that it was opened with.
  const std::shared_ptr<const plan::Plan> plan;
  SessionQueue queue;
  CallerGpus gpus;
  Preprocessor preprocessor;
  /// Those that a caller may read and write, by name.
  llvm::StringMap<const plan::Signature *> variables;
};

/// Fails if it is null, or belongs to another process.
llvm::Error requireSession(const AllotSession *session);
llvm::Error requireOwnProcess(const OpenSession &session);

} // namespace allot::api

struct AllotSession {
  std::shared_ptr<allot::api::OpenSession> open;
};
