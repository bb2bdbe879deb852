#pragma once

#include "ir/cluster/Network.h"

// A cluster as JSON that people can edit. docs/machines.md describes the format.
namespace allot {

inline constexpr int clusterFileVersion = 1;

/// By `LinkPath`, but for the one between hosts.
inline constexpr std::array<llvm::StringLiteral, 6> linkPathNames = {
    "nvswitch", "nvlink", "pcie-switch", "within-socket", "across-sockets", "memory"};

/// Errors start with `name`, which is also the cluster's spec.
llvm::Expected<Cluster> parseClusterFile(llvm::StringRef text, llvm::StringRef name);

/// All but the spec, with a line for each device and link. It leaves out what the presets imply. `derived`,
/// if given, is JSON to put under the key of that name, which the reader skips.
std::string toJson(const Cluster &cluster, llvm::StringRef derived = "");

} // namespace allot
