# What the executor and the backends both link.
allot_library(allot_backend CacheFolder.cpp Cores.cpp Ranks.cpp Signal.cpp LINK allot_plan Threads::Threads)

allot_library(allot_runtime
  BackendLoader.cpp Controls.cpp DeviceRunner.cpp DeviceSet.cpp DeviceThreads.cpp Executor.cpp GpuLink.cpp
  HostLink.cpp HostTensor.cpp InputChecks.cpp LocalRows.cpp OtherRanks.cpp ResultShare.cpp Schedule.cpp Session.cpp
  Setup.cpp StridedCopy.cpp Waits.cpp
  LINK allot_backend ${CMAKE_DL_LIBS})
set_source_files_properties(StridedCopy.cpp PROPERTIES COMPILE_OPTIONS -O3)

add_subdirectory(cpu)
if(ALLOT_CUDA)
  add_subdirectory(cuda)
endif()
add_subdirectory(data)
add_subdirectory(mpi)
