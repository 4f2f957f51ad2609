/* A program for the Intel PT benchmark to single-step: sorting, formatting, parsing, hashing and regular expressions,
   for about a million instructions over some thousands of basic blocks. */
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORDS 160

static int compare(const void *left, const void *right) {
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static unsigned hash(const char *text) {
    unsigned sum = 5381;
    while (*text)
        sum = sum * 33 ^ (unsigned char)*text++;
    return sum;
}

int main(void) {
    char *words[WORDS];
    char line[64];
    unsigned state = 1;
    unsigned found = 0;
    regex_t pattern;

    regcomp(&pattern, "^[0-9a-f]+-[1-4][0-9]*\\.[05]", REG_EXTENDED | REG_NOSUB);
    for (int i = 0; i < WORDS; i++) {
        state = state * 1103515245 + 12345;
        snprintf(line, sizeof line, "%x-%.3f", state >> 12, (state % 9973) / 7.0);
        words[i] = strdup(line);
    }
    qsort(words, WORDS, sizeof *words, compare);
    for (int i = 0; i < WORDS; i++) {
        found += !regexec(&pattern, words[i], 0, NULL, 0);
        found += strtod(strchr(words[i], '-') + 1, NULL) > hash(words[i]) % 1000;
        free(words[i]);
    }
    return found == 0;
}
