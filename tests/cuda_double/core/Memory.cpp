#include "tests/cuda_double/core/Memory.h"

#include "tests/cuda_double/core/Machine.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>

namespace allot::cuda_double {
namespace {

constexpr size_t pageBytes = 4096, guardBytes = 1 << 20, allocationAlignment = 256;
/// Addresses come from one reserved range and are never reused, so a stale pointer stays invalid.
#ifdef __SANITIZE_THREAD__
constexpr size_t addressSpaceBytes = size_t{1} << 37;
#else
constexpr size_t addressSpaceBytes = size_t{1} << 42;
#endif
constexpr int reserveFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Allocations : std::map<const void *, std::shared_ptr<Allocation>> {};

std::byte *addressSpace = nullptr;
size_t addressSpaceUsed = 0;
thread_local const char *runningWork = nullptr;
struct sigaction previousHandler;

size_t roundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

void onSegmentationFault(int, siginfo_t *info, void *) {
  bool isOurs = reinterpret_cast<uintptr_t>(info->si_addr) - reinterpret_cast<uintptr_t>(addressSpace) <
                addressSpaceBytes;
  if (!runningWork && !isOurs) {
    // The instruction runs again, and faults into the other handler.
    sigaction(SIGSEGV, &previousHandler, nullptr);
    return;
  }
  for (const char *part : {breachPrefix, runningWork ? runningWork : "the host",
                           runningWork ? " reaches outside its allocations\n"
                                       : " touches device memory, or pinned memory that it does not hold\n"})
    if (write(STDERR_FILENO, part, std::strlen(part)) < 0)
      break;
  _exit(breachExitStatus);
}

/// Gives inaccessible pages, with a guard on each side, or null.
std::byte *takeAddresses(size_t sizeBytes) {
  if (!addressSpace) {
    void *range = mmap(nullptr, addressSpaceBytes, PROT_NONE, reserveFlags, -1, 0);
    require(range != MAP_FAILED, "the double cannot reserve its address space; raise `ulimit -v`");
    addressSpace = static_cast<std::byte *>(range);
    struct sigaction handler = {};
    handler.sa_sigaction = onSegmentationFault;
    handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &handler, &previousHandler);
  }
  if (sizeBytes + 2 * guardBytes > addressSpaceBytes - addressSpaceUsed)
    return nullptr;
  addressSpaceUsed += guardBytes + sizeBytes;
  return addressSpace + addressSpaceUsed - sizeBytes;
}

std::string describeOwner(int owner) {
  return owner == pinnedHost ? "pinned host memory" : text("memory of device ", owner);
}

} // namespace

std::shared_ptr<Allocation> Allocation::create(int owner, size_t sizeBytes) {
  if (sizeBytes > addressSpaceBytes)
    return nullptr;
  size_t pagesBytes = roundUp(sizeBytes, pageBytes);
  std::byte *pages = takeAddresses(pagesBytes);
  std::byte *visible = owner == pinnedHost ? pages : takeAddresses(pagesBytes);
  if (!pages || !visible || mprotect(pages, pagesBytes, PROT_READ | PROT_WRITE) != 0)
    return nullptr;
  poison(pages, pagesBytes);
  auto allocation = std::make_shared<Allocation>();
  // The end lies as near to the guard as the alignment allows.
  size_t offset = pagesBytes - roundUp(sizeBytes, allocationAlignment);
  allocation->owner = owner;
  allocation->sizeBytes = sizeBytes;
  allocation->address = visible + offset;
  allocation->bytes = pages + offset;
  allocation->pages = pages;
  allocation->pagesBytes = pagesBytes;
  return allocation;
}

/// A new mapping frees the pages and merges with the guards, which keeps the process below its limit of
/// mappings.
Allocation::~Allocation() {
  if (mmap(pages, pagesBytes, PROT_NONE, reserveFlags | MAP_FIXED, -1, 0) == MAP_FAILED)
    std::abort();
}

void Allocation::checkPadding() const {
  auto isUntouched = [](const std::byte *begin, const std::byte *end) {
    return begin == end || (*begin == std::byte(0xFF) && std::memcmp(begin, begin + 1, end - begin - 1) == 0);
  };
  require(isUntouched(pages, bytes) && isUntouched(bytes + sizeBytes, pages + pagesBytes),
          "a write lies outside an allocation of ", sizeBytes, " bytes");
}

void *allocate(int owner, size_t sizeBytes) {
  if (owner != pinnedHost && !machine().device(owner).reserve(sizeBytes))
    return nullptr;
  std::shared_ptr<Allocation> allocation = Allocation::create(owner, sizeBytes);
  require(allocation || owner == pinnedHost, "the host has no room for ", sizeBytes, " bytes of the double");
  if (!allocation)
    return nullptr;
  machine().state<Allocations>()[allocation->address] = allocation;
  return allocation->address;
}

void release(const Allocation &allocation) {
  if (allocation.owner != pinnedHost)
    machine().device(allocation.owner).usedBytes -= allocation.sizeBytes;
  machine().state<Allocations>().erase(allocation.address);
}

std::shared_ptr<Allocation> findAllocation(const void *address) {
  Allocations &allocations = machine().state<Allocations>();
  auto next = allocations.upper_bound(address);
  if (next == allocations.begin())
    return nullptr;
  const std::shared_ptr<Allocation> &found = std::prev(next)->second;
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(found->address) <=
                 found->sizeBytes
             ? found
             : nullptr;
}

void *addressOnAnotherDevice(int device) {
  for (const auto &[address, allocation] : machine().state<Allocations>())
    if (allocation->owner != device && allocation->owner != pinnedHost)
      return allocation->address;
  return nullptr;
}

size_t liveBytes() {
  size_t total = 0;
  for (const auto &[address, allocation] : machine().state<Allocations>())
    total += allocation->sizeBytes;
  return total;
}

std::shared_ptr<Allocation> checkAccess(const Access &access) {
  std::shared_ptr<Allocation> allocation = findAllocation(access.address);
  if (!allocation || allocation->owner != access.owner)
    breach(access.role, " at ", access.address, " is ",
           allocation ? describeOwner(allocation->owner) : "pageable, freed or out of bounds", ", not ",
           describeOwner(access.owner));
  size_t offset = access.begin() - reinterpret_cast<uintptr_t>(allocation->address);
  require(access.sizeBytes <= allocation->sizeBytes - offset, access.role,
          " is out of bounds: ", access.sizeBytes, " bytes at offset ", offset, " of an allocation of ",
          allocation->sizeBytes);
  return allocation;
}

void *resolve(const Access &access) {
  if (!access.sizeBytes)
    return nullptr;
  std::shared_ptr<Allocation> allocation = checkAccess(access);
  return allocation->bytes + (access.begin() - reinterpret_cast<uintptr_t>(allocation->address));
}

void requireAligned(const void *address, size_t alignmentBytes, const char *role) {
  require(reinterpret_cast<uintptr_t>(address) % alignmentBytes == 0, role, " at ", address,
          " is not aligned to ", alignmentBytes, " bytes");
}

void poison(void *bytes, size_t sizeBytes) {
  if (sizeBytes)
    std::memset(bytes, 0xFF, sizeBytes);
}

void setRunningWork(const char *name) { runningWork = name; }

} // namespace allot::cuda_double
