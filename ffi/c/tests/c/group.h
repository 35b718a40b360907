// What the tests of groups and collectives share.
#ifndef GROUP_H
#define GROUP_H

#include "job.h"

#define CALL(name, ...) \
    ((nw_collective_t){.struct_size = sizeof(nw_collective_t), .kind = NW_COLLECTIVE_##name, __VA_ARGS__})
#define BARRIER CALL(BARRIER, .flags = 0)
#define SUM(numbers, length) \
    CALL(ALLREDUCE, .type = NW_TYPE_INT32, .reduction = NW_REDUCTION_SUM, .buffer = (numbers), .count = (length))

// This process's part in the job.
static nw_job_t *job;
static nw_job_info_t me = NW_INIT(nw_job_info_t);
static pid_t children[RANKS];
static nw_group_t world;

static inline void enter(void) {
    job = join(&me, children);
    OK(nw_job_group(job, &world));
}

static inline nw_result_t run(nw_group_t group, nw_collective_t call) {
    return nw_collective(me.endpoint, group, &call, PATIENCE);
}

static inline nw_request_t start(nw_group_t group, nw_collective_t call, void *context) {
    nw_request_t request;
    OK(nw_icollective(me.endpoint, group, &call, PATIENCE, context, &request));
    return request;
}

static inline int32_t sum_over(nw_group_t group, int32_t number) {
    OK(run(group, SUM(&number, 1)));
    return number;
}

// No rank closes while another is still in a collective of `sound`. A child that is 0 has been waited for already.
static inline void leave(nw_group_t sound) {
    OK(run(sound, BARRIER));
    nw_result_t closed = nw_job_close(job);
    CHECK(closed == NW_OK || closed == NW_ERR_CLOSED);
    for (int rank = 1; me.rank == 0 && rank < RANKS; rank++) CHECK(!children[rank] || ending_of(children[rank]) == 0);
}

#endif
