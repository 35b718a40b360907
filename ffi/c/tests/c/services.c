// A server's control over its peers and their messages.
#include "check.h"

#include <arpa/inet.h>

static void send_what_is_declined(side_t *side) {
    void *bytes = patterned(LONG, 1);
    GIVES(NW_ERR_DECLINED, nw_send(side->endpoint, side->peer, TAG(1), bytes, LONG, NULL, PATIENCE));
    SAYS("declined");
    nw_request_t request;
    OK(nw_isend(side->endpoint, side->peer, TAG(2), bytes, LONG, NULL, NULL, &request));
    send_word(side, 2, 5);
    send_word(side, 3, 6);
    GIVES(NW_ERR_DECLINED, nw_wait(side->endpoint, request, NULL, PATIENCE));
    free(bytes);
}

static void messages_are_refused_and_discarded(side_t *side) {
    nw_message_t message;
    size_t count;
    OK(nw_mprobe(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, &message, NULL, PATIENCE));
    OK(nw_decline(side->endpoint, message));
    GIVES(NW_ERR_INVALID, nw_decline(side->endpoint, message));
    OK(nw_probe(side->endpoint, side->peer, TAG(3), NW_MATCH_EXACT, NULL, PATIENCE));
    OK(nw_discard(side->endpoint, NW_ANY_PEER, TAG(2), NW_MATCH_EXACT, &count));
    CHECK(count == 2 && recv_word(side, 3) == 6);
}

static void be_disconnected(side_t *side) {
    GIVES(NW_ERR_DISCONNECTED, nw_recv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, NULL, 0, NULL, PATIENCE));
    char reason[32];
    OK(nw_peer_text(side->endpoint, side->peer, NW_TEXT_REASON, reason, sizeof reason, NULL));
    CHECK(strcmp(nw_last_reason(), "over quota") == 0 && strcmp(reason, "over quota") == 0);
}

static void a_disconnected_peer_learns_why(side_t *side) {
    OK(nw_disconnect(side->endpoint, side->peer, "over quota"));
    CHECK(info_of(side->endpoint, side->peer).ending == NW_ERR_DISCONNECTED);
}

static nw_endpoint_t *open_with(const char *name, const char *value) {
    nw_config_t *config;
    nw_endpoint_t *endpoint;
    OK(nw_config_from_env(&config));
    OK(nw_config_set(config, name, value));
    OK(nw_open(config, mode(), &endpoint));
    nw_config_free(config);
    return endpoint;
}

static void a_client_that_only_dials_sends_too_much(void) {
    nw_endpoint_t *server = open_with("recv_limit", "1M"), *client = open_with("listen", "off");
    nw_peer_t peer = connect_by_route(client, address_of(server));
    void *bytes = patterned(LONG, 1), *received = bytes;
    nw_request_t request;
    OK(nw_isend(client, peer, TAG(1), bytes, LONG, NULL, NULL, &request));
    nw_progress(client);

    nw_status_t status = NW_INIT(nw_status_t);
    GIVES(NW_ERR_TOO_LARGE, nw_recv_alloc(server, NW_ANY_PEER, TAG(1), NW_MATCH_EXACT, &received, &status, PATIENCE));
    CHECK(!received && status.length == LONG);
    GIVES(NW_ERR_DECLINED, nw_wait(client, request, NULL, PATIENCE));
    SAYS("NEARWIRE_RECV_LIMIT");

    nw_peer_info_t info = info_of(server, status.peer);
    char ip[INET6_ADDRSTRLEN];
    if (info.route == NW_ROUTE_TCP) CHECK(inet_ntop(info.ip_family, info.ip, ip, sizeof ip));
    CHECK(info.route == NW_ROUTE_TCP ? !strcmp(ip, "127.0.0.1") || !strcmp(ip, "::1") : info.ip_length == 0);
    nw_endpoint_info_t dialler = NW_INIT(nw_endpoint_info_t);
    OK(nw_endpoint_info(client, &dialler));
    CHECK(dialler.port == 0);
    free(bytes);
    OK(nw_close(client));
    OK(nw_close(server));
}

static void echo_a_word(side_t *side) {
    send_word(side, 2, recv_word(side, 1));
    send_word(side, 3, 0);
}

static void the_one_wait_says_what_each_completion_was(side_t *side) {
    uint64_t sent = 7, received = 0;
    OK(nw_irecv(side->endpoint, side->peer, TAG(2), NW_MATCH_EXACT, &received, sizeof received, &received, NULL));
    OK(nw_isend(side->endpoint, side->peer, TAG(1), &sent, sizeof sent, NULL, &sent, NULL));
    unsigned seen = 0;
    for (int turn = 0; turn < 5; turn++) {
        nw_event_t event;
        nw_status_t status = NW_INIT(nw_status_t);
        nw_incoming_call_t incoming = NW_INIT(nw_incoming_call_t);
        OK(nw_wait_next(side->endpoint, &TAG(3), NULL, &event, &status, &incoming, PATIENCE));
        CHECK(status.context == (event == NW_EVENT_SEND_DONE ? &sent : event == NW_EVENT_RECV_DONE ? &received : NULL));
        if (event == NW_EVENT_MESSAGE) recv_word(side, 3);
        seen |= 1 << event;
    }
    CHECK(received == 7 && seen == (1 << NW_EVENT_ARRIVED | 1 << NW_EVENT_SEND_DONE | 1 << NW_EVENT_RECV_DONE |
                                    1 << NW_EVENT_MESSAGE | 1 << NW_EVENT_ENDED));
}

CASES(PAIR(messages_are_refused_and_discarded, send_what_is_declined),
      PAIR(a_disconnected_peer_learns_why, be_disconnected), ALONE(a_client_that_only_dials_sends_too_much),
      PAIR(the_one_wait_says_what_each_completion_was, echo_a_word))
