allot_library(allot_support
  Blob.cpp DeviceGroup.cpp Error.cpp FileCache.cpp Files.cpp JsonNesting.cpp Names.cpp Routine.cpp ProgramName.cpp
  Scalar.cpp ScalarEvaluation.cpp Units.cpp
  LINK LLVMSupport)
target_include_directories(allot_support SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})
