# Finds CUDA 12.9 or 13 with cuDNN 9 and NCCL, in the environment or on the machine. nvcc is not needed.
#
# Sets ALLOT_CUDA. Where it is true, there are also:
#   Cuda::headers                                                    the headers of all five libraries
#   Cuda::cudart Cuda::nvrtc Cuda::cublasLt Cuda::cudnn Cuda::nccl   the shared libraries, with the headers
#   ALLOT_CUDA_VERSION                                               for example 13.0
#   ALLOT_CUDA_SONAME_<library>                                      for example libcudart.so.13
# Not every toolkit has nvml.h, so NVML is loaded at run time and declared by its user.
option(ALLOT_WITH_CUDA "Build the CUDA backend if a toolkit is found" ON)

# Adds the folder of a header to Cuda::headers. The system's folders would shadow the compiler's own C
# library, so from those only the toolkit's files are linked into the build tree.
function(allot_add_cuda_headers folder)
  if(folder MATCHES "^/usr(/local)?/include")
    file(GLOB headers ${folder}/cu* ${folder}/nccl* ${folder}/nvrtc.h ${folder}/crt ${folder}/nv
         ${folder}/*_types.h ${folder}/device_* ${folder}/driver_* ${folder}/vector_* ${folder}/channel_descriptor.h)
    set(folder ${PROJECT_BINARY_DIR}/cuda-include)
    file(MAKE_DIRECTORY ${folder})
    foreach(header IN LISTS headers)
      cmake_path(GET header FILENAME name)
      if(NOT name MATCHES "^(curl|curs|cups)")
        file(CREATE_LINK ${header} ${folder}/${name} SYMBOLIC)
      endif()
    endforeach()
  endif()
  target_include_directories(Cuda::headers INTERFACE ${folder})
endfunction()

# Sets `why` to the reason that there is no usable toolkit, or defines the targets.
function(allot_find_cuda)
  set(roots ${CUDAToolkit_ROOT} $ENV{CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} ${CMAKE_PREFIX_PATH}
            /usr/local/cuda /opt/cuda /usr/local /usr)
  set(libraries cudart nvrtc cublasLt cudnn nccl)
  set(headers cuda_runtime_api.h nvrtc.h cublasLt.h cudnn.h nccl.h crt/host_defines.h)
  foreach(library header IN ZIP_LISTS libraries headers)
    unset(folder)
    find_path(folder ${header} PATHS ${roots} NO_CACHE NO_DEFAULT_PATH
              PATH_SUFFIXES targets/x86_64-linux/include include include/x86_64-linux-gnu)
    if(NOT folder)
      set(why "${header} was not found")
      return(PROPAGATE why)
    endif()
    list(APPEND folders ${folder})
    if(library)
      find_file(${library}_file lib${library}.so PATHS ${roots} NO_CACHE NO_DEFAULT_PATH
                PATH_SUFFIXES targets/x86_64-linux/lib lib64 lib lib/x86_64-linux-gnu)
      if(NOT ${library}_file)
        set(why "lib${library}.so was not found")
        return(PROPAGATE why)
      endif()
    endif()
  endforeach()

  list(GET folders 0 folder)
  file(STRINGS ${folder}/cuda_runtime_api.h line REGEX "^#define CUDART_VERSION +[0-9]+")
  string(REGEX MATCH "[0-9]+" version "${line}")
  math(EXPR major "${version} / 1000")
  math(EXPR minor "${version} % 1000 / 10")
  if(version LESS 12090 OR major GREATER 13)
    set(why "${folder} holds CUDA ${major}.${minor}, not 12.9 or 13")
    return(PROPAGATE why)
  endif()
  list(GET folders 3 folder)
  if(NOT EXISTS ${folder}/cudnn_graph.h AND NOT EXISTS ${folder}/cudnn_graph_v9.h)
    set(why "${folder} holds a cuDNN older than 9")
    return(PROPAGATE why)
  endif()

  add_library(Cuda::headers INTERFACE IMPORTED GLOBAL)
  list(REMOVE_DUPLICATES folders)
  foreach(folder IN LISTS folders)
    allot_add_cuda_headers(${folder})
  endforeach()
  set(majors ${major} ${major} ${major} 9 2)
  foreach(library soversion IN ZIP_LISTS libraries majors)
    add_library(Cuda::${library} SHARED IMPORTED GLOBAL)
    # RUNPATH, unlike RPATH, lets LD_LIBRARY_PATH choose another copy of the libraries.
    set_target_properties(Cuda::${library} PROPERTIES
      IMPORTED_LOCATION ${${library}_file} IMPORTED_SONAME lib${library}.so.${soversion}
      INTERFACE_LINK_LIBRARIES Cuda::headers INTERFACE_LINK_OPTIONS LINKER:--enable-new-dtags)
    set(ALLOT_CUDA_SONAME_${library} lib${library}.so.${soversion} PARENT_SCOPE)
  endforeach()
  set(ALLOT_CUDA_VERSION ${major}.${minor} PARENT_SCOPE)
endfunction()

block(PROPAGATE ALLOT_CUDA ALLOT_CUDA_VERSION ALLOT_CUDA_SONAME_cudart ALLOT_CUDA_SONAME_nvrtc
      ALLOT_CUDA_SONAME_cublasLt ALLOT_CUDA_SONAME_cudnn ALLOT_CUDA_SONAME_nccl)
  if(ALLOT_WITH_CUDA)
    allot_find_cuda()
  else()
    set(why "ALLOT_WITH_CUDA is off")
  endif()
  if(why)
    set(ALLOT_CUDA OFF)
    # Printed whatever the log level.
    execute_process(COMMAND ${CMAKE_COMMAND} -E echo "Allot is built without CUDA: ${why}")
  else()
    set(ALLOT_CUDA ON)
  endif()
endblock()
# ./dev reads this, to learn whether it has to install a toolkit.
file(WRITE ${PROJECT_BINARY_DIR}/cuda-version "${ALLOT_CUDA_VERSION}")
