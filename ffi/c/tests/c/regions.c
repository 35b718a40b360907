// Regions, puts, gets and atomics. The child owns the regions.
#include "check.h"

#define EXPOSED_KEY 77

static nw_region_info_t region_info(side_t *side, nw_region_t region) {
    nw_region_info_t info = NW_INIT(nw_region_info_t);
    OK(nw_region_info(side->endpoint, region, &info));
    return info;
}

static nw_region_t offer(side_t *side, nw_access_t access) {
    nw_region_t region;
    OK(nw_region_reserve(side->endpoint, LONG, &region));
    nw_region_info_t info = region_info(side, region);
    CHECK(info.access == NW_ACCESS_NONE && info.length == LONG && info.route == NW_REGION_OWN);
    for (size_t at = 0; at < LONG; at++) ((unsigned char *)info.start)[at] = pattern_at(at, 1);
    OK(nw_region_share(side->endpoint, region, access));
    send_word(side, 1, region_info(side, region).key);
    return region;
}

static void offer_writable(side_t *side) {
    offer(side, NW_ACCESS_READ_WRITE);
    idle(side);
}

static nw_region_info_t open_offered(side_t *side, nw_region_t *region) {
    OK(nw_region_open(side->endpoint, side->peer, recv_word(side, 1), region, PATIENCE));
    nw_region_info_t info = region_info(side, *region);
    char why[512];
    OK(nw_region_refusal(side->endpoint, *region, why, sizeof why, NULL));
    if (info_of(side->endpoint, side->peer).route == NW_ROUTE_TCP) {
        CHECK(info.route == NW_REGION_MESSAGES && info.start == NULL && strstr(why, "TCP"));
    } else {
        CHECK(info.route == NW_REGION_MAPPED && has_pattern(info.start, LONG, 1) && *why == 0);
    }
    CHECK(info.owner == side->peer && info.length == LONG);
    return info;
}

static void what_is_put_can_be_got(side_t *side) {
    nw_region_t region;
    uint64_t key = open_offered(side, &region).key;
    unsigned char *sent = patterned(LONG, 2), *back = malloc(LONG);
    OK(nw_get(side->endpoint, side->peer, key, 0, back, LONG, PATIENCE));
    CHECK(has_pattern(back, LONG, 1));
    OK(nw_put(side->endpoint, side->peer, key, 0, sent, 100, 0, PATIENCE));
    OK(nw_iput(side->endpoint, side->peer, key, 100, sent + 100, LONG - 100, NW_DEFERRED, (void *)1, NULL));
    OK(nw_iflush(side->endpoint, side->peer, (void *)2, NULL));
    OK(nw_iget(side->endpoint, side->peer, key, 0, back, LONG, (void *)4, NULL));
    uintptr_t seen = 0;
    for (size_t left = 3, count; left > 0; left--) {
        nw_status_t status = NW_INIT(nw_status_t);
        OK(nw_poll(side->endpoint, &status, 1, &count, PATIENCE));
        CHECK(status.result == NW_OK && status.peer == side->peer);
        seen |= (uintptr_t)status.context;
    }
    CHECK(seen == 7 && has_pattern(back, LONG, 2));
    OK(nw_region_close(side->endpoint, region, PATIENCE));
    REFUSES("no such region", nw_region_close(side->endpoint, region, PATIENCE));
    free(sent);
    free(back);
}

// Two numbers are 12 at first. They must be `result` after the operation, and their neighbour untouched.
#define TRY(c_type, type_name, op_name, operand, result) \
    do { \
        c_type numbers[3] = {12, 12, 12}, operands[2] = {operand, operand}, old[2] = {0}; \
        OK(nw_put(side->endpoint, side->peer, key, 8, numbers, sizeof numbers, 0, PATIENCE)); \
        nw_atomic_t atomic = {sizeof atomic, 0, NW_OP_##op_name, NW_TYPE_##type_name, 2, operands, numbers, old}; \
        OK(nw_atomic(side->endpoint, side->peer, key, 8, &atomic, PATIENCE)); \
        OK(nw_get(side->endpoint, side->peer, key, 8, numbers, sizeof numbers, PATIENCE)); \
        CHECK(old[0] == 12 && old[1] == 12 && numbers[0] == (result) && numbers[1] == (result) && numbers[2] == 12); \
    } while (0)

static void each_operation_and_type_is_the_one_named(side_t *side) {
    nw_region_t region;
    uint64_t key = open_offered(side, &region).key;
    TRY(int32_t, INT32, LOAD, 5, 12);
    TRY(int32_t, INT32, SWAP, 5, 5);
    TRY(int32_t, INT32, COMPARE_SWAP, 5, 5);
    TRY(int32_t, INT32, AND, 5, 4);
    TRY(int32_t, INT32, OR, 5, 13);
    TRY(int32_t, INT32, XOR, 5, 9);
    TRY(int8_t, INT8, MIN, -1, -1);
    TRY(int16_t, INT16, MIN, -1, -1);
    TRY(int32_t, INT32, MIN, -1, -1);
    TRY(int64_t, INT64, MIN, -1, -1);
    TRY(uint8_t, UINT8, MAX, UINT8_MAX, UINT8_MAX);
    TRY(uint16_t, UINT16, MAX, UINT16_MAX, UINT16_MAX);
    TRY(uint32_t, UINT32, MAX, UINT32_MAX, UINT32_MAX);
    TRY(uint64_t, UINT64, MAX, UINT64_MAX, UINT64_MAX);
    TRY(float, FLOAT, ADD, 0.5, 12.5);
    TRY(double, DOUBLE, ADD, 0.5, 12.5);
}

static void offer_frozen_then_close(side_t *side) {
    nw_region_t region = offer(side, NW_ACCESS_FROZEN);
    CHECK(has_pattern(region_info(side, region).start, LONG, 1));
    REFUSES("only once", nw_region_share(side->endpoint, region, NW_ACCESS_READ_WRITE));
    recv_word(side, 2);
    OK(nw_region_close(side->endpoint, region, PATIENCE));
    send_word(side, 3, 0);
    idle(side);
}

static void a_refused_access_leaves_the_link_alive(side_t *side) {
    nw_region_t region, none;
    nw_region_info_t info = open_offered(side, &region);
    uint64_t word = 0;
    CHECK(info.access == NW_ACCESS_FROZEN);
    GIVES(NW_ERR_DENIED, nw_put(side->endpoint, side->peer, info.key, 0, &word, 8, 0, PATIENCE));
    SAYS("read-only");
    GIVES(NW_ERR_DENIED, nw_get(side->endpoint, side->peer, info.key, LONG - 7, &word, 8, PATIENCE));
    GIVES(NW_ERR_DENIED, nw_region_open(side->endpoint, side->peer, info.key + 1, &none, PATIENCE));
    CHECK(none == NW_NO_REGION && word == 0);
    OK(nw_put(side->endpoint, side->peer, info.key + 1, 0, &word, 8, NW_DEFERRED, PATIENCE));
    GIVES(NW_ERR_DENIED, nw_flush(side->endpoint, side->peer, PATIENCE));
    send_word(side, 2, 0);
    recv_word(side, 3);
    GIVES(NW_ERR_DENIED, nw_get(side->endpoint, side->peer, info.key, 0, &word, 8, PATIENCE));
    CHECK(!info.start || has_pattern(info.start, LONG, 1));
}

static void expose_everything(side_t *side) {
    nw_region_t region;
    uint64_t *counter = calloc(1, sizeof *counter);
    OK(nw_region_expose(side->endpoint, EXPOSED_KEY, NULL, SIZE_MAX, NW_ACCESS_READ_WRITE, &region));
    send_word(side, 1, (uintptr_t)counter);
    recv_word(side, 2);
    CHECK(*counter == 100);
    OK(nw_region_close(side->endpoint, region, PATIENCE));
    free(counter);
    send_word(side, 3, 0);
    idle(side);
}

static void exposed_memory_is_reached_by_address_until_it_is_closed(side_t *side) {
    uint64_t address = recv_word(side, 1), one = 1, old;
    nw_atomic_t add = {sizeof add, NW_DEFERRED, NW_OP_ADD, NW_TYPE_UINT64, 1, &one, NULL, NULL};
    for (int count = 0; count < 99; count++) OK(nw_atomic(side->endpoint, side->peer, EXPOSED_KEY, address, &add, PATIENCE));
    nw_request_t request;
    nw_region_t region;
    add.results = &old;
    OK(nw_iatomic(side->endpoint, side->peer, EXPOSED_KEY, address, &add, NULL, &request));
    OK(nw_wait(side->endpoint, request, NULL, PATIENCE));
    CHECK(old == 99);
    OK(nw_region_iopen(side->endpoint, side->peer, EXPOSED_KEY, &region, NULL, &request));
    OK(nw_wait(side->endpoint, request, NULL, PATIENCE));
    CHECK(region_info(side, region).route == NW_REGION_MESSAGES && region_info(side, region).length == SIZE_MAX);
    send_word(side, 2, 0);
    recv_word(side, 3);
    GIVES(NW_ERR_DENIED, nw_atomic(side->endpoint, side->peer, EXPOSED_KEY, address, &add, PATIENCE));
}

static void an_owner_that_makes_no_call_times_out(side_t *side) {
    nw_region_t region;
    uint64_t *word = malloc(sizeof *word);
    GIVES(NW_ERR_TIMED_OUT, nw_region_open(side->endpoint, side->peer, 1, &region, MOMENT));
    GIVES(NW_ERR_TIMED_OUT, nw_get(side->endpoint, side->peer, 1, 0, word, sizeof *word, MOMENT));
    SAYS("a get from peer");
    GIVES(NW_ERR_ABANDONED, nw_put(side->endpoint, side->peer, 1, 0, "word", 4, 0, MOMENT));
    free(word);
    meet(side);
    (void)nw_close(side->endpoint);
    side->endpoint = NULL;
}

static void wrong_arguments_are_refused(side_t *side) {
    nw_endpoint_t *it = side->endpoint;
    nw_region_t region;
    float number = 1;
    GIVES(NW_ERR_SYSTEM, nw_region_reserve(it, (size_t)1 << 60, &region));
    REFUSES("NULL", nw_region_reserve(it, 1, NULL));
    REFUSES("NW_ACCESS_", nw_region_expose(it, 1, &number, 4, 9, &region));
    REFUSES("frozen", nw_region_expose(it, 1, &number, 4, NW_ACCESS_FROZEN, &region));
    OK(nw_region_reserve(it, 1, &region));
    REFUSES("NW_ACCESS_", nw_region_share(it, region, NW_ACCESS_NONE));
    OK(nw_region_share(it, region, NW_ACCESS_READ_ONLY));
    REFUSES("NULL", nw_region_info(it, region, NULL));
    REFUSES("NULL", nw_region_open(it, side->peer, 1, NULL, 0));
    REFUSES("NULL", nw_put(it, side->peer, 1, 0, NULL, 4, 0, 0));
    REFUSES("NULL", nw_iget(it, side->peer, 1, 0, NULL, 4, NULL, NULL));
    REFUSES("0x2", nw_put(it, side->peer, 1, 0, &number, 4, 2, 0));
    REFUSES("does not know", nw_flush(it, NW_ANY_PEER, 0));
    REFUSES("NULL", nw_atomic(it, side->peer, 1, 0, NULL, 0));
    const struct {
        const char *words;
        nw_op_t op;
        nw_type_t type;
        size_t count;
    } wrongs[] = {{"NW_OP_", 0, NW_TYPE_FLOAT, 1},
                  {"NW_TYPE_", NW_OP_ADD, 11, 1},
                  {"integers", NW_OP_XOR, NW_TYPE_FLOAT, 1},
                  {"`expected` is NULL", NW_OP_COMPARE_SWAP, NW_TYPE_FLOAT, 1},
                  {"negative", NW_OP_ADD, NW_TYPE_FLOAT, (size_t)-1}};
    for (size_t at = 0; at < COUNT(wrongs); at++) {
        nw_atomic_t atomic = {sizeof atomic, 0, wrongs[at].op, wrongs[at].type, wrongs[at].count, &number, NULL, NULL};
        REFUSES(wrongs[at].words, nw_atomic(it, side->peer, 1, 0, &atomic, 0));
    }
}

CASES(PAIR(what_is_put_can_be_got, offer_writable),
      PAIR(each_operation_and_type_is_the_one_named, offer_writable),
      PAIR(a_refused_access_leaves_the_link_alive, offer_frozen_then_close),
      PAIR(exposed_memory_is_reached_by_address_until_it_is_closed, expose_everything),
      PAIR(an_owner_that_makes_no_call_times_out, meet),
      PAIR(wrong_arguments_are_refused, idle))
