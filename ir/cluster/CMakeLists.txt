allot_library(allot_cluster
  Calibration.cpp Cluster.cpp Gpus.cpp GroupLink.cpp Groups.cpp Links.cpp Network.cpp ReadClusterFile.cpp
  Timing.cpp Work.cpp WriteClusterFile.cpp
  import/NcclRuns.cpp import/NcclTests.cpp import/PastedText.cpp import/Topology.cpp
  LINK allot_plan LLVMTargetParser)
