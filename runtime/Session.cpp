#include "runtime/Session.h"

#include "ir/plan/Verifier.h"
#include "runtime/BackendLoader.h"
#include "runtime/Executor.h"

namespace allot {

llvm::Expected<std::unique_ptr<Session>> Session::open(std::shared_ptr<const plan::Plan> plan,
                                                       const SessionOptions &options) {
  if (!(options.deadlineSeconds > 0))
    return userError("deadline", "must be more than 0 seconds", "give a longer deadline");
  if (llvm::Error failure = plan::verify(*plan))
    return internalError("the plan is not valid: " + llvm::toString(std::move(failure)));
  ALLOT_ASSIGN(auto backend, runtime::loadBackend(options.backend.empty() ? plan->backend : options.backend,
                                                  *plan, options.deadlineSeconds));
  return runtime::openSession(std::move(plan), options, std::move(backend));
}

} // namespace allot
