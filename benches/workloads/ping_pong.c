// Usage: ping_pong SWITCHES. Rings of threads pass a byte along pipes, so that each hop is one context switch.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { RINGS = 4, THREADS_IN_RING = 4, THREADS = RINGS * THREADS_IN_RING };

static int pipes[THREADS][2];
static long hops;

__attribute__((noipa)) static void receive(long thread) {
    char byte;
    if (read(pipes[thread][0], &byte, 1) != 1) exit(1);
}

__attribute__((noipa)) static void pass_on(long thread) {
    long next = thread - thread % THREADS_IN_RING + (thread + 1) % THREADS_IN_RING;
    if (write(pipes[next][1], "", 1) != 1) exit(1);
}

static void *run(void *argument) {
    long thread = (long)argument;
    if (thread % THREADS_IN_RING == 0) pass_on(thread);
    for (long hop = 0; hop < hops; hop++) {
        receive(thread);
        pass_on(thread);
    }
    return 0;
}

int main(int count, char **arguments) {
    pthread_t threads[THREADS];
    if (count != 2) return 2;
    hops = atol(arguments[1]) / THREADS;
    for (long thread = 0; thread < THREADS; thread++)
        if (pipe(pipes[thread])) return 1;
    for (long thread = 0; thread < THREADS; thread++)
        if (pthread_create(&threads[thread], 0, run, (void *)thread)) return 1;
    for (long thread = 0; thread < THREADS; thread++) pthread_join(threads[thread], 0);
}
