allot_library(allot_data Dataset.cpp Safetensors.cpp StoredType.cpp Weights.cpp LINK allot_runtime)
