set(support_sources KernelBuilder.cpp KernelCases.cpp KernelInterpreter.cpp KernelOperands.cpp KernelPatterns.cpp RandomKernel.cpp)
list(TRANSFORM support_sources PREPEND ${PROJECT_SOURCE_DIR}/tests/support/)
allot_library(allot_kernel_cases ${support_sources} LINK allot_kernel_simplify GTest::gtest)

allot_test(emitter_test EmitterTest.cpp KernelCompilerTest.cpp ../kernel/KernelSimplifyTest.cpp
           ../kernel/KernelVariantsTest.cpp LINK allot_llvm_emitter allot_kernel_cases Threads::Threads)
