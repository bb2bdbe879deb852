#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>

namespace allot::cuda_double {

/// The owner of pinned memory.
inline constexpr int pinnedHost = -1;

/// Bytes that queued work uses, and whose they must be.
struct Access {
  const char *role;
  const void *address;
  size_t sizeBytes;
  int owner;
  bool isWrite = false;

  uintptr_t begin() const { return reinterpret_cast<uintptr_t>(address); }
  bool overlaps(const Access &other) const {
    return sizeBytes && other.sizeBytes && begin() < other.begin() + other.sizeBytes &&
           other.begin() < begin() + sizeBytes;
  }
};

/// A block between guard pages. A device's block has an address that the host cannot touch; its bytes lie
/// elsewhere.
class Allocation {
public:
  /// Null if the host has no room.
  static std::shared_ptr<Allocation> create(int owner, size_t sizeBytes);
  Allocation() = default;
  Allocation(const Allocation &) = delete;
  ~Allocation();

  /// Requires that nothing has written to the padding between the block and its guard pages.
  void checkPadding() const;

  int owner = pinnedHost;
  size_t sizeBytes = 0;
  std::byte *address = nullptr, *bytes = nullptr;

  struct Use {
    Access access;
    uint64_t position;
    std::shared_ptr<const std::string> workName;
  };
  /// By stream number, oldest first: the uses that the host has not seen finish.
  std::map<size_t, std::deque<Use>> uses;

private:
  std::byte *pages = nullptr;
  size_t pagesBytes = 0;
};

/// Null if there is no room.
void *allocate(int owner, size_t sizeBytes);
void release(const Allocation &allocation);
/// Null for pageable or freed memory.
std::shared_ptr<Allocation> findAllocation(const void *address);
/// Null if no other device has memory.
void *addressOnAnotherDevice(int device);
size_t liveBytes();

/// Requires that the bytes, of which there are some, lie in one allocation of the right owner.
std::shared_ptr<Allocation> checkAccess(const Access &access);
/// Checks the access, and gives the place where the double can reach it. Null if it is empty.
void *resolve(const Access &access);
void requireAligned(const void *address, size_t alignmentBytes, const char *role);

/// Fills with bytes that are NaN in every floating-point type, and -1 in every signed one.
void poison(void *bytes, size_t sizeBytes);

/// Names the work that this thread runs, or null, for the message of a segmentation fault.
void setRunningWork(const char *name);

} // namespace allot::cuda_double
