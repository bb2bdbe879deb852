allot_library(allot_graph GLOB *.cpp ops/*.cpp LINK allot_plan)
