allot_test(passes_tests GLOB */*.cpp LINK allot_selftest)
