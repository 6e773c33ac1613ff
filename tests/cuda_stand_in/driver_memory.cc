// The driver's calls that allocate, copy and fill memory.

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/cuda_stand_in/machine.h"

namespace chorus::stand_in {
namespace {

struct Pool : Resource {
  static constexpr const char* kKind = "memory pool";
  /// Freed, but still taken from the device.
  int64_t spare_bytes = 0;
  uint64_t release_threshold = 0;
};

AddressSpace& Memory() { return TheMachine().memory; }

/// What a block takes from its device.
int64_t Footprint(size_t size) {
  constexpr size_t kGranule = 512;
  return static_cast<int64_t>((size + kGranule - 1) / kGranule * kGranule);
}

int64_t FreeBytes(const Device& device) {
  const Options& options = TheMachine().options;
  return options.device_bytes - options.foreign_bytes - device.bytes_in_use;
}

Allocation& AllocateManaged(Device& device, size_t size) {
  Require(TheMachine().options.oversubscription ||
              std::cmp_less_equal(size, FreeBytes(device) - device.managed_bytes),
          "managed memory exceeds what the device has free, which can hang it");
  Allocation& allocation = Memory().Allocate(Kind::kManaged, device.ordinal, size);
  device.managed_bytes += static_cast<int64_t>(size);
  return allocation;
}

Allocation& Allocate(Kind kind, size_t size, Pool* pool = nullptr) {
  Require(size > 0, "an allocation of zero bytes");
  Device& device = CurrentDevice();
  if (kind == Kind::kManaged) return AllocateManaged(device, size);
  if (kind == Kind::kPinned) return Memory().Allocate(kind, device.ordinal, size);
  const int64_t spare = pool == nullptr ? 0 : pool->spare_bytes;
  const int64_t room = FreeBytes(device) + spare;
  if (std::cmp_greater(size, room) || Footprint(size) > room)
    throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
  Allocation& allocation = Memory().Allocate(kind, device.ordinal, size);
  const int64_t reused = std::min(spare, Footprint(size));
  if (pool != nullptr) pool->spare_bytes -= reused;
  device.bytes_in_use += Footprint(size) - reused;
  return allocation;
}

Allocation& AllocationToFree(uint64_t address) {
  Allocation* allocation = Memory().Find(address);
  Require(allocation != nullptr && allocation->address == address && !allocation->doomed,
          "the address is not that of a live allocation");
  Require(allocation->device == CurrentDevice().ordinal,
          "wrong context: the memory was allocated in another");
  return *allocation;
}

void Free(uint64_t address, bool pinned) {
  Allocation& allocation = AllocationToFree(address);
  Require((allocation.kind == Kind::kPinned) == pinned && allocation.owner == nullptr,
          "this kind of memory is freed by another call");
  allocation.doomed = true;
  Drain(CurrentDevice());
  if (allocation.kind == Kind::kDevice) CurrentDevice().bytes_in_use -= Footprint(allocation.size);
  if (allocation.kind == Kind::kManaged) CurrentDevice().managed_bytes -= allocation.size;
  Memory().Free(address);
}

void CheckRange(int device, uint64_t address, size_t size) {
  const Allocation& allocation = Memory().Holding(address, size);
  Require(!allocation.doomed, "the memory has been freed");
  Require(allocation.device == device || (allocation.kind != Kind::kDevice && allocation.portable),
          "the memory belongs to another device");
}

bool IsPageable(uint64_t address) {
  return address != 0 && !AddressSpace::IsDeviceAddress(address) && !Memory().Find(address);
}

void Copy(const char* name, Stream& stream, int to_device, uint64_t to, int from_device,
          uint64_t from, size_t size) {
  Require(size > 0, "an empty copy");
  Require(to + size <= from || from + size <= to, "the ranges overlap");
  if (TheMachine().options.pageable_copies && (IsPageable(to) || IsPageable(from))) {
    Await(stream.end());
    const auto bytes = [&](uint64_t address) {
      return IsPageable(address) ? reinterpret_cast<std::byte*>(address)
                                 : Memory().Bytes(to_device, address, size);
    };
    std::memcpy(bytes(to), bytes(from), size);
    return;
  }
  CheckRange(to_device, to, size);
  CheckRange(from_device, from, size);
  Enqueue(stream, {name, [=] {
                     std::memcpy(Memory().Bytes(to_device, to, size),
                                 Memory().Bytes(from_device, from, size), size);
                   }});
}

void CheckManaged(uint64_t address, size_t size, CUmemLocation location) {
  Require(size > 0 && Memory().Holding(address, size).kind == Kind::kManaged,
          "the range is not managed memory");
  if (location.type == CU_MEM_LOCATION_TYPE_HOST) return;
  Require(location.type == CU_MEM_LOCATION_TYPE_DEVICE, "unexpected kind of location");
  DeviceAt(location.id);
}

}  // namespace

extern "C" {

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return Call("cuMemGetInfo", kContext, [&] {
    *free = FreeBytes(CurrentDevice());
    *total = TheMachine().options.device_bytes;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return Call("cuMemAlloc", kContext | kBlocks, [&] {
    Drain(CurrentDevice());
    *address = Allocate(Kind::kDevice, size).address;
  });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned flags) {
  return Call("cuMemAllocManaged", kContext | kBlocks, [&] {
    if (!TheMachine().options.managed_memory) throw Failure{CUDA_ERROR_NOT_SUPPORTED};
    Require(flags == CU_MEM_ATTACH_GLOBAL, "managed memory must be attached globally");
    *address = Allocate(Kind::kManaged, size).address;
  });
}

CUresult cuMemHostAlloc(void** address, size_t size, unsigned flags) {
  return Call("cuMemHostAlloc", kContext | kBlocks, [&] {
    Drain(CurrentDevice());
    Allocation& allocation = Allocate(Kind::kPinned, size);
    allocation.portable = (flags & CU_MEMHOSTALLOC_PORTABLE) != 0;
    *address = allocation.bytes;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return Call("cuMemFree", kContext | kReleases | kBlocks, [&] { Free(address, false); });
}

CUresult cuMemFreeHost(void* address) {
  return Call("cuMemFreeHost", kContext | kReleases | kBlocks,
              [&] { Free(reinterpret_cast<uint64_t>(address), true); });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return Call("cuMemPoolCreate", kContext | kBlocks, [&] {
    if (!TheMachine().options.memory_pools) throw Failure{CUDA_ERROR_NOT_SUPPORTED};
    Require(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
                properties->location.id == CurrentDevice().ordinal,
            "a pool must be of the current device's memory");
    Create<Pool>(pool);
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  return Call("cuMemPoolDestroy", kContext | kReleases, [&] {
    CurrentDevice().bytes_in_use -= Get<Pool>(pool).spare_bytes;
    Destroy<Pool>(pool);
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return Call("cuMemPoolSetAttribute", kContext, [&] {
    Require(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, "unexpected attribute");
    Get<Pool>(pool).release_threshold = *static_cast<cuuint64_t*>(value);
  });
}

// Grants nothing to kernels, since a correct program must also work between unlinked devices.
CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc* access, size_t count) {
  return Call("cuMemPoolSetAccess", kContext, [&] {
    for (size_t i = 0; i < count; ++i) {
      Require((Get<Pool>(pool).device->ordinal ^ DeviceAt(access[i].location.id).ordinal) <= 1,
              "the devices cannot reach each other");
    }
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
  return Call("cuMemPoolTrimTo", kContext | kBlocks, [&] {
    Pool& pool = Get<Pool>(handle);
    const int64_t kept = std::min<size_t>(keep, pool.spare_bytes);
    pool.device->bytes_in_use -= std::exchange(pool.spare_bytes, kept) - kept;
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool pool,
                                 CUstream handle) {
  return Call("cuMemAllocFromPoolAsync", kContext | kBlocks, [&] {
    Stream& stream = Get<Stream>(handle);
    Allocation& allocation = Allocate(Kind::kDevice, size, &Get<Pool>(pool));
    allocation.owner = pool;
    allocation.usable = false;
    *address = allocation.address;
    Enqueue(stream, {.name = "cuMemAllocFromPoolAsync",
                     .run = [&allocation] { allocation.usable = true; },
                     .instant = true});
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return Call("cuMemFreeAsync", kContext | kReleases | kBlocks, [&] {
    Stream& stream = Get<Stream>(handle);
    Allocation& allocation = AllocationToFree(address);
    Require(allocation.owner != nullptr, "the memory is not from a pool");
    allocation.doomed = true;
    const auto free = [&allocation, device = stream.device] {
      const int64_t size = Footprint(allocation.size);
      const auto owner = TheMachine().resources.find(reinterpret_cast<uintptr_t>(allocation.owner));
      auto* pool =
          owner == TheMachine().resources.end() ? nullptr : static_cast<Pool*>(owner->second.get());
      if (pool != nullptr && pool->release_threshold > 0) {
        pool->spare_bytes += size;
      } else {
        device->bytes_in_use -= size;
      }
      Memory().Free(allocation.address);
    };
    // Unlike other work a free comes as early as it may, which exposes uses that it overtakes.
    if (stream.pending.empty()) return free();
    Enqueue(stream, {.name = "cuMemFreeAsync", .run = free, .instant = true});
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return Call("cuPointerGetAttribute", kContext, [&] {
    Require(attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE, "unexpected attribute");
    *static_cast<unsigned*>(value) = Memory().Holding(address, 1).kind == Kind::kPinned
                                         ? CU_MEMORYTYPE_HOST
                                         : CU_MEMORYTYPE_DEVICE;
  });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return Call("cuMemcpyAsync", kContext, [&] {
    const int device = CurrentDevice().ordinal;
    Copy("cuMemcpyAsync", Get<Stream>(stream), device, to, device, from, size);
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size, CUstream stream) {
  return Call("cuMemcpyPeerAsync", kContext, [&] {
    Require(Memory().Holding(to, size).kind != Kind::kPinned &&
                Memory().Holding(from, size).kind != Kind::kPinned,
            "a peer copy takes no host memory");
    Copy("cuMemcpyPeerAsync", Get<Stream>(stream), DeviceOf(to_context).ordinal, to,
         DeviceOf(from_context).ordinal, from, size);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream stream) {
  return Call("cuMemsetD8Async", kContext, [&] {
    Require(size > 0, "an empty fill");
    const int device = CurrentDevice().ordinal;
    CheckRange(device, address, size);
    Enqueue(Get<Stream>(stream), {"cuMemsetD8Async", [=] {
                                    std::memset(Memory().Bytes(device, address, size), value, size);
                                  }});
  });
}

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t size, CUmemLocation location,
                            unsigned flags, CUstream stream) {
  return Call("cuMemPrefetchAsync", kContext | kBlocks, [&] {
    Require(flags == 0, "the flags must be 0");
    CheckManaged(address, size, location);
    Enqueue(Get<Stream>(stream), {"cuMemPrefetchAsync", [=] { Memory().Holding(address, size); }});
  });
}

CUresult cuMemAdvise(CUdeviceptr address, size_t size, CUmem_advise, CUmemLocation location) {
  return Call("cuMemAdvise", kContext, [&] { CheckManaged(address, size, location); });
}

}  // extern "C"
}  // namespace chorus::stand_in
