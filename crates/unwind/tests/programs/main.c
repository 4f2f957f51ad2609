/* Dumps itself at several places. fastreport_testkit::stack_dump builds it and reads the output. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "dump.h"

#define OPAQUE __attribute__((noipa))

static volatile int sink;

OPAQUE static int recurse(int depth, const char *place) {
    volatile char padding[40];
    padding[0] = depth;
    if (depth == 0)
        dump(place);
    else
        sink = recurse(depth - 1, place);
    return padding[0];
}

OPAQUE static int callback(int value) { return recurse(0, "library") + value; }

OPAQUE static void handler(int signal) { sink = recurse(1, "signal"); }

/* A signal trampoline without CFI, as musl has. */
#if defined(__x86_64__)
__asm__(".text; nop; trampoline: mov $15, %rax; syscall");
#elif defined(__aarch64__)
__asm__(".text; .balign 4; nop; trampoline: mov x8, #139; svc #0");
#else
__asm__(".text; nop; trampoline: mov $173, %eax; int $0x80");
#endif

static void signal_with_bare_trampoline(void) {
    extern char trampoline[] __attribute__((visibility("hidden")));
    enum { HAS_RESTORER = 0x04000000 };
    unsigned long action[] = {(unsigned long)handler, HAS_RESTORER | SA_SIGINFO, (unsigned long)trampoline, 0, 0};
    syscall(SYS_rt_sigaction, SIGUSR2, action, NULL, 8);
    raise(SIGUSR2);
}

OPAQUE static void *thread(void *unused) {
    sink = recurse(1, "thread");
    return NULL;
}

#ifdef OTHER_STACKS
OPAQUE static void coroutine(void) { sink = recurse(0, "coroutine"); }

OPAQUE static void on_signal_stack(int signal) { sink = recurse(0, "signal stack"); }

/* The other stack lies within this one, so that a dump holds frames that are not its callers. */
OPAQUE static void use_other_stacks(void) {
    char stack[1 << 16];
    ucontext_t scheduler, task;
    getcontext(&task);
    task.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    task.uc_link = &scheduler;
    makecontext(&task, coroutine, 0);
    swapcontext(&scheduler, &task);

    sigaltstack(&task.uc_stack, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_signal_stack, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGALRM);
}
#endif

/* The call to this is its caller's last instruction, so the return address belongs to no function, or another. */
OPAQUE _Noreturn static void finish(void) {
    dump("noreturn");
    dump_mappings();
    exit(0);
}

int main(void) {
    sink = recurse(3, "plain");
    sink = through_library(callback, 2);
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
    signal_with_bare_trampoline();
#ifdef OTHER_STACKS
    use_other_stacks();
#endif
    dump_each_step(stepped);
    /* Last, since qemu-i386 mixes up thread-local storage in a signal that follows a thread's creation. */
    pthread_t id;
    pthread_create(&id, NULL, thread, NULL);
    pthread_join(id, NULL);
    finish();
}
