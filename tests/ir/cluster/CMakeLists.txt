allot_test(cluster_tests ClusterFileTest.cpp ClusterTest.cpp ImportTest.cpp SimulateTest.cpp LINK allot_codegen)
