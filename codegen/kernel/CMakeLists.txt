allot_library(allot_kernel_simplify KernelAnalysis.cpp KernelKey.cpp KernelSimplify.cpp LINK allot_plan)
