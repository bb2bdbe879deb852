add_subdirectory(llvm)

allot_test(compile_tests CompileTest.cpp DecisionsTest.cpp LINK allot_codegen allot_frontend)
add_subdirectory(cuda)
