/* Half a round trip as a mean over 0.4 s, for a run beside a process that computes. A median would hide the time slices
 * that are lost to it. Prints "mean_latency bytes nanoseconds". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BYTES = 16 << 20 };

/* Rank 0 ends the run by the first byte of its last message. */
static double mean_seconds(int rank, char *message, int bytes) {
    long trips = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    do {
        if (rank == 0)
            message[0] = MPI_Wtime() > start + 0.4;
        else
            MPI_Recv(message, bytes, MPI_BYTE, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(message, bytes, MPI_BYTE, 1 - rank, 1, MPI_COMM_WORLD);
        if (rank == 0) MPI_Recv(message, bytes, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        trips++;
    } while (!message[0]);
    return (MPI_Wtime() - start) / trips / 2;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char *message = malloc(MAX_BYTES);
    memset(message, 1, MAX_BYTES);
    const int sizes[] = {8, 64 << 10, 1 << 20, MAX_BYTES};
    for (size_t s = 0; s < sizeof sizes / sizeof *sizes; s++) {
        double seconds = mean_seconds(rank, message, sizes[s]);
        if (rank == 0) printf("mean_latency %d %g\n", sizes[s], seconds * 1e9);
    }
    MPI_Finalize();
}
