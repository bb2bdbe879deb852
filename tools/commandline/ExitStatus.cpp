#include "tools/commandline/ExitStatus.h"

#include "ir/support/Diagnostics.h"
#include "runtime/distributed/Launcher.h"

#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/raw_ostream.h>
#include <unistd.h>

#include <csignal>

namespace allot {
namespace {

constexpr llvm::StringLiteral outOfMemory = "this machine is out of memory";
constexpr llvm::StringLiteral needLess = "use a smaller --batch, or a smaller model";

/// Safe on any thread and in a signal handler, and allocates nothing.
[[noreturn]] void exitWith(llvm::StringRef problem, llvm::StringRef remedy) {
  for (llvm::StringRef part :
       std::initializer_list<llvm::StringRef>{"error: ", problem, "\n  fix: ", remedy, "\n"})
    std::ignore = write(STDERR_FILENO, part.data(), part.size());
  _exit(1);
}

[[noreturn]] void exitForException() {
  constexpr llvm::StringLiteral reportIt = "this is a fault in Allot; please report it";
  try {
    if (std::current_exception())
      throw;
    exitWith("the program was terminated", reportIt);
  } catch (const std::bad_alloc &) {
    exitWith(outOfMemory, needLess);
  } catch (const std::system_error &fault) {
    exitWith(fault.what(), "raise the limits on processes, memory and open files that `ulimit -a` shows");
  } catch (const std::exception &fault) {
    exitWith(fault.what(), reportIt);
  }
}

/// Gives a message to each way in which the machine, and not a fault in Allot, can end the process.
void replaceAborts() {
  // With a standard stream closed, the next file opened would get its descriptor, and the messages.
  std::ignore = llvm::sys::Process::FixupStandardFileDescriptors();
  // A closed pipe and a limit on file sizes then fail the write, as a full disk does.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGBUS, [](int) {
    exitWith("a file was cut short or became unreadable while it was in use",
             "leave the model, the plan and the weights as they are until the command ends");
  });
  std::set_terminate(exitForException);
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) { exitWith(outOfMemory, needLess); });
  llvm::install_fatal_error_handler([](void *, const char *reason, bool) {
    exitWith(reason, "check that memory, threads and disk space are left");
  });
}

llvm::Error runAndFlush(llvm::function_ref<llvm::Error()> work) {
  llvm::Error failure = work();
  llvm::outs().flush();
  std::error_code code = llvm::outs().error();
  // A reader that has left, as `head` does, has all that it wanted.
  if (failure || !code || code == std::errc::broken_pipe)
    return failure;
  return userError("standard output", "cannot write: " + code.message(), "send it somewhere that has room");
}

int report(llvm::Error failure) {
  int status = !failure ? 0 : isUsageError(failure) ? 2 : 1;
  std::string message = llvm::toString(std::move(failure));
  if (status != 0)
    recordDiagnostic("error", message);
  status = job::leave(status, message);
  // LLVM aborts at exit if a stream has failed.
  llvm::outs().clear_error();
  llvm::errs().clear_error();
  return status;
}

} // namespace

int exitStatusOf(llvm::function_ref<llvm::Error()> work) {
  replaceAborts();
  try {
    return report(runAndFlush(work));
  } catch (const std::bad_alloc &) {
    return report(userError("", outOfMemory, needLess));
  }
}

} // namespace allot
