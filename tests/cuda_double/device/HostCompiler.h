#pragma once

#include <string>

namespace allot::test {

/// The path of a shared object that holds the C++ `source`, which includes no header. Empty if it does not
/// compile, with the reason in `log`. Threads and processes may share the cache.
std::string compileSharedObject(const std::string &source, std::string &log);

} // namespace allot::test
