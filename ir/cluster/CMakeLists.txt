allot_library(allot_cluster Cluster.cpp Gpus.cpp Timing.cpp LINK allot_plan LLVMTargetParser)
