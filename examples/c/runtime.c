// The 96 match bits hold all of an MPI envelope, so nearwire does all the matching:
//
//   space: the communicator     bits 63..32: the sender's rank in it     bits 31..0: the tag
//
// Each communicator also has a group for its collectives, whose messages no wildcard of the program's can match.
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

static rt_comm_t communicator(nw_group_t group, uint32_t context) {
    nw_group_info_t info = NW_INIT(nw_group_info_t);
    check(nw_group_info(endpoint, group, &info));
    return (rt_comm_t){(int)info.rank, (int)info.size, context, group, info.peers};
}

const rt_comm_t *rt_init(void) {
    nw_job_info_t info = NW_INIT(nw_job_info_t);
    nw_group_t group;
    check(nw_job_open(NULL, 0, &job));
    check(nw_job_info(job, &info));
    check(nw_job_group(job, &group));
    endpoint = info.endpoint;
    world = communicator(group, 0);
    return &world;
}

void rt_finalize(void) {
    rt_barrier(&world);
    check(nw_job_close(job));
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

void rt_barrier(const rt_comm_t *comm) {
    nw_collective_t call = NW_INIT(nw_collective_t);
    call.kind = NW_COLLECTIVE_BARRIER;
    check(nw_collective(endpoint, comm->group, &call, NW_FOREVER));
}

static void allreduce(const rt_comm_t *comm, void *numbers, size_t count, nw_type_t type, nw_reduction_t reduction) {
    nw_collective_t call = NW_INIT(nw_collective_t);
    call.kind = NW_COLLECTIVE_ALLREDUCE;
    call.type = type;
    call.reduction = reduction;
    call.buffer = numbers;
    call.count = count;
    check(nw_collective(endpoint, comm->group, &call, NW_FOREVER));
}

void rt_allreduce(const rt_comm_t *comm, double *numbers, size_t count) {
    allreduce(comm, numbers, count, NW_TYPE_DOUBLE, NW_REDUCTION_SUM);
}

rt_comm_t *rt_split(const rt_comm_t *comm, int colour) {
    nw_group_t group;
    rt_comm_t *part = malloc(sizeof *part);
    if (!part) fail("out of memory");
    check(nw_group_split(endpoint, comm->group, (uint32_t)colour, 0, &group, NW_FOREVER));
    // The new context must be one that none of the ranks has used.
    allreduce(comm, &last_context, 1, NW_TYPE_UINT32, NW_REDUCTION_MAX);
    *part = communicator(group, ++last_context);
    return part;
}

void rt_free(rt_comm_t *comm) {
    check(nw_group_free(endpoint, comm->group));
    free(comm);
}
