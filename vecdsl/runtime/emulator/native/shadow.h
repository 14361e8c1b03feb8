// What has happened to each byte of memory during this launch.
#pragma once

#include <stdlib.h>

#include "ordering.h"

namespace {

constexpr size_t PAGE = 1024;

template <class T>
T *zeroed(size_t count) {
    T *made = static_cast<T *>(calloc(count, sizeof(T)));
    if (!made) abandon(NO_MEMORY);
    return made;
}

// The record of `PAGE` bytes, in cells as large as the smallest access so far. Each of its arrays
// exists only once there has been such an access.
struct Page {
    Access *writes;
    History *reads, *atomics;
    unsigned cell_bits;
    bool used;

    size_t cells() const { return PAGE >> cell_bits; }

    template <class T>
    T &entry(T *&array, size_t cell) {
        if (!array) array = zeroed<T>(cells());
        return array[cell];
    }

    bool is_set(size_t cell) const {
        return (writes && writes[cell].time) || (atomics && atomics[cell].latest.time);
    }

    void divide(unsigned bits) {
        divide(writes, bits), divide(reads, bits), divide(atomics, bits);
        cell_bits = bits;
    }

private:
    template <class T>
    void divide(T *&array, unsigned bits) {
        if (!array) return;
        T *finer = zeroed<T>(PAGE >> bits);
        for (size_t cell = 0; cell < PAGE >> bits; cell++)
            finer[cell] = array[cell >> (cell_bits - bits)];
        free(array);
        array = finer;
    }
};

// The pages in use in one kind of memory, so that forgetting costs no more than recording did.
struct Shadow {
    std::vector<Page *> used;

    void prepare(Page &page, unsigned cell_bits) {
        if (!page.used) {
            used.push_back(&page);
            page = {nullptr, nullptr, nullptr, cell_bits, true};
        } else if (cell_bits < page.cell_bits) {
            page.divide(cell_bits);
        }
    }

    void forget() {
        for (Page *page : used) {
            free(page->writes), free(page->reads), free(page->atomics);
            *page = {};
        }
        used.clear();
    }
};

Shadow global_shadow, shared_shadow;

}
