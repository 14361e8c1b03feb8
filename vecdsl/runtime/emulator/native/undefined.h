// Reports what g++'s undefined-behaviour sanitizer finds, which needs types and not only addresses.
#pragma once

#include "regions.h"

namespace {

// g++ lays these out.
struct Position {
    const char *file;
    uint32_t line, column;
};

struct Type {
    uint16_t kind, is_signed : 1, log_bits : 15;
    char name[];
};

struct IndexCheck {
    Position position;
    const Type *array, *index;
};

struct AlignmentCheck {
    Position position;
    const Type *type;
    uint8_t log_alignment;
};

}

extern "C" {

void __ubsan_handle_out_of_bounds(const IndexCheck *check, uint64_t index) {
    unsigned spare = 64 - (1u << check->index->log_bits);
    int64_t value = check->index->is_signed ? int64_t(index << spare) >> spare : index;
    accuse("an access out of range");
    say(" uses index %ld in an array of type %s @%u", value, check->array->name, CALLER);
    abandon();
}

void __ubsan_handle_type_mismatch_v1(const AlignmentCheck *check, const char *address) {
    accuse("a misaligned access");
    say(" needs a multiple of %d bytes, but is at ", 1 << check->log_alignment);
    say_place(address);
    say(" @%u", CALLER);
    abandon();
}

// A GPU would go on with an unspecified value, but the CPU would end the process.
void __ubsan_handle_divrem_overflow(const void *, uint64_t, uint64_t divisor) {
    accuse("an undefined integer division");
    say(" divides %s @%u", divisor ? "the least integer by -1" : "by zero", CALLER);
    abandon();
}

}
