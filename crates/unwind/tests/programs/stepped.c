/* Dumped at every instruction: prologues, epilogues, a realigned frame, lazy and bound PLT calls, and the vdso. */
#include <alloca.h>
#include <time.h>

#include "dump.h"

#define OPAQUE __attribute__((noipa))

static volatile int sink = 24;

OPAQUE static int leaf(volatile void *first, volatile void *second) { return sink; }

OPAQUE static int saves_registers(void) {
    int a = sink, b = sink, c = sink, d = sink, e = sink, f = sink;
    return (((((library_leaf(a) * a + b) * c) ^ d) * e) + f) * library_leaf(b);
}

OPAQUE static int realigned(int size) {
    _Alignas(64) volatile char aligned[64];
    int result = leaf(aligned, alloca(size));
    return result + saves_registers();
}

void stepped(void) {
    struct timespec now;
    sink = realigned(sink);
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}
