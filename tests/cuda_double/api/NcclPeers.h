#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace allot::cuda_double {

/// How a clique's ranks in one process reach those in others on the same machine: by files in a folder under
/// the temporary one. The first process that joins with another's unique id makes it, and the last to leave
/// removes it, so a clique within one process has none.
class Peers {
public:
  /// What a unique id holds. Each field is 0 in one that was never filled.
  struct Id {
    uint64_t process = 0, nonce = 0, number = 0;

    static Id make(uint64_t number);
    bool isOwn() const;
  };
  struct Member {
    uint64_t process = 0;
    int gpu = 0, rankCount = 0;
  };

  Peers() = default;
  explicit Peers(const Id &id);

  /// Shows this process's members to the others, if there are any, and learns of theirs.
  void meet(const std::map<int, int> &gpusOfOwnRanks, int rankCount);
  /// By rank, those in other processes that have joined.
  const std::map<int, Member> &members() const { return remote; }

  /// Each of `ranks`' processes can `take` it once.
  void post(const std::string &name, const std::string &contents, const std::vector<int> &ranks) const;
  std::optional<std::string> take(const std::string &name) const;

  void leave(int rank, int rankCount) const;

private:
  std::filesystem::path folder;
  std::map<int, Member> remote;
  std::map<int, int> shown;
};

} // namespace allot::cuda_double
