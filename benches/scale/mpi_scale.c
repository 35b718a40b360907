/* One rank of a scale benchmark on MPI. Prints lines of "name value". src/ does the same work on nearwire, and
 * describes it: change the two together. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
enum { DATA = 1, STOP = 2, TURNS = 21, BATCH = 256 };

static int rank, size;

static void require(int holds) {
    if (!holds) MPI_Abort(WORLD, 3);
}

/* Gives ranks 0 and 1 a CPU each, unless the launcher has bound them. */
static void pin(void) {
    cpu_set_t allowed, own;
    require(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    CPU_ZERO(&own);
    for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && seen++ == rank) CPU_SET(cpu, &own);
    if (CPU_COUNT(&allowed) > 1) require(sched_setaffinity(0, sizeof own, &own) == 0);
}

static double half_round_trip(void) {
    char ball[8] = {1};
    double began = MPI_Wtime();
    int trips = 0;
    while (ball[0]) {
        trips++;
        if (rank == 0) {
            ball[0] = trips <= BATCH || trips % BATCH || MPI_Wtime() - began < 0.02;
            MPI_Send(ball, 8, MPI_BYTE, 1, DATA, WORLD);
        }
        MPI_Recv(ball, 8, MPI_BYTE, 1 - rank, DATA, WORLD, IGNORE);
        if (rank == 1) MPI_Send(ball, 8, MPI_BYTE, 0, DATA, WORLD);
        if (trips == BATCH - 1) began = MPI_Wtime();
    }
    return (MPI_Wtime() - began) * 1e9 / (2 * (trips - (BATCH - 1)));
}

static int by_value(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

/* A rank that waits in MPI spins, so the idle ones wait for a lock on this program's file, which rank 0 holds. */
static void idle(void) {
    FILE *gate = fopen("/proc/self/exe", "r");
    require(gate != NULL);
    if (rank == 0) require(flock(fileno(gate), LOCK_EX) == 0);
    if (rank >= 2) {
        for (int peer = 0; peer < 2; peer++) MPI_Ssend(NULL, 0, MPI_BYTE, peer, STOP, WORLD);
        require(flock(fileno(gate), LOCK_SH) == 0);
        return;
    }
    for (int idler = 2; idler < size; idler++) MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, STOP, WORLD, IGNORE);
    pin();
    usleep(300000);
    double turns[TURNS];
    for (int turn = 0; turn < TURNS; turn++) turns[turn] = half_round_trip();
    qsort(turns, TURNS, sizeof *turns, by_value);
    if (rank == 0) printf("%s %f\n", size == 2 ? "alone" : "beside", turns[TURNS / 2]);
    fclose(gate);
}

static MPI_Request *requests;
static int64_t *words;

static void among_posted(int tag) {
    int64_t word = tag;
    MPI_Send(&word, 8, MPI_BYTE, 0, tag, WORLD);
    MPI_Wait(&requests[tag], IGNORE);
    require(words[tag] == tag);
    MPI_Irecv(&words[tag], 8, MPI_BYTE, 0, tag, WORLD, &requests[tag]);
}

static void among_unexpected(int tag) {
    int64_t word;
    MPI_Recv(&word, 8, MPI_BYTE, 0, tag, WORLD, IGNORE);
    require(word == tag);
    MPI_Wait(&requests[tag], IGNORE);
    MPI_Isend(&words[tag], 8, MPI_BYTE, 0, tag, WORLD, &requests[tag]);
}

static double nanoseconds_each(uint64_t depth, void (*step)(int)) {
    uint64_t state = 1;
    double cost = 0;
    for (int spell = 0; spell < 2; spell++) {
        double began = MPI_Wtime();
        int steps = 0;
        for (; steps % 64 || MPI_Wtime() - began < 0.1; steps++) {
            state = state * 6364136223846793005u + 1;
            step((int)((state >> 32) * depth >> 32));
        }
        cost = (MPI_Wtime() - began) * 1e9 / steps;
    }
    return cost;
}

static void matching_among(int depth) {
    int64_t word;
    requests = calloc(depth, sizeof *requests), words = calloc(depth, sizeof *words);
    for (int tag = 0; tag < depth; tag++) MPI_Irecv(&words[tag], 8, MPI_BYTE, 0, tag, WORLD, &requests[tag]);
    printf("posted_%d %f\n", depth, nanoseconds_each(depth, among_posted));
    for (int tag = 0; tag < depth; tag++) {
        word = tag;
        MPI_Send(&word, 8, MPI_BYTE, 0, tag, WORLD);
        MPI_Wait(&requests[tag], IGNORE);
    }
    for (int tag = 0; tag < depth; tag++) MPI_Isend(&words[tag], 8, MPI_BYTE, 0, tag, WORLD, &requests[tag]);
    printf("unexpected_%d %f\n", depth, nanoseconds_each(depth, among_unexpected));
    for (int tag = 0; tag < depth; tag++) MPI_Recv(&word, 8, MPI_BYTE, 0, MPI_ANY_TAG, WORLD, IGNORE);
    for (int tag = 0; tag < depth; tag++) MPI_Wait(&requests[tag], IGNORE);
    free(requests), free(words);
}

static void matching(void) {
    matching_among(10);
    matching_among(100000);
}

static void exchange(int reach, size_t bytes, int rounds) {
    char *outgoing = memset(malloc(bytes), rank, bytes), *incoming = calloc(reach, bytes);
    MPI_Request *all = calloc(2 * reach, sizeof *all);
    MPI_Status *statuses = calloc(2 * reach, sizeof *statuses);
    for (int round = 0; round < rounds; round++) {
        for (int at = 0; at < reach; at++)
            MPI_Irecv(incoming + at * bytes, bytes, MPI_BYTE, (rank + size - at - 1) % size, DATA, WORLD, &all[at]);
        for (int at = 0; at < reach; at++)
            MPI_Isend(outgoing, bytes, MPI_BYTE, (rank + at + 1) % size, DATA, WORLD, &all[reach + at]);
        MPI_Waitall(2 * reach, all, statuses);
        for (int at = 0; at < reach; at++)
            require(incoming[(at + 1) * bytes - 1] == (char)((rank + size - at - 1) % size));
    }
    free(outgoing), free(incoming), free(all), free(statuses);
}

static void start(void) { exchange(size - 1, 8, 1); }

static void memory_after(const char *name, size_t bytes) {
    exchange(size - 1, bytes, 1);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        FILE *file = fopen("/proc/meminfo", "r");
        char line[128];
        long used;
        while (file && fgets(line, sizeof line, file))
            if (sscanf(line, "Shmem: %ld", &used) == 1) printf("%s %ld\n", name, used);
        require(file && fclose(file) == 0);
    }
    MPI_Barrier(WORLD);
}

static void memory(void) {
    memory_after("small", 8);
    memory_after("large", 64 << 10);
}

static void overlap(void) {
    enum { BYTES = 16 << 20 };
    char *bytes = memset(malloc(BYTES), rank + 1, BYTES);
    MPI_Request send;
    pin();
    MPI_Barrier(WORLD);
    double began = MPI_Wtime();
    if (rank == 0) {
        MPI_Isend(bytes, BYTES, MPI_BYTE, 1, DATA, WORLD, &send);
        while (MPI_Wtime() - began < 0.5) continue;
        MPI_Wait(&send, IGNORE);
    } else {
        MPI_Recv(bytes, BYTES, MPI_BYTE, 0, DATA, WORLD, IGNORE);
        printf("arrival %f\n", (MPI_Wtime() - began) * 1e3);
        for (int at = 0; at < BYTES; at++) require(bytes[at] == 1);
    }
    free(bytes);
}

static void rounds_of(const char *name, int reach) {
    exchange(reach, 1024, 1);
    for (int rounds = 4;; rounds *= 2) {
        MPI_Barrier(WORLD);
        double began = MPI_Wtime();
        exchange(reach, 1024, rounds);
        MPI_Barrier(WORLD);
        double seconds = MPI_Wtime() - began;
        MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, WORLD);
        if (seconds <= 0.25) continue;
        if (rank == 0) printf("%s %f\n", name, seconds * 1e6 / rounds);
        return;
    }
}

static void oversubscribed(void) {
    rounds_of("all_to_all", size - 1);
    rounds_of("ring", 1);
}

static void flood(void) {
    char bytes[64] = {0};
    MPI_Status status;
    start();
    MPI_Barrier(WORLD);
    if (rank > 0) {
        for (int stop = 0; MPI_Iprobe(0, STOP, WORLD, &stop, IGNORE), !stop;)
            for (int sent = 0; sent < 64; sent++) MPI_Send(bytes, 64, MPI_BYTE, 0, DATA, WORLD);
        MPI_Recv(NULL, 0, MPI_BYTE, 0, STOP, WORLD, IGNORE);
        MPI_Send(NULL, 0, MPI_BYTE, 0, STOP, WORLD);
        return;
    }
    double began = MPI_Wtime();
    long *counts = calloc(size, sizeof *counts), total = 0;
    for (; total % 64 || MPI_Wtime() - began < 1; total++) {
        MPI_Recv(bytes, 64, MPI_BYTE, MPI_ANY_SOURCE, DATA, WORLD, &status);
        counts[status.MPI_SOURCE]++;
    }
    long least = total;
    for (int sender = 1; sender < size; sender++) least = counts[sender] < least ? counts[sender] : least;
    printf("rate %f\nleast_share %f\n", total / (MPI_Wtime() - began) / 1e6, (double)least * (size - 1) / total);

    for (int sender = 1; sender < size; sender++) MPI_Send(NULL, 0, MPI_BYTE, sender, STOP, WORLD);
    for (int left = size - 1; left > 0; left -= status.MPI_TAG == STOP)
        MPI_Recv(bytes, 64, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    free(counts);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } works[] = {{"idle", idle},       {"matching", matching}, {"start", start}, {"memory", memory},
                 {"overlap", overlap}, {"oversubscribed", oversubscribed},   {"flood", flood}};
    for (size_t at = 0; argc == 2 && at < sizeof works / sizeof *works; at++) {
        if (strcmp(argv[1], works[at].name)) continue;
        setlinebuf(stdout);
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(WORLD, &rank);
        MPI_Comm_size(WORLD, &size);
        works[at].run();
        return MPI_Finalize();
    }
    fputs("usage: mpi_scale idle|matching|start|memory|overlap|oversubscribed|flood\n", stderr);
    return 2;
}
