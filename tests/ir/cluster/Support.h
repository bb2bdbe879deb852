#pragma once

#include "ir/cluster/Network.h"
#include "ir/cluster/Timing.h"
#include "tests/support/Errors.h"

#include <gmock/gmock.h>

#include <map>

namespace allot::test {

using enum plan::CollectiveKind;
using testing::ElementsAre;
using testing::HasSubstr;

inline constexpr double mebibyte = 1 << 20;

inline GroupLink linkOfAll(const Cluster &cluster) {
  return {cluster, DeviceGroup::firstDevices(cluster.size()).devices};
}

/// Such as {"socket", "01 23"}.
inline std::map<std::string, std::string> partitionsOf(const Cluster &cluster) {
  std::map<std::string, std::string> texts;
  for (const DevicePartition &partition : naturalPartitions(cluster))
    for (const DeviceSet &part : partition.parts) {
      std::string &text = texts[partition.name];
      text += text.empty() ? "" : " ";
      for (int device : part)
        text += std::to_string(device);
    }
  return texts;
}

/// With each `from` replaced. There must be one.
inline std::string replaced(std::string text, const std::string &from, const std::string &to) {
  EXPECT_THAT(text, HasSubstr(from));
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

} // namespace allot::test
