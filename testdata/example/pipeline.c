/* The program behind perf.data.dir. It uses no library, so that every name in the report is its own. x86-64 only. */
#define KEEP __attribute__((noipa))
#define BURN(turns) for (long i = 0; i < (turns); i++) sink++

enum { FORK = 57, EXIT = 60, WAIT4 = 61, PRCTL = 157, SET_NAME = 15 };
static volatile long sink;

static long call(long number, long first, long second) {
    register long fourth __asm__("r10") = 0;
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(0), "r"(fourth) : "rcx", "r11", "memory");
    return number;
}

KEEP void checksum(long turns) { BURN(turns); }
KEEP void tokenize(void) { BURN(20000000); }
KEEP void parse(void) { tokenize(); checksum(30000000); BURN(10000000); }
KEEP void compress(void) { checksum(15000000); BURN(25000000); }

__asm__(".globl _start\n.type _start, @function\n_start: xor %ebp, %ebp\ncall main\nhlt\n.size _start, . - _start");

int main(void) {
    if (call(FORK, 0, 0) == 0) {
        call(PRCTL, SET_NAME, (long)"writer");
        compress();
    } else {
        parse();
        call(WAIT4, -1, 0);
    }
    return call(EXIT, 0, 0);
}
