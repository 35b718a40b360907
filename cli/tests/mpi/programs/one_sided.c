/* Puts, gets and atomics, in windows on the program's own memory. */
#include "scenarios.h"

static void put_and_get(size_t length) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    unsigned char *exposed = filled(length, ~0u), *mine = filled(length, rank);
    MPI_Win window;
    MPI_Win_create(exposed, length, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(mine, length, MPI_BYTE, next, 0, length, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK(holds(exposed, length, previous));
    MPI_Get(mine, length, MPI_BYTE, previous, 0, length, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK(holds(mine, length, (previous + size - 1) % size));
    MPI_Win_free(&window);
    free(exposed);
    free(mine);
}

/* All ranks draw tickets from one counter, and no two draw the same. */
static void tickets(void) {
    const long each = 50, one = 1, all = each * size;
    long counter = 0, ticket, mine = 0, sum;
    MPI_Win window;
    MPI_Win_create(&counter, sizeof counter, sizeof counter, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (long i = 0; i < each; i++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        mine += ticket;
    }
    MPI_Win_unlock_all(window);
    MPI_Allreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, WORLD);
    MPI_Win_free(&window);
    CHECK(sum == all * (all - 1) / 2 && counter == (rank == 0 ? all : 0));
}

void one_sided(long number) {
    (void)number;
    put_and_get(8);
    put_and_get(5000);
    put_and_get(3 * MIB);
    tickets();
}

/* Rank 1 makes no call while it waits for a put, so only a NIC can serve that. */
void passive_target(long number) {
    static volatile long flag;
    MPI_Win window;
    MPI_Win_create((void *)&flag, sizeof flag, sizeof flag, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    for (number = 1; number <= 2; number++) {
        if (rank == 0) {
            MPI_Put(&number, 1, MPI_LONG, 1, 0, 1, MPI_LONG, window);
            MPI_Win_flush(1, window);
        }
        if (rank == 1 && number == 2)
            for (double end = MPI_Wtime() + 60; flag != 2;) CHECK(MPI_Wtime() < end);
        MPI_Barrier(WORLD);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}
