#pragma once

// The two programs. Each reads its arguments, runs the command, and returns the exit status.
namespace allot {

int allotMain(int argc, char **argv);
int allotOptMain(int argc, char **argv);

} // namespace allot
