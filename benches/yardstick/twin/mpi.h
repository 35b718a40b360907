/* The few MPI calls that `mpi_pair.c` and `mpi_mean.c` make, on nearwire's C ABI. With this folder on the include path,
 * the peers' own programs run on nearwire with no MPI library. It serves two ranks, and a datatype is its size. */
#include <nearwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef nw_request_t MPI_Request;
typedef int MPI_Status;
enum { MPI_COMM_WORLD, MPI_BYTE = 1, MPI_DOUBLE = sizeof(double), TWIN_BROADCAST = 9 };
#define MPI_STATUS_IGNORE NULL
#define UNUSED __attribute__((unused))

static nw_job_t *twin_job;
static nw_job_info_t twin = NW_INIT(nw_job_info_t);

static inline void MPI_Abort(UNUSED int comm, int code) { exit(code); }

static inline void twin_check(nw_result_t result) {
    if (result == NW_OK) return;
    fprintf(stderr, "%s\n", nw_last_error());
    exit(1);
}

static inline void MPI_Init(UNUSED int *argc, UNUSED char ***argv) {
    twin_check(nw_job_open(NULL, 0, &twin_job));
    twin_check(nw_job_info(twin_job, &twin));
}

static inline void MPI_Finalize(void) { twin_check(nw_job_close(twin_job)); }

static inline void MPI_Comm_rank(UNUSED int comm, int *rank) { *rank = twin.rank; }

static inline void MPI_Barrier(UNUSED int comm) { twin_check(nw_job_barrier(twin_job, NW_FOREVER)); }

static inline void MPI_Send(const void *at, size_t count, int type, int to, int tag, UNUSED int comm) {
    twin_check(nw_send(twin.endpoint, twin.peers[to], NW_TAG(tag, 0), at, count * type, NULL, NW_FOREVER));
}

static inline void MPI_Recv(void *at, size_t count, int type, int from, int tag, UNUSED int comm, UNUSED MPI_Status *status) {
    twin_check(nw_recv(twin.endpoint, twin.peers[from], NW_TAG(tag, 0), NW_MATCH_EXACT, at, count * type, NULL, NW_FOREVER));
}

static inline void MPI_Isend(const void *at, size_t count, int type, int to, int tag, UNUSED int comm, MPI_Request *request) {
    twin_check(nw_isend(twin.endpoint, twin.peers[to], NW_TAG(tag, 0), at, count * type, NULL, NULL, request));
}

static inline void MPI_Irecv(void *at, size_t count, int type, int from, int tag, UNUSED int comm, MPI_Request *request) {
    twin_check(nw_irecv(twin.endpoint, twin.peers[from], NW_TAG(tag, 0), NW_MATCH_EXACT, at, count * type, NULL, request));
}

static inline void MPI_Waitall(int count, MPI_Request *requests, UNUSED MPI_Status *statuses) {
    for (int i = 0; i < count; i++) twin_check(nw_wait(twin.endpoint, requests[i], NULL, NW_FOREVER));
}

static inline void MPI_Bcast(void *at, size_t count, int type, int root, int comm) {
    if ((int)twin.rank == root)
        MPI_Send(at, count, type, 1 - root, TWIN_BROADCAST, comm);
    else
        MPI_Recv(at, count, type, root, TWIN_BROADCAST, comm, NULL);
}

static inline double MPI_Wtime(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}
