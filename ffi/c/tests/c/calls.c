// Calls and notifications.
#include "check.h"

enum { ECHO, FAIL_WITH_404, DROP, KEEP, RELEASE, UNKNOWN };

static const size_t SIZES[] = {0, 8, 1025, 100000, LONG};

static nw_endpoint_info_t state_of(nw_endpoint_t *endpoint) {
    nw_endpoint_info_t info = NW_INIT(nw_endpoint_info_t);
    OK(nw_endpoint_info(endpoint, &info));
    return info;
}

static nw_result_t echo(void *context, nw_endpoint_t *endpoint, const nw_incoming_call_t *incoming) {
    (void)context;
    return nw_reply(endpoint, incoming->call, incoming->payload, incoming->length);
}

static nw_result_t fail_with_404(void *context, nw_endpoint_t *endpoint, const nw_incoming_call_t *incoming) {
    (void)context;
    return nw_reply_error(endpoint, incoming->call, 404, "no\nrow");
}

static nw_result_t drop(void *context, nw_endpoint_t *endpoint, const nw_incoming_call_t *incoming) {
    (void)context, (void)endpoint, (void)incoming;
    return NW_OK;
}

static nw_result_t keep(void *kept, nw_endpoint_t *endpoint, const nw_incoming_call_t *incoming) {
    (void)endpoint;
    *(nw_call_t *)kept = incoming->call;
    return NW_KEEP_CALL;
}

// Answers the kept call with this one's payload.
static nw_result_t release(void *kept, nw_endpoint_t *endpoint, const nw_incoming_call_t *incoming) {
    CHECK(incoming->flags == NW_INCOMING_NOTIFICATION && state_of(endpoint).calls_taken == 2);
    OK(nw_reply(endpoint, *(nw_call_t *)kept, incoming->payload, incoming->length));
    REFUSES("no such call", nw_drop_call(endpoint, *(nw_call_t *)kept));
    return NW_OK;
}

static void serve(side_t *side) {
    static const nw_handler_t handlers[] = {echo, fail_with_404, drop, keep, release};
    nw_call_t kept = NW_NO_CALL;
    for (nw_event_t event = NW_EVENT_NONE; event != NW_EVENT_ENDED;) {
        nw_status_t status = NW_INIT(nw_status_t);
        nw_incoming_call_t incoming = NW_INIT(nw_incoming_call_t);
        OK(nw_wait_next(side->endpoint, NULL, NULL, &event, &status, &incoming, PATIENCE));
        CHECK(status.peer == side->peer && (event == NW_EVENT_CALL) == (incoming.call != NW_NO_CALL));
        if (event == NW_EVENT_CALL) CHECK(nw_dispatch(side->endpoint, &incoming, handlers, COUNT(handlers), &kept) >= 0);
    }
    nw_endpoint_info_t left = state_of(side->endpoint);
    CHECK(left.calls_taken == 0 && left.calls_waiting == 0 && left.bytes_kept == 0);
}

static void replies_of_every_size_come_back(side_t *side) {
    for (size_t at = 0; at < COUNT(SIZES); at++) {
        void *bytes = patterned(SIZES[at], 1), *reply;
        size_t length;
        OK(nw_call(side->endpoint, side->peer, ECHO, bytes, SIZES[at], &reply, &length, PATIENCE));
        CHECK(reply && length == SIZES[at] && has_pattern(reply, length, 1));
        OK(nw_call(side->endpoint, side->peer, ECHO, bytes, SIZES[at], NULL, NULL, PATIENCE));
        free(bytes), free(reply);
    }
}

static void many_are_in_flight_and_collected_in_every_way(side_t *side) {
    void *replies[COUNT(SIZES)];
    nw_request_t requests[COUNT(SIZES)];
    for (size_t at = 0; at < COUNT(SIZES); at++) {
        void *bytes = patterned(SIZES[at], at);
        OK(nw_icall(side->endpoint, side->peer, ECHO, bytes, SIZES[at], &replies[at], PATIENCE, &replies[at],
                    &requests[at]));
        free(bytes);
    }
    for (size_t turn = 0; turn < COUNT(SIZES); turn++) {
        nw_status_t status = NW_INIT(nw_status_t);
        nw_incoming_call_t incoming = NW_INIT(nw_incoming_call_t);
        nw_event_t event = NW_EVENT_NONE;
        size_t count;
        if (turn == 0) OK(nw_wait(side->endpoint, requests[COUNT(SIZES) - 1], &status, PATIENCE));
        if (turn == 1) OK(nw_wait_any(side->endpoint, requests, 2, &count, &status, PATIENCE));
        if (turn == 2) OK(nw_poll(side->endpoint, &status, 1, &count, PATIENCE));
        while (turn > 2 && event != NW_EVENT_CALL_DONE)
            OK(nw_wait_next(side->endpoint, NULL, NULL, &event, &status, &incoming, PATIENCE));
        size_t at = (void **)status.context - replies;
        CHECK(status.result == NW_OK && status.request == requests[at] && status.tag_bits == ECHO);
        CHECK(status.length == SIZES[at] && has_pattern(replies[at], SIZES[at], at));
        free(replies[at]);
    }
}

static void an_error_is_a_reply(side_t *side) {
    void *reply = side;
    GIVES(NW_ERR_REMOTE, nw_call(side->endpoint, side->peer, FAIL_WITH_404, "", 0, &reply, NULL, PATIENCE));
    CHECK(!reply && nw_last_code() == 404 && strcmp(nw_last_reason(), "no\\nrow") == 0);
    GIVES(NW_ERR_REMOTE, nw_call(side->endpoint, side->peer, DROP, "", 0, &reply, NULL, PATIENCE));
    SAYS("dropped the call");
    GIVES(NW_ERR_REMOTE, nw_call(side->endpoint, side->peer, UNKNOWN, "", 0, &reply, NULL, PATIENCE));
    SAYS("no handler");
    CHECK(nw_last_code() == NW_NO_CODE);
    REFUSES("does not know the peer", nw_icall(side->endpoint, 12345, ECHO, "", 0, &reply, PATIENCE, NULL, NULL));
    CHECK(*nw_last_reason() == 0);
}

static void a_late_reply_is_dropped_and_the_link_lives(side_t *side) {
    void *bytes = patterned(LONG, 1), *reply;
    GIVES(NW_ERR_TIMED_OUT, nw_call(side->endpoint, side->peer, KEEP, "", 0, &reply, NULL, MOMENT));
    OK(nw_notify(side->endpoint, side->peer, RELEASE, bytes, LONG, PATIENCE));

    nw_request_t call, notification;
    OK(nw_icall(side->endpoint, side->peer, KEEP, "", 0, &reply, MOMENT, NULL, &call));
    GIVES(NW_ERR_TIMED_OUT, nw_wait(side->endpoint, call, NULL, PATIENCE));
    OK(nw_inotify(side->endpoint, side->peer, RELEASE, bytes, LONG, PATIENCE, NULL, &notification));
    free(bytes);
    OK(nw_wait(side->endpoint, notification, NULL, PATIENCE));

    OK(nw_call(side->endpoint, side->peer, ECHO, "", 0, NULL, NULL, PATIENCE));
    CHECK(!reply && state_of(side->endpoint).messages_held == 0);
}

static void take_one_and_close(side_t *side) {
    nw_incoming_call_t incoming = NW_INIT(nw_incoming_call_t);
    GIVES(NW_AGAIN, nw_next_call(side->endpoint, &incoming, 0));
    meet(side);
    OK(nw_next_call(side->endpoint, &incoming, PATIENCE));
    CHECK(incoming.method == 9 && incoming.peer == side->peer && incoming.length == 2 && incoming.flags == 0);
    CHECK(memcmp(incoming.payload, "hi", 2) == 0);
}

static void a_server_that_closes_frees_the_call_and_fails_it(side_t *side) {
    meet(side);
    GIVES(NW_ERR_CLOSED, nw_call(side->endpoint, side->peer, 9, "hi", 2, NULL, NULL, PATIENCE));
}

CASES(PAIR(replies_of_every_size_come_back, serve), PAIR(many_are_in_flight_and_collected_in_every_way, serve),
      PAIR(an_error_is_a_reply, serve), PAIR(a_late_reply_is_dropped_and_the_link_lives, serve),
      PAIR(a_server_that_closes_frees_the_call_and_fails_it, take_one_and_close))
