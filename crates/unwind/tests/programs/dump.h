/* Writes the caller's registers, stack and backtrace() to standard output. */
void dump(const char *place);

/* Runs a function, and dumps before each instruction. On AArch64 that covers only the executable's own code. */
void dump_each_step(void (*function)(void));

/* Writes the vdso and the process's mappings. */
void dump_mappings(void);

int through_library(int (*callback)(int), int value);
int library_leaf(int value);

void stepped(void);
