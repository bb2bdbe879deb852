allot_test(passes_tests EliminateTest.cpp RegionsTest.cpp LINK allot_selftest)
