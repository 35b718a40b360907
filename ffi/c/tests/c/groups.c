// Making groups, using several at once, and how they fail.
#include "group.h"

#include <pthread.h>

static nw_group_t another_world(void) {
    nw_group_t group;
    OK(nw_group_new(me.endpoint, me.peers, RANKS, &group));
    return group;
}

static nw_group_info_t who_is_in(nw_group_t group) {
    nw_group_info_t info = NW_INIT(nw_group_info_t);
    OK(nw_group_info(me.endpoint, group, &info));
    CHECK(info.peers[info.rank] == me.peers[me.rank]);
    return info;
}

static void groups_are_listed_split_and_freed(void) {
    enter();
    nw_group_info_t info = who_is_in(world);
    CHECK(info.size == RANKS && memcmp(info.peers, me.peers, RANKS * sizeof *me.peers) == 0);

    nw_group_t turned, part, none = 1;
    nw_peer_t peers[] = {me.peers[2], me.peers[0], me.peers[1], me.peers[2]};
    OK(nw_group_new(me.endpoint, peers, RANKS, &turned));
    CHECK(who_is_in(turned).rank == (me.rank + 1) % RANKS);
    uint32_t first = me.rank;
    OK(run(turned, CALL(BROADCAST, .type = NW_TYPE_UINT32, .buffer = &first, .count = 1)));
    CHECK(first == 2);

    OK(nw_group_split(me.endpoint, world, me.rank == 1 ? NW_NO_COLOR : 7, -(int64_t)me.rank, &part, PATIENCE));
    CHECK((part == NW_NO_GROUP) == (me.rank == 1));
    if (part != NW_NO_GROUP) {
        info = who_is_in(part);
        CHECK(info.size == 2 && info.peers[0] == me.peers[2] && sum_over(part, 10 + me.rank) == 22);
    }
    OK(nw_group_free(me.endpoint, part));

    REFUSES("twice", nw_group_new(me.endpoint, peers, COUNT(peers), &none));
    CHECK(none == NW_NO_GROUP);
    REFUSES("not in the list", nw_group_new(me.endpoint, &me.peers[me.rank == 0], 1, &none));
    REFUSES("not in the list", nw_group_new(me.endpoint, NULL, 0, &none));
    REFUSES("`peers` is NULL", nw_group_new(me.endpoint, NULL, 1, &none));
    REFUSES("peer", nw_group_new(me.endpoint, (nw_peer_t[]){me.peers[me.rank], NW_ANY_PEER}, 2, &none));
    REFUSES("`group` is NULL", nw_group_new(me.endpoint, me.peers, RANKS, NULL));
    REFUSES("`color`", nw_group_split(me.endpoint, world, -2, 0, &none, PATIENCE));
    REFUSES("`part` is NULL", nw_group_split(me.endpoint, world, 0, 0, NULL, PATIENCE));
    REFUSES("`survivors` is NULL", nw_group_shrink(me.endpoint, world, NULL, PATIENCE));
    REFUSES("`info` is NULL", nw_group_info(me.endpoint, world, NULL));

    nw_endpoint_t *other = open_endpoint();
    REFUSES("no such group", nw_collective(other, world, &BARRIER, PATIENCE));
    OK(nw_close(other));

    // Only rank 0 has a new handle, and yet the ranks meet.
    nw_group_t stale = me.rank == 0 ? world : turned;
    OK(nw_group_free(me.endpoint, stale));
    if (me.rank == 0) OK(nw_job_group(job, &world));
    REFUSES("no such group", run(stale, BARRIER));
    REFUSES("no such group", run(NW_NO_GROUP, BARRIER));
    REFUSES("no such group", nw_icollective(me.endpoint, stale, &BARRIER, PATIENCE, NULL, NULL));
    REFUSES("no such group", nw_group_info(me.endpoint, stale, &info));
    REFUSES("no such group", nw_group_split(me.endpoint, stale, 0, 0, &none, PATIENCE));
    REFUSES("no such group", nw_group_shrink(me.endpoint, stale, &none, PATIENCE));
    REFUSES("no such group", nw_group_free(me.endpoint, stale));
    leave(world);
}

static void *sum_often(void *group) {
    for (int32_t round = 0; round < 20; round++) CHECK(sum_over(*(nw_group_t *)group, round) == RANKS * round);
    return NULL;
}

static void several_groups_work_at_once(void) {
    enter();
    enum { GROUPS = 3, EACH = 2, ITEMS = 20001 };
    static int32_t numbers[GROUPS][EACH][ITEMS];
    nw_group_t groups[GROUPS];
    for (int group = 0; group < GROUPS; group++) groups[group] = another_world();
    if (mode() == NW_THREAD_SAFE) {
        pthread_t threads[GROUPS];
        for (int at = 0; at < GROUPS; at++) CHECK(pthread_create(&threads[at], NULL, sum_often, &groups[at]) == 0);
        for (int at = 0; at < GROUPS; at++) CHECK(pthread_join(threads[at], NULL) == 0);
    }

    // Each rank begins with another group, and frees each while its collectives are under way.
    for (int step = 0; step < GROUPS; step++) {
        int group = (step + me.rank) % GROUPS;
        for (int turn = 0; turn < EACH; turn++) {
            for (int at = 0; at < ITEMS; at++) numbers[group][turn][at] = at + 10 * group + turn;
            start(groups[group], SUM(numbers[group][turn], ITEMS), &groups[group]);
        }
        OK(nw_group_free(me.endpoint, groups[group]));
    }
    int ended[GROUPS] = {0};
    for (int left = GROUPS * EACH; left > 0; left--) {
        nw_status_t status = NW_INIT(nw_status_t);
        size_t count;
        OK(nw_poll(me.endpoint, &status, 1, &count, PATIENCE));
        OK(status.result);
        int group = (nw_group_t *)status.context - groups, turn = ended[group]++;
        for (int at = 0; at < ITEMS; at++) CHECK(numbers[group][turn][at] == RANKS * (at + 10 * group + turn));
    }

    nw_request_t barrier = start(world, BARRIER, NULL);
    nw_status_t status = NW_INIT(nw_status_t);
    nw_incoming_call_t incoming = NW_INIT(nw_incoming_call_t);
    nw_event_t event;
    do OK(nw_wait_next(me.endpoint, NULL, NULL, &event, &status, &incoming, PATIENCE));
    while (event == NW_EVENT_ARRIVED);
    CHECK(event == NW_EVENT_COLLECTIVE_DONE && status.request == barrier && status.result == NW_OK);
    leave(world);
}

static void a_failure_reaches_every_rank_of_its_group_alone(void) {
    enter();
    int32_t numbers[2] = {5, 6};
    nw_group_t group = another_world();
    GIVES(NW_ERR_MISMATCH, run(group, SUM(numbers, me.rank == 2 ? 2 : 1)));
    SAYS("called allreduce (sum) of 1 i32, but rank 2");
    SAYS("called allreduce (sum) of 2 i32");
    CHECK(numbers[0] == 5 && numbers[1] == 6);
    GIVES(NW_ERR_MISMATCH, run(group, BARRIER));

    // Rank 0 gives up before the others enter.
    for (int way = 0; way < 4; way++) {
        const nw_result_t own[] = {NW_ERR_CANCELLED, NW_ERR_INTERRUPTED, NW_ERR_TIMED_OUT, NW_ERR_TIMED_OUT};
        nw_request_t request = NW_NO_REQUEST;
        group = another_world();
        OK(run(group, BARRIER));
        OK(run(world, BARRIER));
        if (me.rank == 0) {
            if (way == 0) OK(nw_cancel(me.endpoint, request = start(group, BARRIER, NULL)));
            if (way == 1) nw_interrupt(me.endpoint);
            if (way == 2) OK(nw_icollective(me.endpoint, group, &BARRIER, MOMENT, NULL, &request));
            GIVES(own[way], request ? nw_wait(me.endpoint, request, NULL, PATIENCE)
                                    : nw_collective(me.endpoint, group, &BARRIER, way == 3 ? MOMENT : PATIENCE));
        }
        OK(run(world, BARRIER));
        if (me.rank != 0) GIVES(way < 2 ? NW_ERR_ABORTED : NW_ERR_TIMED_OUT, run(group, BARRIER));
        if (way >= 2) SAYS("had not entered");
    }
    leave(world);
}

static void the_survivors_go_on_without_a_dead_rank(void) {
    enter();
    nw_group_t second = another_world(), survivors;
    // This connects each rank to all the others, so each sees the death for itself.
    OK(nw_group_shrink(me.endpoint, world, &survivors, PATIENCE));
    CHECK(who_is_in(survivors).size == RANKS);
    side_t zero = {.endpoint = me.endpoint, .peer = me.peers[0]};
    if (me.rank != 0) send_word(&zero, 1, 0);
    if (me.rank == 1) idle(&zero);
    if (me.rank == 0) {
        for (int rank = 1; rank < RANKS; rank++) recv_word(&(side_t){.endpoint = me.endpoint, .peer = me.peers[rank]}, 1);
        kill_child(&(side_t){.child = children[1]});
        children[1] = 0;
    }

    GIVES(NW_ERR_DIED, run(world, BARRIER));
    SAYS("rank 1");
    nw_status_t status = NW_INIT(nw_status_t);
    uint32_t lost;
    OK(nw_group_rank_of(me.endpoint, world, nw_last_peer(), &lost));
    CHECK(lost == 1);
    GIVES(NW_ERR_DIED, nw_wait(me.endpoint, start(second, BARRIER, NULL), &status, PATIENCE));
    CHECK(status.peer == me.peers[1]);

    OK(nw_group_shrink(me.endpoint, world, &survivors, PATIENCE));
    nw_group_info_t info = who_is_in(survivors);
    CHECK(info.size == 2 && info.rank == me.rank / 2 && sum_over(survivors, 10 + me.rank) == 22);
    REFUSES("not a rank", nw_group_rank_of(me.endpoint, survivors, me.peers[1], &lost));
    CHECK(nw_last_peer() == NW_NO_PEER);
    leave(survivors);
}

CASES(ALONE(groups_are_listed_split_and_freed),
      ALONE(several_groups_work_at_once),
      ALONE(a_failure_reaches_every_rank_of_its_group_alone),
      ALONE(the_survivors_go_on_without_a_dead_rank))
