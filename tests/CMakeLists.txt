find_package(GTest REQUIRED CONFIG)

add_subdirectory(ir)
add_subdirectory(plan)
add_subdirectory(frontend)
add_subdirectory(passes)
add_subdirectory(codegen)
add_subdirectory(runtime)
add_subdirectory(tools)
