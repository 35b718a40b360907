// The 96 match bits hold all of an MPI envelope, so nearwire does all the matching:
//
//   space: the communicator     bits 63..32: the sender's rank in it     bits 31..0: the tag
//
// Collectives use the odd space above their communicator's, where no wildcard of the program's can match them.
#include "runtime.h"

#include <stdio.h>
#include <stdlib.h>

static nw_job_t *job;
static nw_endpoint_t *endpoint;
static rt_comm_t world;
static uint32_t last_context;

static void fail(const char *why) {
    fprintf(stderr, "rank %d: %s\n", world.rank, why);
    exit(1);
}

static void check(nw_result_t result) {
    if (result < 0) fail(nw_last_error());
}

static void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) fail("out of memory");
    return memory;
}

static nw_peer_t peer_of(const rt_comm_t *comm, int rank) {
    if (rank < RT_ANY || rank >= comm->size) fail("the communicator has no such rank");
    return rank == RT_ANY ? NW_ANY_PEER : comm->peers[rank];
}

static nw_tag_t outgoing(const rt_comm_t *comm, int tag) {
    return NW_TAG((uint64_t)comm->rank << 32 | (uint32_t)tag, comm->context);
}

// The peer selects the source, so the sender's rank is only there to be read back.
static nw_tag_t mask_for(int tag) {
    return NW_TAG(tag == RT_ANY ? 0 : UINT32_MAX, UINT32_MAX);
}

static rt_status_t status_of(nw_status_t status) {
    return (rt_status_t){(int)(status.tag_bits >> 32), (int)(uint32_t)status.tag_bits, status.length};
}

const rt_comm_t *rt_init(void) {
    nw_job_info_t info = NW_INIT(nw_job_info_t);
    check(nw_job_open(NULL, 0, &job));
    check(nw_job_info(job, &info));
    endpoint = info.endpoint;
    world = (rt_comm_t){(int)info.rank, (int)info.size, 0, zeroed(info.size, sizeof(nw_peer_t))};
    for (int rank = 0; rank < world.size; rank++) world.peers[rank] = info.peers[rank];
    return &world;
}

void rt_finalize(void) {
    check(nw_job_barrier(job, NW_FOREVER));
    check(nw_job_close(job));
    free(world.peers);
}

void rt_send(const rt_comm_t *comm, int destination, int tag, const void *buffer, size_t length) {
    check(nw_send(endpoint, peer_of(comm, destination), outgoing(comm, tag), buffer, length, NULL, NW_FOREVER));
}

rt_status_t rt_recv(const rt_comm_t *comm, int source, int tag, void *buffer, size_t capacity) {
    nw_status_t status = NW_INIT(nw_status_t);
    nw_tag_t wanted = NW_TAG(tag, comm->context);
    check(nw_recv(endpoint, peer_of(comm, source), wanted, mask_for(tag), buffer, capacity, &status, NW_FOREVER));
    return status_of(status);
}

rt_status_t rt_probe(const rt_comm_t *comm, int source, int tag) {
    nw_status_t status = NW_INIT(nw_status_t);
    check(nw_probe(endpoint, peer_of(comm, source), NW_TAG(tag, comm->context), mask_for(tag), &status, NW_FOREVER));
    return status_of(status);
}

static rt_comm_t collective(const rt_comm_t *comm) {
    return (rt_comm_t){comm->rank, comm->size, comm->context + 1, comm->peers};
}

// Both sides send at once, so neither may block in its send.
static void exchange(const rt_comm_t *comm, int to, const void *out, int from, void *in, size_t length) {
    nw_request_t send;
    check(nw_isend(endpoint, peer_of(comm, to), outgoing(comm, 0), out, length, NULL, NULL, &send));
    rt_recv(comm, from, 0, in, length);
    check(nw_wait(endpoint, send, NULL, NW_FOREVER));
}

void rt_barrier(const rt_comm_t *comm) {
    rt_comm_t all = collective(comm);
    for (int distance = 1; distance < all.size; distance *= 2)
        exchange(&all, (all.rank + distance) % all.size, NULL, (all.rank + all.size - distance) % all.size, NULL, 0);
}

// Recursive doubling among a power of two of the ranks. Each of the rest has one of those stand in for it.
void rt_allreduce(const rt_comm_t *comm, double *numbers, size_t count) {
    rt_comm_t all = collective(comm);
    size_t length = count * sizeof *numbers;
    int core = 1;
    while (core * 2 <= all.size) core *= 2;
    if (all.rank >= core) {
        rt_send(&all, all.rank - core, 0, numbers, length);
        rt_recv(&all, all.rank - core, 0, numbers, length);
        return;
    }
    double *theirs = zeroed(count, sizeof *theirs);
    int stands_in = all.rank + core < all.size;
    if (stands_in) rt_recv(&all, all.rank + core, 0, theirs, length);
    for (size_t at = 0; stands_in && at < count; at++) numbers[at] += theirs[at];
    for (int bit = 1; bit < core; bit *= 2) {
        exchange(&all, all.rank ^ bit, numbers, all.rank ^ bit, theirs, length);
        for (size_t at = 0; at < count; at++) numbers[at] += theirs[at];
    }
    if (stands_in) rt_send(&all, all.rank + core, 0, numbers, length);
    free(theirs);
}

rt_comm_t *rt_split(const rt_comm_t *comm, int colour) {
    // Each rank fills in its own two places, so the sum tells all of them everything.
    double *colours = zeroed(2 * (size_t)comm->size, sizeof *colours), *contexts = colours + comm->size;
    colours[comm->rank] = colour;
    contexts[comm->rank] = last_context;
    rt_allreduce(comm, colours, 2 * (size_t)comm->size);
    rt_comm_t *part = zeroed(1, sizeof *part);
    part->peers = zeroed(comm->size, sizeof *part->peers);
    for (int rank = 0; rank < comm->size; rank++) {
        if (contexts[rank] > last_context) last_context = (uint32_t)contexts[rank];
        if (rank == comm->rank) part->rank = part->size;
        if (colours[rank] == colour) part->peers[part->size++] = comm->peers[rank];
    }
    part->context = last_context += 2;
    free(colours);
    return part;
}

void rt_free(rt_comm_t *comm) {
    free(comm->peers);
    free(comm);
}
