// Jobs. The example runtime covers those that a launcher starts.
#include "interrupt.h"
#include "job.h"

static void ranks_pass_a_ring_and_a_barrier(void) {
    nw_job_info_t info = NW_INIT(nw_job_info_t);
    pid_t children[RANKS];
    nw_job_t *job = join(&info, children);
    side_t next = {.endpoint = info.endpoint, .peer = info.peers[(info.rank + 1) % RANKS]};
    if (info.rank == 0) {
        // No other rank enters before it has had its word.
        GIVES(NW_ERR_TIMED_OUT, nw_job_barrier(job, MOMENT));
        SAYS("rank 2");
        send_word(&next, 1, info.rank);
    }
    nw_status_t status = NW_INIT(nw_status_t);
    uint64_t word;
    uint32_t sender;
    OK(nw_recv(info.endpoint, NW_ANY_PEER, TAG(0), NW_MATCH_ANY, &word, sizeof word, &status, PATIENCE));
    OK(nw_job_rank_of(job, status.peer, &sender));
    CHECK(sender == word && (sender + 1) % RANKS == info.rank);
    check_route(info.endpoint, status.peer);
    if (info.rank != 0) send_word(&next, 1, info.rank);
    for (int round = 0; round < 10; round++) OK(nw_job_barrier(job, PATIENCE));
    OK(nw_job_close(job));
    for (int rank = 1; info.rank == 0 && rank < RANKS; rank++) CHECK(ending_of(children[rank]) == 0);
}

static void a_barrier_that_is_interrupted_goes_on(void) {
    nw_job_info_t info = NW_INIT(nw_job_info_t);
    pid_t children[RANKS];
    nw_job_t *job = join(&info, children);
    side_t other = {.endpoint = info.endpoint, .peer = info.peers[info.rank == 0]};
    // Rank 1 does not enter before it has had its word.
    if (info.rank == 0) {
        IS_INTERRUPTED(info.endpoint, nw_job_barrier(job, PATIENCE));
        send_word(&other, 1, 0);
        check_route(info.endpoint, other.peer);
    }
    if (info.rank == 1) recv_word(&other, 1);
    for (int round = 0; round < 3; round++) OK(nw_job_barrier(job, PATIENCE));
    OK(nw_job_close(job));
    for (int rank = 1; info.rank == 0 && rank < RANKS; rank++) CHECK(ending_of(children[rank]) == 0);
}

static void a_barrier_fails_when_a_rank_has_left(void) {
    nw_job_info_t info = NW_INIT(nw_job_info_t);
    pid_t children[RANKS];
    nw_job_t *job = join(&info, children);
    OK(nw_job_barrier(job, PATIENCE));
    if (info.rank != 1) {
        GIVES(NW_ERR_CLOSED, nw_job_barrier(job, PATIENCE));
        SAYS("rank 1");
    }
    nw_result_t closed = nw_job_close(job);
    CHECK(closed == NW_OK || closed == NW_ERR_CLOSED);
    for (int rank = 1; info.rank == 0 && rank < RANKS; rank++) CHECK(ending_of(children[rank]) == 0);
}

static void with_no_launcher_there_is_one_rank(void) {
    nw_job_info_t info = NW_INIT(nw_job_info_t);
    nw_job_t *job, *none;
    uint32_t rank;
    OK(nw_job_open(NULL, mode(), &job));
    OK(nw_job_info(job, &info));
    CHECK(info.rank == 0 && info.size == 1);
    REFUSES("nw_job_close", nw_close(info.endpoint));
    REFUSES("not a rank", nw_job_rank_of(job, NW_ANY_PEER, &rank));
    REFUSES("rank", nw_job_join(NULL, 0, 2, 2, "127.0.0.1:1", &none));
    CHECK(none == NULL);
    OK(nw_job_barrier(job, 0));
    OK(nw_job_close(job));
}

CASES(ALONE(ranks_pass_a_ring_and_a_barrier),
      ALONE(a_barrier_that_is_interrupted_goes_on),
      ALONE(a_barrier_fails_when_a_rank_has_left),
      ALONE(with_no_launcher_there_is_one_rank))
