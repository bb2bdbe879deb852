add_subdirectory(cluster)

allot_test(ir_tests SupportTest.cpp TextTest.cpp TypeRulesTest.cpp LINK allot_selftest)
