// Non-blocking operations, their collection, and event loops.
#include "check.h"

#include <poll.h>

static nw_request_t start_recv(side_t *side, uint64_t tag, uint64_t *word) {
    nw_request_t request;
    OK(nw_irecv(side->endpoint, side->peer, TAG(tag), NW_MATCH_EXACT, word, sizeof *word, word, &request));
    return request;
}

// Answers each word with a message that has the word as its tag and its payload.
static void send_on_demand(side_t *side) {
    uint64_t tag;
    while (nw_recv(side->endpoint, side->peer, TAG(0), NW_MATCH_EXACT, &tag, sizeof tag, NULL, PATIENCE) == NW_OK)
        send_word(side, tag, tag);
    SAYS("closed");
}

static void a_request_is_collected_once_with_its_context(side_t *side) {
    nw_status_t status = NW_INIT(nw_status_t);
    uint64_t word, tag = 5;
    nw_request_t receive = start_recv(side, tag, &word), send;
    GIVES(NW_AGAIN, nw_test(side->endpoint, receive, &status));
    GIVES(NW_AGAIN, nw_wait(side->endpoint, receive, &status, MOMENT));
    OK(nw_isend(side->endpoint, side->peer, TAG(0), &tag, sizeof tag, NULL, (void *)UINTPTR_MAX, &send));
    nw_result_t result;
    while ((result = nw_test(side->endpoint, receive, &status)) == NW_AGAIN) {}
    OK(result);
    CHECK(word == 5 && status.context == &word && status.request == receive && status.length == sizeof word);
    OK(nw_wait(side->endpoint, send, &status, NW_FOREVER));
    CHECK(status.context == (void *)UINTPTR_MAX && status.peer == side->peer && status.length == sizeof tag);

    nw_request_t in_its_place = start_recv(side, 6, &word);
    REFUSES("no such request", nw_wait(side->endpoint, send, NULL, NW_FOREVER));
    REFUSES("no such request", nw_cancel(side->endpoint, send));
    GIVES(NW_AGAIN, nw_test(side->endpoint, in_its_place, NULL));
    OK(nw_close(side->endpoint));
    side->endpoint = NULL;
}

static void a_batch_is_in_the_order_of_ending(side_t *side) {
    enum { MANY = 100 };
    uint64_t words[MANY + 1];
    nw_request_t requests[MANY + 1];
    for (int tag = 1; tag <= MANY; tag++) requests[tag] = start_recv(side, tag, &words[tag]);
    for (int tag = MANY; tag >= 1; tag--) send_word(side, 0, tag);
    // One that is collected by name leaves the batch.
    OK(nw_wait(side->endpoint, requests[MANY / 2], NULL, PATIENCE));
    nw_status_t batch[7] = {NW_INIT(nw_status_t)};
    size_t count;
    for (uint64_t next = MANY; next >= 1;) {
        OK(nw_poll(side->endpoint, batch, COUNT(batch), &count, PATIENCE));
        for (size_t at = 0; at < count; at++, next--) {
            next -= next == MANY / 2;
            CHECK(batch[at].context == &words[next] && words[next] == next && batch[at].request == requests[next]);
        }
    }
    GIVES(NW_AGAIN, nw_poll(side->endpoint, batch, COUNT(batch), &count, MOMENT));
    CHECK(count == 0);
    if (!mode()) REFUSES("no request", nw_poll(side->endpoint, batch, COUNT(batch), &count, NW_FOREVER));
}

static void requests_that_end_during_a_blocking_send_are_kept(side_t *side) {
    uint64_t word;
    nw_request_t request = start_recv(side, 1, &word);
    unsigned char *bytes = patterned(LONG, 0);
    meet(side);
    OK(nw_send(side->endpoint, side->peer, TAG(2), bytes, LONG, NULL, PATIENCE));
    free(bytes);
    OK(nw_test(side->endpoint, request, NULL));
    CHECK(word == 11);
}

static void send_before_receiving(side_t *side) {
    unsigned char *bytes = malloc(LONG);
    meet(side);
    send_word(side, 1, 11);
    OK(nw_recv(side->endpoint, side->peer, TAG(2), NW_MATCH_EXACT, bytes, LONG, NULL, PATIENCE));
    CHECK(has_pattern(bytes, LONG, 0));
    free(bytes);
}

static void a_failure_ends_its_batch_and_is_explained(side_t *side) {
    uint64_t words[3];
    start_recv(side, 1, &words[0]);
    OK(nw_irecv(side->endpoint, side->peer, TAG(2), NW_MATCH_EXACT, &words[1], 3, &words[1], NULL));
    start_recv(side, 3, &words[2]);
    for (int tag = 1; tag <= 4; tag++) send_word(side, 0, tag);
    recv_word(side, 4);
    nw_status_t batch[3] = {NW_INIT(nw_status_t)};
    size_t count;
    OK(nw_poll(side->endpoint, batch, 3, &count, 0));
    CHECK(count == 2 && batch[0].result == NW_OK && batch[1].result == NW_ERR_TRUNCATED);
    CHECK(batch[1].context == &words[1] && batch[1].length == 8);
    SAYS("only 3");
    OK(nw_poll(side->endpoint, batch, 3, &count, 0));
    CHECK(count == 1 && batch[0].context == &words[2]);
}

static void wait_any_takes_only_what_it_is_given(side_t *side) {
    uint64_t words[3];
    nw_request_t other = start_recv(side, 9, &words[2]);
    nw_request_t set[] = {start_recv(side, 1, &words[0]), NW_NO_REQUEST, start_recv(side, 2, &words[1])};
    size_t index;
    send_word(side, 0, 9);
    GIVES(NW_AGAIN, nw_wait_any(side->endpoint, set, 3, &index, NULL, MOMENT));
    CHECK(index == 3);
    send_word(side, 0, 2);
    OK(nw_wait_any(side->endpoint, set, 3, &index, NULL, PATIENCE));
    CHECK(index == 2 && words[1] == 2);
    REFUSES("index 2", nw_wait_any(side->endpoint, set, 3, &index, NULL, PATIENCE));
    OK(nw_cancel(side->endpoint, set[0]));
    GIVES(NW_ERR_CANCELLED, nw_wait_any(side->endpoint, set, 2, &index, NULL, PATIENCE));
    CHECK(index == 0);
    REFUSES("no request", nw_wait_any(side->endpoint, set + 1, 1, &index, NULL, NW_FOREVER));
    OK(nw_test(side->endpoint, other, NULL));
}

static void a_cancelled_request_leaves_its_buffer_alone(side_t *side) {
    nw_status_t status = NW_INIT(nw_status_t);
    uint64_t *word = malloc(sizeof *word);
    nw_request_t request = start_recv(side, 1, word);
    OK(nw_cancel(side->endpoint, request));
    OK(nw_cancel(side->endpoint, request));
    GIVES(NW_ERR_CANCELLED, nw_wait(side->endpoint, request, &status, PATIENCE));
    CHECK(status.context == word && status.result == NW_ERR_CANCELLED);
    free(word);
    send_word(side, 0, 1);
    CHECK(recv_word(side, 1) == 1);

    unsigned char *bytes = patterned(LONG, 0);
    OK(nw_isend(side->endpoint, side->peer, TAG(8), bytes, LONG, NULL, NULL, &request));
    OK(nw_cancel(side->endpoint, request));
    GIVES(NW_ERR_CANCELLED, nw_wait(side->endpoint, request, NULL, PATIENCE));
    free(bytes);
}

static void closing_frees_what_was_never_collected(side_t *side) {
    uint64_t words[2];
    nw_message_t message;
    start_recv(side, 1, &words[0]);
    OK(nw_irecv(side->endpoint, side->peer, TAG(2), NW_MATCH_EXACT, &words[1], 1, NULL, NULL));
    send_word(side, 0, 2);
    send_word(side, 0, 3);
    OK(nw_mprobe(side->endpoint, side->peer, TAG(3), NW_MATCH_EXACT, &message, NULL, PATIENCE));
    OK(nw_close_within(side->endpoint, PATIENCE));
    side->endpoint = NULL;
}

static void the_descriptor_loses_no_wake_up(side_t *side) {
    struct pollfd watched = {.events = POLLIN};
    OK(nw_endpoint_fd(side->endpoint, &watched.fd));
    for (uint64_t tag = 1; tag <= 300; tag++) {
        uint64_t word;
        nw_request_t request = start_recv(side, tag, &word);
        send_word(side, 0, tag);
        nw_result_t result;
        while ((result = nw_test(side->endpoint, request, NULL)) == NW_AGAIN) {
            // This may end the request after it was tested.
            CHECK(nw_progress(side->endpoint) >= 0);
            if (nw_arm(side->endpoint) == NW_OK) CHECK(poll(&watched, 1, 30000) == 1);
        }
        OK(result);
        CHECK(word == tag);
    }
    // An idle endpoint lets its program sleep.
    while (nw_arm(side->endpoint) != NW_OK || poll(&watched, 1, 20) != 0) nw_progress(side->endpoint);
}

static _Thread_local size_t allocations;
static void count_allocation(const volatile void *block, size_t size) { (void)block, (void)size, allocations++; }
static void ignore_free(const volatile void *block) { (void)block; }
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t), void (*)(const volatile void *));

// One thread drives both ends, so nothing waits.
static void small_messages_allocate_nothing(void) {
    CHECK(setenv("NEARWIRE_ROUTES", "shm", 1) == 0);
    CHECK(__sanitizer_install_malloc_and_free_hooks(count_allocation, ignore_free));
    side_t a = {.endpoint = open_endpoint()}, b = {.endpoint = open_endpoint()};
    a.peer = connect_by_route(a.endpoint, address_of(b.endpoint));
    b.peer = connect_by_route(b.endpoint, address_of(a.endpoint));
    CHECK(allocations > 0);
    // The core's upkeep comes by the clock, and may allocate. What a message costs is in every batch.
    size_t fewest = SIZE_MAX;
    for (int batch = 0; batch < 200 && fewest > 0; batch++) {
        allocations = 0;
        for (int round = 0; round < 20; round++) {
            nw_status_t status = NW_INIT(nw_status_t);
            nw_message_t message;
            uint64_t word;
            size_t count;
            nw_request_t request = start_recv(&b, 1, &word);
            OK(nw_isend(a.endpoint, a.peer, TAG(1), "message", 8, NULL, NULL, NULL));
            OK(nw_poll(a.endpoint, &status, 1, &count, PATIENCE));
            OK(nw_wait(b.endpoint, request, &status, PATIENCE));
            send_word(&b, 2, 0);
            recv_word(&a, 2);
            OK(nw_try_send(b.endpoint, b.peer, TAG(3), "message", 8, NULL));
            OK(nw_mprobe(a.endpoint, a.peer, TAG(3), NW_MATCH_EXACT, &message, &status, PATIENCE));
            OK(nw_mrecv(a.endpoint, message, &word, sizeof word, &status, PATIENCE));
            GIVES(NW_AGAIN, nw_probe(a.endpoint, a.peer, TAG(3), NW_MATCH_EXACT, &status, 0));
        }
        fewest = allocations < fewest ? allocations : fewest;
    }
    CHECK(fewest == 0);
    OK(nw_close(a.endpoint));
    OK(nw_close(b.endpoint));
}

CASES(PAIR(a_request_is_collected_once_with_its_context, send_on_demand),
      PAIR(a_batch_is_in_the_order_of_ending, send_on_demand),
      PAIR(requests_that_end_during_a_blocking_send_are_kept, send_before_receiving),
      PAIR(a_failure_ends_its_batch_and_is_explained, send_on_demand),
      PAIR(wait_any_takes_only_what_it_is_given, send_on_demand),
      PAIR(a_cancelled_request_leaves_its_buffer_alone, send_on_demand),
      PAIR(closing_frees_what_was_never_collected, send_on_demand),
      PAIR(the_descriptor_loses_no_wake_up, send_on_demand),
      ALONE(small_messages_allocate_nothing))
