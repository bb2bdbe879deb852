allot_library(allot_kernel_simplify AccessAnalysis.cpp KernelAnalysis.cpp KernelKey.cpp KernelSimplify.cpp KernelVariants.cpp
              SymbolicKernel.cpp LINK allot_plan)
