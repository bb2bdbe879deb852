allot_library(allot_plan
  Printer.cpp Size.cpp Step.cpp Transfer.cpp Verifier.cpp VerifierParts.cpp VerifyCalls.cpp VerifyKernel.cpp Views.cpp
  LINK allot_support)
