allot_library(allot_passes GLOB *.cpp */*.cpp LINK allot_graph allot_cluster)
