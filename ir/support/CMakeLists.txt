allot_library(allot_support
  Blob.cpp DeviceGroup.cpp Diagnostics.cpp Error.cpp Fields.cpp FileCache.cpp Files.cpp Glob.cpp HostLimits.cpp
  JsonNesting.cpp Names.cpp ProgramName.cpp Routine.cpp Scalar.cpp ScalarEvaluation.cpp Text.cpp Units.cpp
  LINK LLVMSupport)
target_include_directories(allot_support SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})
