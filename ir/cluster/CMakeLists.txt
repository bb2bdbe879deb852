allot_library(allot_cluster
  Calibration.cpp Cluster.cpp Fields.cpp Gpus.cpp GroupLink.cpp Groups.cpp Links.cpp NcclRuns.cpp NcclTests.cpp
  Network.cpp PastedText.cpp ReadClusterFile.cpp Timing.cpp Topology.cpp Work.cpp WriteClusterFile.cpp
  LINK allot_plan LLVMTargetParser)
