/* Messages: their bytes, their order, and what a sender may count on. */
#include "scenarios.h"

#include <sys/resource.h>

/* Nothing, each of nearwire's thresholds with one either side, and more than a bulk ring. */
static const size_t LENGTHS[] = {0, 1, 31, 32, 33, 4095, 4096, 4097, 65535, 65536, 65537, MIB - 1, MIB, MIB + 1, 4 * MIB};

static size_t length_of(const MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}

void swap_with_all(size_t length, unsigned seed) {
    unsigned char *out = filled(length, seed + rank), *in = filled(length, ~0u);
    for (int step = 1; step < size; step++) {
        int to = (rank + step) % size, from = (rank + size - step) % size;
        MPI_Status status;
        MPI_Sendrecv(out, length, MPI_BYTE, to, 1, in, length, MPI_BYTE, from, 1, WORLD, &status);
        CHECK(length_of(&status) == length && holds(in, length, seed + from));
    }
    free(out);
    free(in);
}

/* Long and short messages in turn, all under way at once, to receives that would take any of them. */
static void order(void) {
    enum { MESSAGES = 2 * COUNT(LENGTHS) };
    int to = (rank + 1) % size, from = (rank + size - 1) % size;
    MPI_Request sends[MESSAGES];
    MPI_Status statuses[MESSAGES], status;
    unsigned char *out[MESSAGES], *in = filled(4 * MIB, ~0u);
    size_t lengths[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        lengths[i] = LENGTHS[i % 2 ? i / 2 : (MESSAGES - 1 - i) / 2];
        MPI_Isend(out[i] = filled(lengths[i], i), lengths[i], MPI_BYTE, to, i, WORLD, &sends[i]);
    }
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Recv(in, 4 * MIB, MPI_BYTE, i % 3 ? from : MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_SOURCE == from && status.MPI_TAG == i);
        CHECK(length_of(&status) == lengths[i] && holds(in, lengths[i], i));
    }
    MPI_Waitall(MESSAGES, sends, statuses);
    for (int i = 0; i < MESSAGES; i++) free(out[i]);
    free(in);
}

/* A receive that is too short fails alone, and nothing is written past it. */
static void truncation(size_t length) {
    MPI_Comm lenient;
    MPI_Comm_dup(WORLD, &lenient);
    MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
    unsigned char *bytes = filled(length, 5);
    if (rank == 0) {
        for (int i = 0; i < 2; i++) CHECK(MPI_Send(bytes, length, MPI_BYTE, size - 1, 2, lenient) == MPI_SUCCESS);
    } else if (rank == size - 1) {
        int class;
        fill(bytes + length / 2, length / 2, 6);
        MPI_Error_class(MPI_Recv(bytes, length / 2, MPI_BYTE, 0, 2, lenient, MPI_STATUS_IGNORE), &class);
        CHECK(class == MPI_ERR_TRUNCATE && holds(bytes + length / 2, length / 2, 6));
        CHECK(MPI_Recv(bytes, length, MPI_BYTE, 0, 2, lenient, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        CHECK(holds(bytes, length, 5));
    }
    free(bytes);
    MPI_Comm_free(&lenient);
}

/* A receive that was cancelled takes no later message. */
static void cancellation(void) {
    int untouched = -1, heard = -1, is_cancelled, to = (rank + 1) % size, from = (rank + size - 1) % size;
    MPI_Request receive;
    MPI_Status status;
    MPI_Irecv(&untouched, 1, MPI_INT, from, 3, WORLD, &receive);
    MPI_Cancel(&receive);
    MPI_Wait(&receive, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    MPI_Barrier(WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, to, 3, &heard, 1, MPI_INT, from, 3, WORLD, &status);
    CHECK(is_cancelled && untouched == -1 && heard == from);
}

/* Each rank sends and receives more than 20 MiB. */
void exchange(long number) {
    (void)number;
    for (size_t i = 0; i < COUNT(LENGTHS); i++) swap_with_all(LENGTHS[i], i * 100);
    MPI_Barrier(WORLD);
    order();
    MPI_Barrier(WORLD);
    truncation(64);
    truncation(4 * MIB);
    cancellation();
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(sum == size * (size - 1) / 2);
}

/* One message of this many MiB. */
void huge(long mebibytes) {
    MPI_Datatype mebibyte;
    MPI_Type_contiguous(MIB, MPI_BYTE, &mebibyte);
    MPI_Type_commit(&mebibyte);
    unsigned char *bytes = filled(mebibytes * MIB, rank);
    if (rank == 0) MPI_Send(bytes, mebibytes, mebibyte, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(bytes, mebibytes, mebibyte, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(bytes, mebibytes * MIB, 0));
    free(bytes);
    MPI_Type_free(&mebibyte);
}

static size_t peak_memory(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (size_t)usage.ru_maxrss << 10;
}

/* Rank 0 sends this many MiB in short messages, while rank 1 waits for the one that comes after them. */
void flood(long mebibytes) {
    const size_t length = 64 << 10, messages = mebibytes * MIB / length;
    if (rank == 0) {
        unsigned char *bytes = filled(length, 9);
        MPI_Request *sends = calloc(messages, sizeof *sends);
        for (size_t i = 0; i < messages; i++) MPI_Isend(bytes, length - i % 8, MPI_BYTE, 1, 1, WORLD, &sends[i]);
        MPI_Send(NULL, 0, MPI_BYTE, 1, 2, WORLD);
        for (size_t i = 0; i < messages; i++) MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
        free(sends);
        free(bytes);
    } else if (rank == 1) {
        unsigned char *bytes = filled(length, 0);
        size_t before = peak_memory();
        MPI_Status status;
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 2, WORLD, &status);
        CHECK(peak_memory() - before < mebibytes * MIB / 2);
        for (size_t i = 0; i < messages; i++) {
            MPI_Recv(bytes, length, MPI_BYTE, 0, 1, WORLD, &status);
            CHECK(length_of(&status) == length - i % 8 && holds(bytes, length - i % 8, 9));
        }
        free(bytes);
    }
}

/* After each burst of sends, rank 0 makes no MPI call until the last rank has them all. */
void silent_sender(long number) {
    (void)number;
    const size_t lengths[] = {8, 200, 4096, 4 * MIB};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        char word[32];
        snprintf(word, sizeof word, "received%zu", i);
        unsigned char *bytes = filled(lengths[i], rank);
        for (int left = lengths[i] < MIB ? 300 : 1; left--;) {
            if (rank == 0) MPI_Send(bytes, lengths[i], MPI_BYTE, size - 1, 4, WORLD);
            if (rank == size - 1) MPI_Recv(bytes, lengths[i], MPI_BYTE, 0, 4, WORLD, MPI_STATUS_IGNORE);
        }
        if (rank == size - 1) {
            CHECK(holds(bytes, lengths[i], 0));
            tell(word);
        }
        await(word);
        free(bytes);
    }
}

/* A count goes round the ranks this many times, so only one of them has work at any moment. */
void ring(long laps) {
    long count = 0;
    for (long lap = 0; lap < laps; lap++) {
        if (rank > 0) MPI_Recv(&count, 1, MPI_LONG, rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(count++ == lap * size + rank);
        MPI_Send(&count, 1, MPI_LONG, (rank + 1) % size, 0, WORLD);
        if (rank == 0) MPI_Recv(&count, 1, MPI_LONG, size - 1, 0, WORLD, MPI_STATUS_IGNORE);
    }
}
