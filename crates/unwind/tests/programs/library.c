/* The shared library that does the dumping. Its output is a run of blocks, each a 64-bit length and bytes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "dump.h"

enum { MAX_FRAMES = 64 };

static void block(const void *bytes, uint64_t size) {
    if (write(1, &size, 8) != 8 || write(1, bytes, size) != (ssize_t)size)
        abort();
}

static uintptr_t stack_end(void) {
    pthread_attr_t attributes;
    void *start;
    size_t size;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &start, &size);
    pthread_attr_destroy(&attributes);
    return (uintptr_t)start + size;
}

#if defined(__aarch64__)
#define PC(context) (context)->pc
#define SP(context) (context)->sp
#elif defined(__x86_64__)
#define PC(context) (uintptr_t)(context)->gregs[REG_RIP]
#define SP(context) (uintptr_t)(context)->gregs[REG_RSP]
#else
#define PC(context) (uintptr_t)(context)->gregs[REG_EIP]
#define SP(context) (uintptr_t)(context)->gregs[REG_ESP]
#endif

static void write_dump(const char *place, mcontext_t *context, uintptr_t end, void **callers, int count) {
    /* The registers go in perf's order. */
#if defined(__aarch64__)
    uint64_t registers[33];
    memcpy(registers, context->regs, sizeof context->regs);
    registers[31] = context->sp;
    registers[32] = context->pc;
#elif defined(__x86_64__)
    greg_t *r = context->gregs;
    uint64_t registers[] = {r[REG_RAX], r[REG_RBX], r[REG_RCX], r[REG_RDX], r[REG_RSI], r[REG_RDI], r[REG_RBP],
                            r[REG_RSP], r[REG_RIP], 0,          0,          0,          r[REG_R8],  r[REG_R9],
                            r[REG_R10], r[REG_R11], r[REG_R12], r[REG_R13], r[REG_R14], r[REG_R15]};
#else
    uint32_t *r = (uint32_t *)context->gregs;
    uint64_t registers[] = {r[REG_EAX], r[REG_EBX], r[REG_ECX], r[REG_EDX], r[REG_ESI],
                            r[REG_EDI], r[REG_EBP], r[REG_ESP], r[REG_EIP]};
#endif
    uint64_t frames[2 * MAX_FRAMES + 1] = {PC(context)};
    for (int i = 0; i < count; i++)
        frames[i + 1] = (uintptr_t)callers[i];
    block(place, strlen(place));
    block(registers, sizeof registers);
    block((void *)SP(context), end - SP(context));
    block(frames, 8 * (count + 1));
}

void dump(const char *place) {
    void *frames[MAX_FRAMES];
    int count = backtrace(frames, MAX_FRAMES);
    ucontext_t context = {0};
    getcontext(&context);
    write_dump(place, &context.uc_mcontext, stack_end(), frames + 1, count - 1);
}

/* backtrace() cannot leave code without .eh_frame, so while stepping the calls are watched and pushed onto the
   backtrace of dump_each_step, which starts in the middle of this array. */
static void *callers[2 * MAX_FRAMES];
static int top = MAX_FRAMES, bottom;
static uintptr_t first_step, end_of_stack;

static void write_step(mcontext_t *context) {
    write_dump("step", context, end_of_stack, callers + top, bottom - top);
}

#if defined(__aarch64__)
static uint32_t replaced;
static uintptr_t executable_start, executable_end;

static void patch(uintptr_t address, uint32_t instruction) {
    uintptr_t page = getpagesize();
    if (mprotect((void *)(address & -page), page, PROT_READ | PROT_WRITE | PROT_EXEC))
        abort();
    replaced = *(uint32_t *)address;
    *(uint32_t *)address = instruction;
    __builtin___clear_cache((char *)address, (char *)address + 4);
}

static void break_at(uintptr_t address) { patch(address, 0xd4200000); }

/* Moves a breakpoint along. The stepped code has no conditional branch. */
static void on_trap(int signal, siginfo_t *info, void *user_context) {
    mcontext_t *context = &((ucontext_t *)user_context)->uc_mcontext;
    uint32_t instruction = replaced;
    uintptr_t pc = context->pc, next = pc + 4;
    patch(pc, instruction);
    if (pc == first_step)
        callers[--top] = (void *)context->regs[30];
    if (pc == (uintptr_t)callers[top])
        top++;
    write_step(context);
    if ((instruction & 0xfc000000) == 0x94000000) /* bl */
        callers[--top] = (void *)next;
    if ((instruction & 0x7c000000) == 0x14000000) /* b, bl */
        next = pc + ((int32_t)(instruction << 6) >> 4);
    else if ((instruction & 0xfffffc1f) == 0xd61f0000) /* br */
        next = context->regs[instruction >> 5 & 31];
    else if ((instruction & 0xffff0000) == 0xd65f0000) /* ret */
        next = (uintptr_t)callers[top];
    if (next < executable_start || next >= executable_end)
        next = (uintptr_t)callers[top];
    if (top < MAX_FRAMES - 1 || next != (uintptr_t)callers[top])
        break_at(next);
}

static void start_stepping(void) {
    struct dl_find_object object;
    _dl_find_object((void *)first_step, &object);
    executable_start = (uintptr_t)object.dlfo_map_start;
    executable_end = (uintptr_t)object.dlfo_map_end;
    break_at(first_step);
}
#else
enum { TRAP_FLAG = 0x100, LONGEST_CALL = 8 };

static void on_trap(int signal, siginfo_t *info, void *user_context) {
    static uintptr_t last_pc, last_sp, slots[MAX_FRAMES];
    mcontext_t *context = &((ucontext_t *)user_context)->uc_mcontext;
    uintptr_t pc = PC(context), sp = SP(context), pushed = *(uintptr_t *)sp;
    int called = sp == last_sp - sizeof sp && pushed - last_pc - 1 < LONGEST_CALL && pushed != pc;
    context->gregs[REG_EFL] |= TRAP_FLAG;
    last_pc = pc;
    last_sp = sp;
    if (top == MAX_FRAMES && pc != first_step)
        return;
    if (called) {
        callers[--top] = (void *)pushed;
        slots[top] = sp;
    } else if (sp > slots[top] && ++top == MAX_FRAMES) {
        context->gregs[REG_EFL] &= ~TRAP_FLAG;
        return;
    }
    write_step(context);
}

static void start_stepping(void) { __asm__ volatile("int3" ::: "memory"); }
#endif

void dump_each_step(void (*function)(void)) {
    void *frames[MAX_FRAMES];
    int count = backtrace(frames, MAX_FRAMES) - 1;
    memcpy(callers + top, frames + 1, count * sizeof *frames);
    bottom = top + count;
    end_of_stack = stack_end();
    first_step = (uintptr_t)function;
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    start_stepping();
    function();
    signal(SIGTRAP, SIG_DFL);
}

void dump_mappings(void) {
    static char text[1 << 16];
    size_t size = fread(text, 1, sizeof text - 1, fopen("/proc/self/maps", "r"));
    unsigned long start = 0, end = 0;
    char *vdso = strstr(text, "[vdso]");
    if (vdso)
        sscanf(memrchr(text, '\n', vdso - text), "%lx-%lx", &start, &end);
    block("mappings", 8);
    block(text, size);
    block(vdso ? (void *)start : text, end - start);
}

int through_library(int (*callback)(int), int value) { return callback(value + 1) * value; }

int library_leaf(int value) { return value * 3; }
