/* A libnvidia-ml.so.1 that gives the answers recorded in the file $NVML_REPLAY (see README.md). */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ARGUMENTS = 6, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9 };

typedef struct {
    char kind; /* '=' a value, '*' any value, '@' a buffer */
    uint64_t value;
    size_t size;
    unsigned char *before, *after;
} Argument;
typedef struct Answer {
    char *call;
    int code, count, given;
    Argument arguments[MAX_ARGUMENTS];
    struct Answer *next;
} Answer;

static Answer *answers;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static unsigned char *unhex(const char *hex, size_t size) {
    unsigned char *bytes = calloc(size + 1, 1);
    for (size_t i = 0; hex && i < size && hex[2 * i] && hex[2 * i + 1]; i++)
        bytes[i] = strtoul((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    return bytes;
}

static Argument parse_argument(char *word) {
    Argument argument = {.kind = *word++};
    argument.value = strtoull(strsep(&word, ":"), NULL, 10);
    if (argument.kind == '@') {
        argument.size = argument.value;
        argument.before = unhex(strsep(&word, ":"), argument.size);
        argument.after = unhex(strsep(&word, ":"), argument.size);
    }
    return argument;
}

__attribute__((constructor)) static void load(void) {
    FILE *f = getenv("NVML_REPLAY") ? fopen(getenv("NVML_REPLAY"), "re") : NULL;
    if (!f) return;
    char *line = NULL, *rest;
    Answer **end = &answers;
    for (size_t room = 0; getline(&line, &room, f) > 0;) {
        char *call = strtok_r(line, " \n", &rest), *code = strtok_r(NULL, " \n", &rest);
        if (!code || *call == '#') continue;
        Answer *answer = *end = calloc(1, sizeof *answer);
        answer->call = strdup(call), answer->code = atoi(code), end = &answer->next;
        strtok_r(NULL, " \n", &rest); /* the time that it took */
        for (char *word; answer->count < MAX_ARGUMENTS && (word = strtok_r(NULL, " \n", &rest));)
            answer->arguments[answer->count++] = parse_argument(word);
    }
    free(line), fclose(f);
}

static int matches(const Answer *answer, const uint64_t *given) {
    /* Counts before arrays: an array is as long as the recorded one only if its count is the same. */
    for (int arrays = 0; arrays < 2; arrays++)
        for (int i = 0; i < answer->count; i++) {
            const Argument *a = &answer->arguments[i];
            if ((a->size > sizeof(unsigned)) != arrays) continue;
            /* The upper half of a 32-bit argument's register is undefined. */
            if (a->kind == '=' && (a->value >> 32 ? given[i] : (uint32_t)given[i]) != a->value) return 0;
            if (a->kind == '@' && (!given[i] || memcmp((void *)given[i], a->before, a->size))) return 0;
        }
    return 1;
}

/* The answers to one question come in their recorded order, and the last one stays. */
static int replay(const char *call, const uint64_t *given) {
    if (!answers) return DRIVER_NOT_LOADED;
    pthread_mutex_lock(&mutex);
    Answer *found = NULL;
    for (Answer *each = answers; each && (!found || found->given); each = each->next)
        if (!strcmp(each->call, call) && matches(each, given)) found = each;
    if (found) found->given = 1;
    pthread_mutex_unlock(&mutex);
    for (int i = 0; found && i < found->count; i++)
        if (found->arguments[i].kind == '@') memcpy((void *)given[i], found->arguments[i].after, found->arguments[i].size);
    return found ? found->code : NOT_SUPPORTED;
}

/* Every call that we make takes only integers and pointers, which x86-64 and AArch64 pass in registers. */
#define CALL(name) \
    int name(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f) { \
        return replay(#name, (uint64_t[]){a, b, c, d, e, f}); \
    }
#include "calls.h"

const char *nvmlErrorString(int result) { return result ? "Replayed NVML error" : "Success"; }
