add_subdirectory(cluster)
add_subdirectory(plan)

allot_test(ir_tests GLOB graph/*.cpp support/*.cpp LINK allot_selftest)
