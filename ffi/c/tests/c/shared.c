// Shared buffers.
#include "check.h"

static nw_shared_buffer_t *take_patterned(nw_endpoint_t *endpoint, size_t length, unsigned seed) {
    nw_shared_buffer_t *buffer;
    void *start;
    OK(nw_take_buffer(endpoint, length, &buffer, &start, PATIENCE));
    OK(nw_shared_buffer_truncate(buffer, length + 1));
    for (size_t at = 0; at < length; at++) ((unsigned char *)start)[at] = pattern_at(at, seed);
    return buffer;
}

static void check_and_free(nw_shared_buffer_t *buffer, size_t length, unsigned seed) {
    const void *start;
    size_t found;
    uint32_t is_in_place;
    OK(nw_shared_buffer_data(buffer, &start, &found, &is_in_place));
    CHECK(found == length && has_pattern(start, length, seed));
    CHECK(is_in_place == (strcmp(getenv("NEARWIRE_ROUTES"), "shm") == 0));
    nw_shared_buffer_free(buffer);
}

static void lend_three(side_t *side) {
    nw_shared_buffer_t *buffer = take_patterned(side->endpoint, LONG, 1);
    nw_send_options_t options = NW_INIT(nw_send_options_t);
    options.flags = NW_SEND_SYNC;
    REFUSES("NW_SEND_SYNC", nw_send_buffer(side->endpoint, &side->peer, 1, TAG(1), buffer, &options, PATIENCE));
    REFUSES("peer", nw_isend_buffer(side->endpoint, 12345, TAG(1), buffer, NULL, NULL, NULL));
    options.flags = NW_SEND_DATA, options.data = 9;
    nw_peer_t twice[] = {side->peer, side->peer};
    OK(nw_send_buffer(side->endpoint, twice, COUNT(twice), TAG(1), buffer, &options, PATIENCE));
    REFUSES("has been sent", nw_shared_buffer_truncate(buffer, 1));
    nw_request_t request;
    OK(nw_isend_buffer(side->endpoint, side->peer, TAG(2), buffer, NULL, NULL, &request));
    nw_shared_buffer_free(buffer);
    OK(nw_wait(side->endpoint, request, NULL, PATIENCE));
    nw_endpoint_info_t info = NW_INIT(nw_endpoint_info_t);
    OK(nw_endpoint_info(side->endpoint, &info));
    CHECK(info.pool_bytes == LONG);

    size_t length;
    const void *start;
    buffer = take_patterned(side->endpoint, 100, 1);
    OK(nw_shared_buffer_truncate(buffer, 10));
    OK(nw_shared_buffer_data(buffer, &start, &length, NULL));
    CHECK(length == 10);
    nw_shared_buffer_free(buffer);
}

static void each_receive_gets_a_buffer_that_outlives_its_sender(side_t *side) {
    nw_shared_buffer_t *first, *last, *never;
    nw_request_t request, cancelled;
    nw_status_t status = NW_INIT(nw_status_t);
    OK(nw_irecv_buffer(side->endpoint, NW_ANY_PEER, TAG(2), NW_MATCH_EXACT, &last, &last, &request));
    OK(nw_irecv_buffer(side->endpoint, NW_ANY_PEER, TAG(3), NW_MATCH_EXACT, &never, NULL, &cancelled));
    OK(nw_recv_buffer(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, &first, &status, PATIENCE));
    CHECK(status.length == LONG && status.data == 9);
    void *copy = malloc(LONG);
    OK(nw_recv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, copy, LONG, NULL, PATIENCE));
    CHECK(has_pattern(copy, LONG, 1));
    free(copy);
    OK(nw_wait(side->endpoint, request, &status, PATIENCE));
    CHECK(status.context == &last);
    OK(nw_cancel(side->endpoint, cancelled));
    GIVES(NW_ERR_CANCELLED, nw_wait(side->endpoint, cancelled, NULL, PATIENCE));
    CHECK(!never);
    GIVES(NW_ERR_CLOSED, nw_recv_buffer(side->endpoint, side->peer, TAG(4), NW_MATCH_EXACT, &never, NULL, PATIENCE));
    check_and_free(first, LONG, 1);
    check_and_free(last, LONG, 1);
}

static void a_full_pool_times_out_and_a_buffer_outlives_its_endpoint(void) {
    CHECK(setenv("NEARWIRE_POOL_LIMIT", "1M", 1) == 0);
    nw_endpoint_t *endpoint = open_endpoint();
    nw_shared_buffer_t *all = take_patterned(endpoint, 1 << 20, 2), *more;
    void *start;
    GIVES(NW_ERR_TOO_LARGE, nw_take_buffer(endpoint, LONG, &more, &start, PATIENCE));
    GIVES(NW_ERR_TIMED_OUT, nw_take_buffer(endpoint, 1, &more, &start, MOMENT));
    SAYS("no peer holds any");
    CHECK(!more && !start);
    OK(nw_close(endpoint));
    const void *bytes;
    OK(nw_shared_buffer_data(all, &bytes, NULL, NULL));
    CHECK(has_pattern(bytes, 1 << 20, 2));
    nw_shared_buffer_free(all);
}

CASES(PAIR(each_receive_gets_a_buffer_that_outlives_its_sender, lend_three),
      ALONE(a_full_pool_times_out_and_a_buffer_outlives_its_endpoint))
