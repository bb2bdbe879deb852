# The toolchain and libraries that ./dev installs into .env/.
name: allot
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=14
  - cmake
  - ninja
  - ccache
  - lld=22
  - llvmdev=22
  - clang-tools=22
  - lit
  - libprotobuf=7.35
  - libonnx=1.22
  - flatbuffers
  - onednn=3.13
  - gtest
  - gmock
  - cli11
  - zlib
  - zstd
  - libxml2-devel
  - python=3.12
  - ruff
  - mypy
