allot_library(allot_selftest Bf16Checks.cpp Example.cpp OpTable.cpp RandomGraph.cpp Trial.cpp LINK allot_codegen allot_runtime)
