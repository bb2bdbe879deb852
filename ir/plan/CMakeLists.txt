allot_library(allot_plan Size.cpp Step.cpp LINK allot_support)
