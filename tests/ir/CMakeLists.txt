allot_test(ir_tests ClusterTest.cpp SupportTest.cpp TextTest.cpp TypeRulesTest.cpp LINK allot_selftest)
