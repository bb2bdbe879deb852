allot_library(allot_runtime
  Controls.cpp DeviceRunner.cpp DeviceSet.cpp DeviceThreads.cpp Executor.cpp InputChecks.cpp MicroBatchRows.cpp
  OtherRanks.cpp PreparedProgram.cpp RunCopies.cpp RunRequest.cpp Session.cpp Setup.cpp
  LINK allot_distributed allot_transfer)
