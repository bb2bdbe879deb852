#pragma once

#include "tools/commandline/FlagList.h"

// Each function adds one command's flags to a list, and returns what runs once they have been read. Results
// go to standard output; progress and warnings to standard error.
namespace allot {

/// It owns the targets of its flags' readers.
using Action = std::function<llvm::Error()>;

/// `declare(list, flags)` points the readers at a new `CommandFlags`, which `run` then gets.
template <class CommandFlags, class Declare>
Action makeAction(FlagList &list, llvm::Error (*run)(const CommandFlags &), Declare declare) {
  auto flags = std::make_shared<CommandFlags>();
  declare(list, *flags);
  return [flags, run] { return run(*flags); };
}

Action compileCommand(FlagList &list);
Action explainCommand(FlagList &list);
Action trainCommand(FlagList &list);
Action runCommand(FlagList &list);
Action benchCommand(FlagList &list);
Action inspectCommand(FlagList &list);
Action compareCommand(FlagList &list);
Action clusterCommand(FlagList &list);
Action selftestCommand(FlagList &list);
/// All of `allot-opt`.
Action optCommand(FlagList &list);

} // namespace allot
