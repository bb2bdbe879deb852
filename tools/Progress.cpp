#include "tools/Progress.h"

#include <llvm/Support/raw_ostream.h>
#include <sys/ioctl.h>
#include <unistd.h>

namespace allot {

Progress::Progress() : isTerminal(llvm::errs().is_displayed() && llvm::StringRef(getenv("TERM")) != "dumb") {}

Progress::~Progress() { erase(); }

void Progress::update(llvm::function_ref<std::string()> describe) {
  if (sinceShown.milliseconds() < (isTerminal ? 100 : 5000))
    return;
  if (!isTerminal) {
    note(describe());
    return;
  }
  // A line that wrapped could not be erased.
  winsize window{};
  size_t width = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
  llvm::errs() << "\r" + describe().substr(0, width - 1) + "\x1b[K";
  isShowing = true;
  sinceShown = {};
}

void Progress::note(llvm::StringRef line) {
  erase();
  llvm::errs() << line.str() + "\n";
  sinceShown = {};
}

void Progress::erase() {
  if (std::exchange(isShowing, false))
    llvm::errs() << "\r\x1b[K";
}

} // namespace allot
