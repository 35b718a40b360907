// nw_interrupt.
#include "interrupt.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdatomic.h>

#define KEY 77
// Longer than a call that has timed out waits for its operation.
#define PAST_THE_GRACE_US 1200000

static nw_result_t wait_a_moment(side_t *side) {
    return nw_probe(side->endpoint, side->peer, TAG(99), NW_MATCH_EXACT, NULL, MOMENT);
}

static void take_the_interrupt_that_was_left(side_t *side) {
    GIVES(NW_ERR_INTERRUPTED, nw_probe(side->endpoint, side->peer, TAG(99), NW_MATCH_EXACT, NULL, PATIENCE));
    GIVES(NW_AGAIN, wait_a_moment(side));
}

static void receives_and_probes_take_nothing(side_t *side) {
    nw_endpoint_t *it = side->endpoint;
    nw_status_t status = NW_INIT(nw_status_t);
    const nw_tag_t tag = TAG(1), all = NW_MATCH_EXACT;
    nw_message_t message;
    nw_event_t event;
    uint64_t word = 0;
    void *bytes;
    IS_INTERRUPTED(it, nw_recv(it, side->peer, tag, all, &word, 8, &status, PATIENCE));
    CHECK(status.result == NW_ERR_INTERRUPTED);
    IS_INTERRUPTED(it, nw_recv(it, NW_ANY_PEER, tag, all, &word, 8, NULL, PATIENCE));
    IS_INTERRUPTED(it, nw_recvv(it, side->peer, tag, all, &(struct iovec){&word, 8}, 1, NULL, PATIENCE));
    IS_INTERRUPTED(it, nw_recv_alloc(it, side->peer, tag, all, &bytes, &status, PATIENCE));
    IS_INTERRUPTED(it, nw_probe(it, side->peer, tag, all, NULL, PATIENCE));
    IS_INTERRUPTED(it, nw_mprobe(it, side->peer, tag, all, &message, NULL, PATIENCE));
    OK(nw_watch(it, &tag, NULL, &event, &status, PATIENCE));
    CHECK(event == NW_EVENT_ARRIVED);
    IS_INTERRUPTED(it, nw_watch(it, &tag, NULL, &event, &status, PATIENCE));
    GIVES(NW_AGAIN, wait_a_moment(side));
    meet(side);
    CHECK(recv_word(side, 1) == 11 && word == 0 && bytes == NULL && message == NW_NO_MESSAGE);
}

static void send_when_met(side_t *side) {
    meet(side);
    send_word(side, 1, 11);
    idle(side);
}

static void a_request_that_was_waited_for_goes_on(side_t *side) {
    nw_endpoint_t *it = side->endpoint;
    nw_status_t status = NW_INIT(nw_status_t);
    nw_request_t request;
    uint64_t word;
    size_t index, count;
    OK(nw_irecv(it, side->peer, TAG(1), NW_MATCH_EXACT, &word, 8, &word, &request));
    IS_INTERRUPTED(it, nw_wait(it, request, &status, PATIENCE));
    IS_INTERRUPTED(it, nw_wait_any(it, &request, 1, &index, &status, PATIENCE));
    IS_INTERRUPTED(it, nw_poll(it, &status, 1, &count, PATIENCE));
    CHECK(index == 1 && count == 0);
    meet(side);
    OK(nw_wait(it, request, &status, PATIENCE));
    CHECK(word == 11 && status.context == &word);
}

static void sends_deliver_nothing(side_t *side) {
    static const nw_send_options_t synchronous = {.struct_size = sizeof synchronous, .flags = NW_SEND_SYNC};
    nw_endpoint_t *it = side->endpoint;
    unsigned char *bytes = patterned(LONG, 0);
    IS_INTERRUPTED(it, nw_send(it, side->peer, TAG(1), bytes, LONG, NULL, PATIENCE));
    IS_INTERRUPTED(it, nw_sendv(it, side->peer, TAG(1), &(struct iovec){bytes, LONG}, 1, NULL, PATIENCE));
    IS_INTERRUPTED(it, nw_send(it, side->peer, TAG(1), bytes, 1, &synchronous, PATIENCE));
    free(bytes);
    send_word(side, 1, 11);
    send_word(side, 2, 0);
}

static void receive_only_the_last(side_t *side) {
    recv_word(side, 2);
    CHECK(recv_word(side, 1) == 11);
    GIVES(NW_ERR_CLOSED, nw_probe(side->endpoint, side->peer, TAG(0), NW_MATCH_ANY, NULL, PATIENCE));
}

// A receiver that matches may meet the withdrawal at any stage. Each message must arrive once if its send succeeded, and
// otherwise never.
enum { STORM = 300, STORM_LENGTH = 1200000 };
static atomic_bool is_calm;

static void *interrupt_all_the_time(void *endpoint) {
    for (unsigned turn = 0; !is_calm; turn++, usleep(turn % 200)) nw_interrupt(endpoint);
    return NULL;
}

static void a_storm_of_interrupts_loses_and_repeats_nothing(side_t *side) {
    pthread_t thread;
    uint64_t *words = calloc(1, STORM_LENGTH);
    CHECK(pthread_create(&thread, NULL, interrupt_all_the_time, side->endpoint) == 0);
    for (uint64_t round = 0; round < STORM; round++) {
        size_t length = round % 5 ? 8 : STORM_LENGTH, last = length / 8 - 1;
        bool sends = (round % 2 == 0) == (side->child != 0);
        nw_result_t result;
        words[0] = words[last] = sends ? round : UINT64_MAX;
        do {
            result = sends ? nw_send(side->endpoint, side->peer, TAG(1), words, length, NULL, PATIENCE)
                           : nw_recv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, words, length, NULL, PATIENCE);
        } while (result == NW_ERR_INTERRUPTED);
        OK(result);
        CHECK(words[0] == round && words[last] == round);
    }
    is_calm = true;
    CHECK(pthread_join(thread, NULL) == 0);
    free(words);
}

static void dials_go_on(side_t *side) {
    nw_endpoint_t *it = open_endpoint();
    nw_address_t addresses[3] = {address_of(it)};
    nw_result_t results[3];
    nw_peer_t peers[3];
    CHECK(read(side->line, &addresses[1], sizeof *addresses) == sizeof *addresses);
    addresses[2] = addresses[1];
    CHECK(kill(side->child, SIGSTOP) == 0 && waitpid(side->child, NULL, WUNTRACED) == side->child);
    IS_INTERRUPTED(it, nw_connect(it, addresses, 3, peers, results, PATIENCE));
    CHECK(results[0] == NW_OK && results[1] == NW_ERR_INTERRUPTED && results[2] == NW_ERR_INTERRUPTED);
    IS_INTERRUPTED(it, nw_establish(it, peers[1], PATIENCE));
    CHECK(kill(side->child, SIGCONT) == 0);
    OK(nw_establish(it, peers[1], PATIENCE));
    check_route(it, peers[1]);

    // The port is bound, so that it is nobody else's, and does not listen.
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int deaf = socket(AF_INET, SOCK_STREAM, 0);
    char text[32];
    CHECK(bind(deaf, (struct sockaddr *)&place, sizeof place) == 0);
    CHECK(getsockname(deaf, (struct sockaddr *)&place, &(socklen_t){sizeof place}) == 0);
    snprintf(text, sizeof text, "127.0.0.1:%d", ntohs(place.sin_port));
    IS_INTERRUPTED(it, nw_connect_to(it, text, peers, PATIENCE));
    OK(nw_close(it));
}

static void give_the_address(side_t *side) {
    nw_address_t address = address_of(side->endpoint);
    CHECK(write(side->line, &address, sizeof address) == sizeof address);
    idle(side);
}

static void reads_of_a_region_are_withdrawn_and_writes_finish(side_t *side) {
    nw_endpoint_t *it = side->endpoint;
    nw_region_t region;
    uint64_t *word = calloc(1, sizeof *word), one = 1, old;
    const nw_atomic_t add = {sizeof add, 0, NW_OP_ADD, NW_TYPE_UINT64, 1, &one, NULL, &old};
    meet(side);
    IS_INTERRUPTED(it, nw_region_open(it, side->peer, KEY, &region, PATIENCE));
    IS_INTERRUPTED(it, nw_get(it, side->peer, KEY, 0, word, 8, PATIENCE));
    CHECK(region == NW_NO_REGION && *word == 0);
    free(word);
    OK(nw_put(it, side->peer, KEY, 0, &(uint64_t){20}, 8, NW_DEFERRED, PATIENCE));
    IS_INTERRUPTED(it, nw_flush(it, side->peer, PATIENCE));

    meet(side);
    nw_interrupt(it);
    OK(nw_atomic(it, side->peer, KEY, 0, &add, PATIENCE));
    OK(nw_put(it, side->peer, KEY, 8, &old, 8, 0, PATIENCE));
    take_the_interrupt_that_was_left(side);
    send_word(side, 1, 0);
}

static void serve_late(side_t *side) {
    nw_region_t region;
    uint64_t words[2] = {10, 10};
    OK(nw_region_expose(side->endpoint, KEY, words, sizeof words, NW_ACCESS_READ_WRITE, &region));
    meet(side);
    meet(side);
    usleep(PAST_THE_GRACE_US);
    recv_word(side, 1);
    nw_interrupt(side->endpoint);
    OK(nw_region_close(side->endpoint, region, PATIENCE));
    CHECK(words[0] == 21 && words[1] == 20);
}

static void a_receive_that_has_matched_finishes(side_t *side) {
    nw_message_t message;
    unsigned char *bytes = malloc(LONG);
    OK(nw_mprobe(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, &message, NULL, PATIENCE));
    meet(side);
    nw_interrupt(side->endpoint);
    OK(nw_mrecv(side->endpoint, message, bytes, LONG, NULL, PATIENCE));
    CHECK(has_pattern(bytes, LONG, 0));
    free(bytes);
    take_the_interrupt_that_was_left(side);
}

static void send_late(side_t *side) {
    nw_request_t request;
    unsigned char *bytes = patterned(LONG, 0);
    OK(nw_isend(side->endpoint, side->peer, TAG(1), bytes, LONG, NULL, NULL, &request));
    GIVES(NW_AGAIN, nw_wait(side->endpoint, request, NULL, MOMENT));
    meet(side);
    usleep(PAST_THE_GRACE_US);
    OK(nw_wait(side->endpoint, request, NULL, PATIENCE));
    free(bytes);
    idle(side);
}

static void it_touches_nothing_but_the_next_call_that_blocks(side_t *side) {
    REFUSES("NULL", nw_progress(NULL));
    errno = EDOM;
    nw_interrupt(NULL);
    nw_interrupt(side->endpoint);
    nw_interrupt(side->endpoint);
    CHECK(errno == EDOM);
    SAYS("NULL");
    GIVES(NW_AGAIN, nw_probe(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, NULL, 0));
    take_the_interrupt_that_was_left(side);

    pid_t child = fork_with_deadline();
    if (child == 0) nw_interrupt(side->endpoint), _exit(0);
    CHECK(ending_of(child) == 0);
    GIVES(NW_AGAIN, wait_a_moment(side));

    // Closing has to wait for this send.
    unsigned char *bytes = patterned(LONG, 0);
    OK(nw_isend(side->endpoint, side->peer, TAG(1), bytes, LONG, NULL, NULL, NULL));
    meet(side);
    nw_interrupt(side->endpoint);
    OK(nw_close(side->endpoint));
    side->endpoint = NULL;
    free(bytes);
}

static void receive_late(side_t *side) {
    unsigned char *bytes = malloc(LONG);
    meet(side);
    usleep(MOMENT / 1000);
    OK(nw_recv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, bytes, LONG, NULL, PATIENCE));
    CHECK(has_pattern(bytes, LONG, 0));
    free(bytes);
}

CASES(PAIR(receives_and_probes_take_nothing, send_when_met),
      PAIR(a_request_that_was_waited_for_goes_on, send_when_met),
      PAIR(sends_deliver_nothing, receive_only_the_last),
      PAIR(a_storm_of_interrupts_loses_and_repeats_nothing, a_storm_of_interrupts_loses_and_repeats_nothing),
      PAIR(dials_go_on, give_the_address),
      PAIR(reads_of_a_region_are_withdrawn_and_writes_finish, serve_late),
      PAIR(a_receive_that_has_matched_finishes, send_late),
      PAIR(it_touches_nothing_but_the_next_call_that_blocks, receive_late))
