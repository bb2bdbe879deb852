allot_library(allot_runtime HostTensor.cpp LINK allot_plan Threads::Threads)

add_subdirectory(data)
