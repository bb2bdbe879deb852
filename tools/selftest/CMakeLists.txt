allot_library(allot_selftest Example.cpp OpTable.cpp RandomGraph.cpp Trial.cpp LINK allot_codegen allot_runtime)
