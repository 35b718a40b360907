// NW_BACKGROUND_PROGRESS. `meet` makes no call, so whatever moves while a side is in it, that side's thread moves.
#include "check.h"

#include <dirent.h>

#define KEY 77

static void regions_are_served(side_t *side) {
    nw_endpoint_t *it = side->endpoint;
    unsigned char *sent = patterned(LONG, 1), *back = malloc(LONG);
    uint64_t two = 2, old;
    const nw_atomic_t add = {sizeof add, 0, NW_OP_ADD, NW_TYPE_UINT64, 1, &two, NULL, &old};
    nw_region_t region;
    meet(side);
    OK(nw_region_open(it, side->peer, KEY, &region, PATIENCE));
    OK(nw_put(it, side->peer, KEY, 0, sent, LONG, 0, PATIENCE));
    OK(nw_get(it, side->peer, KEY, 0, back, LONG, PATIENCE));
    // By now the owner's thread sleeps.
    usleep(100000);
    OK(nw_atomic(it, side->peer, KEY + 1, 0, &add, PATIENCE));
    CHECK(has_pattern(back, LONG, 1) && old == 40);
    meet(side);
    free(sent);
    free(back);
}

static void expose_and_make_no_call(side_t *side) {
    unsigned char *bytes = calloc(1, LONG);
    uint64_t number = 40;
    nw_region_t regions[2];
    OK(nw_region_expose(side->endpoint, KEY, bytes, LONG, NW_ACCESS_READ_WRITE, &regions[0]));
    OK(nw_region_expose(side->endpoint, KEY + 1, &number, 8, NW_ACCESS_READ_WRITE, &regions[1]));
    meet(side);
    meet(side);
    for (int at = 0; at < 2; at++) OK(nw_region_close(side->endpoint, regions[at], PATIENCE));
    CHECK(has_pattern(bytes, LONG, 1) && number == 42);
    free(bytes);
}

static void long_transfers_finish_both_ways(side_t *side) {
    unsigned char *bytes = malloc(4 * LONG);
    meet(side);
    OK(nw_recv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, bytes, 4 * LONG, NULL, PATIENCE));
    OK(nw_send(side->endpoint, side->peer, TAG(2), bytes, 4 * LONG, NULL, PATIENCE));
    meet(side);
    free(bytes);
}

static void start_and_make_no_call(side_t *side) {
    unsigned char *sent = patterned(4 * LONG, 1), *back = malloc(4 * LONG);
    nw_request_t requests[2];
    OK(nw_isend(side->endpoint, side->peer, TAG(1), sent, 4 * LONG, NULL, NULL, &requests[0]));
    OK(nw_irecv(side->endpoint, side->peer, TAG(2), NW_MATCH_EXACT, back, 4 * LONG, NULL, &requests[1]));
    meet(side);
    meet(side);
    for (int at = 0; at < 2; at++) OK(nw_wait(side->endpoint, requests[at], NULL, PATIENCE));
    CHECK(has_pattern(back, 4 * LONG, 1));
    free(sent);
    free(back);
}

static int count_threads(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) count += *task->d_name != '.';
    closedir(tasks);
    return count;
}

static void the_thread_is_a_choice_and_ends_at_closing(void) {
    nw_endpoint_t *without, *with;
    nw_job_t *job;
    int before = count_threads();
    OK(nw_open(NULL, NW_THREAD_SAFE, &without));
    int each = count_threads() - before;
    OK(nw_open(NULL, NW_THREAD_SAFE | NW_BACKGROUND_PROGRESS, &with));
    OK(nw_job_open(NULL, NW_BACKGROUND_PROGRESS, &job));
    CHECK(count_threads() == before + 3 * each + 2);
    REFUSES("nw_poll", nw_arm(with));
    OK(nw_job_close(job));
    OK(nw_close(with));
    OK(nw_close(without));
    // The kernel lists a thread for a moment after it has been joined.
    while (count_threads() != before) usleep(1000);
}

static void a_forked_child_can_close_the_endpoint(side_t *side) {
    pid_t child = fork_with_deadline();
    if (child == 0) {
        REFUSES("forked", nw_progress(side->endpoint));
        OK(nw_close(side->endpoint));
        // What the parent's threads had is out of the child's reach, and would count as leaked.
        _exit(0);
    }
    CHECK(ending_of(child) == 0);
    expose_and_make_no_call(side);
}

CASES(PAIR(regions_are_served, expose_and_make_no_call),
      PAIR(long_transfers_finish_both_ways, start_and_make_no_call),
      PAIR(a_forked_child_can_close_the_endpoint, regions_are_served),
      ALONE(the_thread_is_a_choice_and_ends_at_closing))
