add_subdirectory(cpu)

allot_test(compile_tests GLOB driver/*.cpp lower/*.cpp memory/*.cpp report/*.cpp simulate/*.cpp
           LINK allot_codegen allot_frontend)
add_subdirectory(cuda)
