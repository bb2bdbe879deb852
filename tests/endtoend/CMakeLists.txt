set(property_sources FindAttentionTest.cpp GraphInterpreter.cpp MeshTest.cpp OpTableTest.cpp PropertyTest.cpp)
allot_test(endtoend_tests ${property_sources} LINK allot_selftest allot_kernel_simplify)

file(GLOB training_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM training_sources ${property_sources})
allot_test(training_tests ${training_sources} LINK allot_selftest allot_weights allot_frontend allot_plan_file)
