allot_library(allot_plan_builder PlanBuilder.cpp LINK allot_plan)
allot_test(plan_tests PlanFileTest.cpp TransferTest.cpp VerifierTest.cpp WaitsTest.cpp LoopsTest.cpp LINK allot_plan_builder allot_plan_file allot_runtime)
