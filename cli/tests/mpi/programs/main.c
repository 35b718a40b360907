/* Usage: scenarios SCENARIO[=NUMBER]... */
#include "scenarios.h"

#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

int rank, size;

void fail(const char *file, int line, const char *condition) {
    printf("%s:%d: rank %d: not true: %s\n", file, line, rank, condition);
    _exit(1);
}

static uint64_t word_at(size_t offset, unsigned seed) {
    return (offset + ((uint64_t)seed << 40) + 1) * 0x9e3779b97f4a7c15u + seed;
}

void fill(unsigned char *bytes, size_t length, unsigned seed) {
    size_t at = 0;
    for (; at + 8 <= length; at += 8) memcpy(bytes + at, &(uint64_t){word_at(at, seed)}, 8);
    memcpy(bytes + at, &(uint64_t){word_at(at, seed)}, length - at);
}

int holds(const unsigned char *bytes, size_t length, unsigned seed) {
    size_t at = 0;
    for (; at + 8 <= length; at += 8)
        if (memcmp(bytes + at, &(uint64_t){word_at(at, seed)}, 8)) return 0;
    return !memcmp(bytes + at, &(uint64_t){word_at(at, seed)}, length - at);
}

unsigned char *filled(size_t length, unsigned seed) {
    unsigned char *bytes = malloc(length + 1);
    CHECK(bytes);
    fill(bytes, length, seed);
    return bytes;
}

void tell(const char *word) {
    CHECK(close(open(word, O_CREAT | O_WRONLY, 0644)) == 0);
}

int was_told(const char *word) {
    return access(word, F_OK) == 0;
}

void await(const char *word) {
    while (!was_told(word)) usleep(2000);
}

static scenario *named(const char *name) {
    static const struct {
        const char *name;
        scenario *run;
    } scenarios[] = {
        {"exchange", exchange},   {"huge", huge},     {"flood", flood}, {"silent_sender", silent_sender},
        {"one_sided", one_sided}, {"rounds", rounds}, {"ring", ring},   {"host_program", host_program},
        {"stopped", stopped},     {"death", death},   {"until_told", until_told},
        {"passive_target", passive_target},
    };
    for (size_t i = 0; i < COUNT(scenarios); i++)
        if (!strcmp(name, scenarios[i].name)) return scenarios[i].run;
    fail(__FILE__, __LINE__, name);
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    for (int i = 1; i < argc; i++) {
        char *number = argv[i], *name = strsep(&number, "=");
        named(name)(number ? atol(number) : 0);
        printf("%s passed\n", name);
        MPI_Barrier(WORLD);
    }
    return MPI_Finalize();
}
