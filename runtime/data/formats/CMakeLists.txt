# Apart from allot_data, so that code in other people's processes loads no zip or image library.
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ALLOT_ZIP_LIBRARY zip REQUIRED)

allot_library(allot_data_formats
  Arrays.cpp DataSource.cpp Image.cpp ImageFolder.cpp ImageRows.cpp ImageTransform.cpp Npy.cpp Npz.cpp
  ScratchFile.cpp
  LINK allot_data)
target_link_libraries(allot_data_formats PRIVATE JPEG::JPEG PNG::PNG ZLIB::ZLIB ${ALLOT_ZIP_LIBRARY})
set_source_files_properties(ImageTransform.cpp PROPERTIES COMPILE_OPTIONS -O3)
