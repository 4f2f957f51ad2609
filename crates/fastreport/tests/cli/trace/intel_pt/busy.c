/* A program without a C library, small enough to single-step. With -DNEXT it ends by running that program. */
static long system_call(long number, long first, long second) {
#ifdef __x86_64__
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(0) : "rcx", "r11", "memory");
#else
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(0) : "memory");
#endif
    return number;
}

#ifdef __x86_64__
enum { GETPID = 39, EXECVE = 59, EXIT = 60 };
#else
enum { GETPID = 20, EXECVE = 11, EXIT = 1 };
#endif

static volatile unsigned state = SEED;
static char buffer[40];

static unsigned fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

/* Deeper than the processor's stack of return addresses. */
static unsigned descend(unsigned n) { return n ? descend(n - 1) + state : fibonacci(3); }

static unsigned fill(unsigned n) {
    void *to = buffer;
    unsigned long count = sizeof buffer;
    __asm__ volatile("rep stosb; call 1f; 1: pop %1" : "+D"(to), "+c"(count) : "a"(n) : "memory");
    return n;
}

static unsigned choose(unsigned n) {
    switch (n) {
    case 0: return descend(70);
    case 1: return system_call(GETPID, 0, 0) != 0;
    case 2: return fill(n) + SEED;
    case 3: return fibonacci(SEED);
    case 4: return state * 3;
    default: return 1;
    }
}

static unsigned (*volatile tasks[])(unsigned) = {fibonacci, choose, fill, choose};

void _start(void) {
    for (int round = 0; round < 60 + SEED; round++) {
        state = state * 1103515245 + 12345;
        tasks[state >> 16 & 3](state >> 20 & 7);
    }
#ifdef NEXT
    const char *arguments[] = {NEXT, 0};
    system_call(EXECVE, (long)NEXT, (long)arguments);
#endif
    system_call(EXIT, 0, 0);
}
