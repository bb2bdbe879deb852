allot_library(allot_cluster Cluster.cpp Timing.cpp LINK allot_plan LLVMTargetParser)
