allot_library(allot_data
  Checkpoint.cpp Dataset.cpp MappedFile.cpp Safetensors.cpp StoredType.cpp TensorFile.cpp
  WeightFiles.cpp WeightNames.cpp Weights.cpp
  LINK allot_runtime)

add_subdirectory(formats)
