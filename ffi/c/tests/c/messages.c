// Blocking sends, receives and probes.
#include "check.h"

static const size_t sizes[] = {0, 1, 32, 33, 1024, 65536, 65537, LONG};

static void every_size_comes_back(side_t *side) {
    for (unsigned at = 0; at < COUNT(sizes); at++) {
        unsigned char *sent = patterned(sizes[at], at), *back = malloc(sizes[at]);
        nw_status_t status = NW_INIT(nw_status_t);
        OK(nw_send(side->endpoint, side->peer, TAG(at), sizes[at] ? sent : NULL, sizes[at], NULL, NW_FOREVER));
        OK(nw_recv(side->endpoint, NW_ANY_PEER, TAG(0), NW_MATCH_ANY, back, sizes[at], &status, NW_FOREVER));
        CHECK(status.result == NW_OK && status.peer == side->peer && status.tag_bits == at && status.flags == 0);
        CHECK(status.length == sizes[at] && has_pattern(back, sizes[at], at));
        free(sent);
        free(back);
    }
}

static void echo(side_t *side) {
    nw_status_t status = NW_INIT(nw_status_t);
    void *bytes;
    while (nw_recv_alloc(side->endpoint, side->peer, TAG(0), NW_MATCH_ANY, &bytes, &status, PATIENCE) == NW_OK) {
        nw_send_options_t options = NW_INIT(nw_send_options_t);
        options.flags = status.flags & NW_STATUS_DATA ? NW_SEND_DATA : 0;
        options.data = status.data;
        nw_tag_t tag = NW_TAG(status.tag_bits, status.tag_space);
        OK(nw_send(side->endpoint, status.peer, tag, bytes, status.length, &options, PATIENCE));
        free(bytes);
    }
    CHECK(status.result == NW_ERR_CLOSED && status.peer == side->peer && bytes == NULL);
}

static void each_of_96_bits_is_matched_or_masked(side_t *side) {
    for (int bit = 0; bit < 96; bit++) {
        nw_tag_t tag = bit < 64 ? NW_TAG(1ull << bit, 0) : NW_TAG(0, 1u << (bit - 64));
        nw_tag_t all_others = NW_TAG(~tag.bits, ~tag.space);
        nw_status_t status = NW_INIT(nw_status_t);
        OK(nw_send(side->endpoint, side->peer, tag, NULL, 0, NULL, PATIENCE));
        OK(nw_probe(side->endpoint, side->peer, tag, NW_MATCH_EXACT, NULL, PATIENCE));
        GIVES(NW_AGAIN, nw_probe(side->endpoint, side->peer, TAG(0), NW_MATCH_EXACT, NULL, 0));
        OK(nw_recv(side->endpoint, side->peer, TAG(0), all_others, NULL, 0, &status, PATIENCE));
        CHECK(status.tag_bits == tag.bits && status.tag_space == tag.space);
    }
}

static void data_is_delivered_and_not_matched(side_t *side) {
    nw_send_options_t options = {.struct_size = sizeof options, .flags = NW_SEND_DATA, .data = UINT64_MAX - 1};
    nw_status_t status = NW_INIT(nw_status_t);
    OK(nw_send(side->endpoint, side->peer, TAG(1), NULL, 0, &options, PATIENCE));
    OK(nw_recv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, NULL, 0, &status, PATIENCE));
    CHECK(status.flags == NW_STATUS_DATA && status.data == options.data);
}

static void parts_are_gathered_and_scattered(side_t *side) {
    for (size_t length = 100; length <= LONG; length += LONG - 100) {
        unsigned char *sent = patterned(length, 3), *back = malloc(length);
        const struct iovec out[] = {{sent, 7}, {NULL, 0}, {sent + 7, length - 7}};
        const struct iovec in[] = {{NULL, 0}, {back, length - 9}, {back + length - 9, 9}};
        nw_status_t status = NW_INIT(nw_status_t);
        OK(nw_sendv(side->endpoint, side->peer, TAG(1), out, COUNT(out), NULL, PATIENCE));
        OK(nw_recvv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, in, COUNT(in), &status, PATIENCE));
        CHECK(status.length == length && has_pattern(back, length, 3));

        nw_request_t send, receive;
        memset(back, 0, length);
        OK(nw_irecvv(side->endpoint, side->peer, TAG(2), NW_MATCH_EXACT, in, COUNT(in), NULL, &receive));
        OK(nw_isendv(side->endpoint, side->peer, TAG(2), out, COUNT(out), NULL, NULL, &send));
        OK(nw_wait(side->endpoint, receive, NULL, PATIENCE));
        OK(nw_wait(side->endpoint, send, NULL, PATIENCE));
        CHECK(has_pattern(back, length, 3));
        free(sent);
        free(back);
    }
    OK(nw_sendv(side->endpoint, side->peer, TAG(3), NULL, 0, NULL, PATIENCE));
    OK(nw_recvv(side->endpoint, side->peer, TAG(3), NW_MATCH_EXACT, NULL, 0, NULL, PATIENCE));
}

static void a_short_buffer_fails_that_receive_alone(side_t *side) {
    unsigned char *sent = patterned(LONG, 5), *start = malloc(10);
    for (size_t length = 11; length <= LONG; length += LONG - 11) {
        nw_status_t status = NW_INIT(nw_status_t);
        OK(nw_send(side->endpoint, side->peer, TAG(4), sent, length, NULL, PATIENCE));
        GIVES(NW_ERR_TRUNCATED, nw_recv(side->endpoint, NW_ANY_PEER, TAG(0), NW_MATCH_ANY, start, 10, &status, PATIENCE));
        CHECK(status.result == NW_ERR_TRUNCATED && status.length == length && status.peer == side->peer);
        CHECK(status.tag_bits == 4 && has_pattern(start, 10, 5));
    }
    free(sent);
    free(start);
}

static void a_matched_probe_hides_its_message(side_t *side) {
    nw_message_t first, second, third, none = 1;
    nw_status_t status = NW_INIT(nw_status_t);
    nw_request_t request;
    uint64_t word;
    for (word = 1; word <= 4; word++) send_word(side, 7, word);
    OK(nw_mprobe(side->endpoint, NW_ANY_PEER, TAG(7), NW_MATCH_EXACT, &first, &status, PATIENCE));
    CHECK(status.length == sizeof word && status.peer == side->peer);
    OK(nw_mprobe(side->endpoint, side->peer, TAG(7), NW_MATCH_EXACT, &second, NULL, PATIENCE));
    OK(nw_mprobe(side->endpoint, side->peer, TAG(7), NW_MATCH_EXACT, &third, NULL, PATIENCE));
    CHECK(recv_word(side, 7) == 4);
    GIVES(NW_AGAIN, nw_mprobe(side->endpoint, side->peer, TAG(7), NW_MATCH_EXACT, &none, NULL, MOMENT));
    CHECK(none == NW_NO_MESSAGE);

    REFUSES("NULL", nw_mrecv(side->endpoint, second, NULL, sizeof word, NULL, PATIENCE));
    OK(nw_mrecv(side->endpoint, second, &word, sizeof word, &status, PATIENCE));
    CHECK(word == 2 && status.tag_bits == 7);
    REFUSES("no such message", nw_mrecv(side->endpoint, second, &word, sizeof word, NULL, PATIENCE));
    OK(nw_imrecv(side->endpoint, first, &word, sizeof word, NULL, &request));
    OK(nw_wait(side->endpoint, request, NULL, PATIENCE));
    CHECK(word == 1);
    const struct iovec halves[] = {{&word, 4}, {(char *)&word + 4, 4}};
    OK(nw_imrecvv(side->endpoint, third, halves, 2, NULL, &request));
    OK(nw_wait(side->endpoint, request, NULL, PATIENCE));
    CHECK(word == 3);
}

static void a_receive_that_times_out_takes_nothing(side_t *side) {
    nw_status_t status = NW_INIT(nw_status_t);
    uint64_t word = 0;
    void *bytes;
    const struct iovec part = {&word, sizeof word};
    const int64_t timeouts[] = {INT64_MIN, 0, MOMENT};
    for (const int64_t *timeout = timeouts; timeout < timeouts + COUNT(timeouts); timeout++) {
        GIVES(NW_ERR_TIMED_OUT, nw_recv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, &word, 8, &status, *timeout));
        CHECK(status.result == NW_ERR_TIMED_OUT && status.peer == side->peer);
        GIVES(NW_ERR_TIMED_OUT, nw_recvv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, &part, 1, &status, *timeout));
        CHECK(status.result == NW_ERR_TIMED_OUT && status.peer == side->peer);
        SAYS("pid");
        GIVES(NW_ERR_TIMED_OUT, nw_recv_alloc(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, &bytes, &status, *timeout));
    }
    send_word(side, 1, 42);
    OK(nw_recv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, &word, sizeof word, NULL, NW_FOREVER - 1));
    CHECK(word == 42);
}

static const nw_send_options_t synchronous = {.struct_size = sizeof synchronous, .flags = NW_SEND_SYNC};

static void a_synchronous_send_waits_for_its_match(side_t *side) {
    nw_request_t request;
    OK(nw_isend(side->endpoint, side->peer, TAG(1), "a", 1, &synchronous, NULL, &request));
    recv_word(side, 2);
    GIVES(NW_AGAIN, nw_wait(side->endpoint, request, NULL, MOMENT));
    send_word(side, 3, 0);
    OK(nw_wait(side->endpoint, request, NULL, PATIENCE));
    OK(nw_send(side->endpoint, side->peer, TAG(1), "b", 1, &synchronous, PATIENCE));
}

static void match_late(side_t *side) {
    char letters[2];
    OK(nw_probe(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, NULL, PATIENCE));
    send_word(side, 2, 0);
    recv_word(side, 3);
    for (int at = 0; at < 2; at++)
        OK(nw_recv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, letters + at, 1, NULL, PATIENCE));
    CHECK(memcmp(letters, "ab", 2) == 0);
}

static void a_send_that_cannot_be_withdrawn_gives_up_its_link(side_t *side) {
    GIVES(NW_ERR_ABANDONED, nw_send(side->endpoint, side->peer, TAG(1), "a", 1, &synchronous, MOMENT));
    CHECK(info_of(side->endpoint, side->peer).ending == NW_ERR_ABANDONED);
    meet(side);
    (void)nw_close(side->endpoint);
    side->endpoint = NULL;
}

static void try_send_says_when_the_link_is_full(side_t *side) {
    uint64_t block[NW_TRY_SEND_LIMIT / 8 + 1] = {0};
    REFUSES("1024", nw_try_send(side->endpoint, side->peer, TAG(1), block, sizeof block, NULL));
    REFUSES("NW_SEND_SYNC", nw_try_send(side->endpoint, side->peer, TAG(1), block, 8, &synchronous));
    nw_result_t result;
    while ((result = nw_try_send(side->endpoint, side->peer, TAG(1), block, 8, NULL)) == NW_OK) block[0]++;
    GIVES(NW_AGAIN, result);
    CHECK(block[0] > 0);
    meet(side);
    send_word(side, 1, block[0]);
    send_word(side, 1, UINT64_MAX);
}

static void count_late(side_t *side) {
    meet(side);
    for (uint64_t expected = 0, word; (word = recv_word(side, 1)) != UINT64_MAX; expected++) CHECK(word == expected);
}

static void a_registered_buffer_carries_messages(side_t *side) {
    nw_buffer_t *buffer;
    void *start;
    OK(nw_buffer_new(2 * LONG, &buffer, &start));
    unsigned char *bytes = start;
    CHECK((uintptr_t)start % (uintptr_t)getpagesize() == 0);
    for (size_t at = 0; at < LONG; at++) bytes[at] = pattern_at(at, 9);
    OK(nw_send(side->endpoint, side->peer, TAG(1), bytes, LONG, NULL, PATIENCE));
    OK(nw_recv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, bytes + LONG, LONG, NULL, PATIENCE));
    CHECK(has_pattern(bytes + LONG, LONG, 9));
    nw_buffer_free(buffer);
}

CASES(PAIR(every_size_comes_back, echo),
      PAIR(each_of_96_bits_is_matched_or_masked, echo),
      PAIR(data_is_delivered_and_not_matched, echo),
      PAIR(parts_are_gathered_and_scattered, echo),
      PAIR(a_short_buffer_fails_that_receive_alone, echo),
      PAIR(a_matched_probe_hides_its_message, echo),
      PAIR(a_receive_that_times_out_takes_nothing, echo),
      PAIR(a_synchronous_send_waits_for_its_match, match_late),
      PAIR(a_send_that_cannot_be_withdrawn_gives_up_its_link, meet),
      PAIR(try_send_says_when_the_link_is_full, count_late),
      PAIR(a_registered_buffer_carries_messages, echo))
