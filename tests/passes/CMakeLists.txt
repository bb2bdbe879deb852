allot_test(passes_tests EliminateTest.cpp RegionsTest.cpp SearchTest.cpp LINK allot_selftest)
