add_subdirectory(kernel)
add_subdirectory(cpu)
add_subdirectory(cuda)

allot_library(allot_codegen GLOB driver/*.cpp lower/*.cpp memory/*.cpp simulate/*.cpp report/*.cpp LINK allot_passes)
