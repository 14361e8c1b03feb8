// The memory that a kernel may touch: live allocations, and the block's shared arrays.
#pragma once

#include <sys/mman.h>

#include "fibers.h"
#include "shadow.h"

// The kernel's dynamic shared memory, which is larger than any GPU's.
alignas(65536) thread_local unsigned char vd_shared[256 << 10];

namespace {

// Nothing lies this near to an allocation, so an access just outside one does not hit another.
constexpr size_t GAP = 1 << 20;

// As a float or an integer of any size this is large, and unlike a NaN it can win a comparison.
constexpr int GARBAGE = 0x7a;

struct Region {
    char *begin;
    size_t size;
    Page *pages;
    const char *shared_name;  // Null for global memory.

    bool holds(const char *address, size_t bytes) const {
        return size_t(address - begin) <= size && bytes <= size - (address - begin);
    }

    size_t distance(const char *address) const {
        return address < begin ? begin - address : std::max<ptrdiff_t>(address - begin - size, 0);
    }
};

std::vector<Region> allocations;  // In order of address.
std::vector<Region> shared_arrays;

// The region that each site last touched, which it will very likely touch again.
const Region *hints[256];

std::vector<Region>::iterator allocation_after(const char *address) {
    auto before = [](const char *address, const Region &region) { return address < region.begin; };
    return std::upper_bound(allocations.begin(), allocations.end(), address, before);
}

const Region *allocation_holding(const char *address, size_t bytes) {
    auto after = allocation_after(address);
    return after != allocations.begin() && after[-1].holds(address, bytes) ? &after[-1] : nullptr;
}

inline const Region *region_holding(const char *address, size_t bytes, Site site) {
    const Region *&hint = hints[site / 8 % 256];
    if (hint && hint->holds(address, bytes)) return hint;
    for (const Region &array : shared_arrays)
        if (array.holds(address, bytes)) return hint = &array;
    return hint = allocation_holding(address, bytes);
}

char *allocate(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    void *mapped = mmap(nullptr, size + 2 * GAP, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (mapped == MAP_FAILED) return nullptr;
    Page *pages = static_cast<Page *>(calloc(size / PAGE + 1, sizeof(Page)));
    if (!pages) return munmap(mapped, size + 2 * GAP), nullptr;
    // A huge page would make the gaps take up real memory.
    madvise(mapped, size + 2 * GAP, MADV_NOHUGEPAGE);
    char *begin = static_cast<char *>(mapped) + GAP;
    memset(begin, GARBAGE, size);
    allocations.insert(allocation_after(begin), {begin, size, pages, nullptr});
    return begin;
}

void release(char *begin) {
    auto region = allocation_after(begin) - 1;
    munmap(begin - GAP, region->size + 2 * GAP);
    free(region->pages);
    allocations.erase(region);
}

void add_shared_array(const char *name, char *begin, size_t size) {
    shared_arrays.push_back({begin, size, zeroed<Page>(size / PAGE + 1), name});
}

void open_regions() {
    memset(hints, 0, sizeof hints);
    for (int64_t i = 0; i < launch.array_count; i++) {
        const SharedArray &array = launch.arrays[i];
        add_shared_array(array.name, launch.module->anchor() + array.from_anchor, array.size);
    }
    add_shared_array("vd_shared", reinterpret_cast<char *>(vd_shared), launch.dynamic_bytes);
}

void close_regions() {
    global_shadow.forget();
    shared_shadow.forget();
    for (const Region &array : shared_arrays) free(array.pages);
    shared_arrays.clear();
}

const Region *region_near(const char *address) {
    const Region *nearest = nullptr;
    for (const auto *regions : {&allocations, &shared_arrays})
        for (const Region &region : *regions)
            if (region.distance(address) < (nearest ? nearest->distance(address) : GAP))
                nearest = &region;
    return nearest;
}

void say_place(const char *address) {
    if (is_local(address)) return say("an address in local memory");
    const Region *region = region_near(address);
    if (!region) return say("address %p, which is in no live allocation", address);
    say("byte %td of ", address - region->begin);
    if (region->shared_name)
        return say("shared array '%s' (%zu bytes)", region->shared_name, region->size);
    for (int64_t i = 0; i < launch.parameter_count; i++)
        if (region->holds(reinterpret_cast<char *>(launch.parameters[i]), 0))
            return say("the buffer of parameter #%ld (%zu bytes)", i, region->size);
    say("a global buffer (%zu bytes)", region->size);
}

}
