// Settings, addresses, connecting, routes, counters, endings and the log.
#include "check.h"

#include <errno.h>

static const char *text_of(nw_endpoint_t *endpoint, nw_peer_t peer, nw_text_t which) {
    static char text[2048];
    OK(nw_peer_text(endpoint, peer, which, text, sizeof text, NULL));
    return text;
}

static nw_endpoint_t *open_with(const char *name, const char *value) {
    nw_config_t *config;
    nw_endpoint_t *endpoint;
    OK(nw_config_from_env(&config));
    OK(nw_config_set(config, name, value));
    REFUSES("NEARWIRE_BUDGET", nw_config_set(config, "budgte", "1M"));
    REFUSES("a size", nw_config_set(config, "budget", "much"));
    OK(nw_open(config, mode(), &endpoint));
    nw_config_free(config);
    return endpoint;
}

static uint32_t port_of(nw_endpoint_t *endpoint) {
    nw_endpoint_info_t info = NW_INIT(nw_endpoint_info_t);
    OK(nw_endpoint_info(endpoint, &info));
    return info.port;
}

static void each_address_has_its_own_result(void) {
    bool is_tcp = strcmp(getenv("NEARWIRE_ROUTES"), "tcp") == 0;
    nw_endpoint_t *me = open_endpoint(), *good = open_with("name", "good one");
    nw_endpoint_t *mismatched = open_with("routes", is_tcp ? "shm" : "tcp");
    nw_address_t addresses[] = {address_of(good), address_of(mismatched), {{0}}, address_of(me), address_of(good)};
    nw_peer_t peers[5], listed[3];
    nw_result_t results[5];
    GIVES(NW_ERR_REFUSED, nw_connect(me, addresses, 5, peers, results, PATIENCE));
    SAYS("2 of 5 addresses failed, first the one at index 1");
    const nw_result_t expected[] = {NW_OK, NW_ERR_REFUSED, NW_ERR_INVALID, NW_OK, NW_OK};
    CHECK(memcmp(results, expected, sizeof results) == 0 && peers[2] == NW_NO_PEER && peers[4] == peers[0]);
    check_route(me, peers[0]);
    CHECK(strcmp(text_of(me, peers[0], NW_TEXT_NAME), "good one") == 0);
    CHECK(strstr(text_of(me, peers[0], NW_TEXT_ROUTE), is_tcp ? "not shm" : "shm ("));
    CHECK(strstr(text_of(me, peers[1], NW_TEXT_ENDING), "NEARWIRE_ROUTES"));
    CHECK(info_of(me, peers[3]).route == NW_ROUTE_LOOPBACK);

    size_t count;
    GIVES(NW_ERR_TRUNCATED, nw_endpoint_peers(me, NULL, 0, &count));
    OK(nw_endpoint_peers(me, listed, count, &count));
    CHECK(count == 3 && listed[0] == peers[0] && listed[1] == peers[1] && listed[2] == peers[3]);
    OK(nw_connect(me, NULL, 0, NULL, NULL, 0));
    OK(nw_close(me));
    OK(nw_close(good));
    OK(nw_close(mismatched));
}

static void an_added_peer_connects_on_first_use(void) {
    nw_endpoint_t *me = open_endpoint(), *other = open_endpoint();
    nw_address_t address = address_of(other), parsed;
    char text[NW_ADDRESS_TEXT_SIZE];
    GIVES(NW_ERR_TRUNCATED, nw_address_format(&address, text, 10));
    OK(nw_address_format(&address, text, sizeof text));
    OK(nw_address_parse(text, &parsed));
    CHECK(memcmp(&parsed, &address, sizeof address) == 0);
    nw_peer_t peer;
    OK(nw_add_peers(me, &parsed, 1, &peer, NULL));
    GIVES(NW_AGAIN, nw_probe(me, NW_ANY_PEER, TAG(0), NW_MATCH_ANY, NULL, MOMENT));
    CHECK(info_of(me, peer).route == NW_ROUTE_NONE && *text_of(me, peer, NW_TEXT_HOST) == 0);
    nw_result_t result;
    while ((result = nw_establish(me, peer, 0)) == NW_ERR_TIMED_OUT) {}
    OK(result);
    check_route(me, peer);
    OK(nw_close(me));
    OK(nw_close(other));
}

static void a_listener_is_found_by_host_and_port(void) {
    CHECK(setenv("NEARWIRE_KEY", "a key for this test alone", 1) == 0);
    nw_endpoint_t *server = open_with("port", "0"), *client = open_endpoint(), *second;
    char place[32];
    nw_peer_t peer;
    snprintf(place, sizeof place, "127.0.0.1:%u", port_of(server));
    OK(nw_connect_to(client, place, &peer, PATIENCE));
    check_route(client, peer);
    REFUSES("not host:port", nw_connect_to(client, "nowhere", &peer, PATIENCE));
    CHECK(peer == NW_NO_PEER);

    CHECK(setenv("NEARWIRE_PORT", strchr(place, ':') + 1, 1) == 0);
    GIVES(NW_ERR_SYSTEM, nw_open(NULL, mode(), &second));
    CHECK(second == NULL && nw_last_errno() == EADDRINUSE);
    OK(nw_close(client));
    OK(nw_close(server));
}

static void say_two_words(side_t *side) {
    send_word(side, 1, 10);
    send_word(side, 2, 20);
}

static void an_ending_comes_after_its_peers_messages(side_t *side) {
    nw_status_t status = NW_INIT(nw_status_t);
    nw_event_t event;
    OK(nw_watch(side->endpoint, &TAG(0), &NW_MATCH_ANY, &event, &status, PATIENCE));
    CHECK(event == NW_EVENT_ARRIVED && status.peer == side->peer);
    OK(nw_watch(side->endpoint, &TAG(2), NULL, &event, &status, PATIENCE));
    CHECK(event == NW_EVENT_MESSAGE && status.tag_bits == 2 && recv_word(side, 2) == 20);
    OK(nw_watch(side->endpoint, NULL, NULL, &event, &status, PATIENCE));
    CHECK(event == NW_EVENT_ENDED && status.peer == side->peer && status.result == NW_ERR_CLOSED);
    CHECK(strcmp(nw_last_error(), text_of(side->endpoint, side->peer, NW_TEXT_ENDING)) == 0);
    GIVES(NW_AGAIN, nw_watch(side->endpoint, NULL, NULL, &event, &status, MOMENT));
    CHECK(event == NW_EVENT_NONE);

    nw_peer_info_t peer = info_of(side->endpoint, side->peer);
    CHECK(peer.ending == NW_ERR_CLOSED && peer.pid == (uint32_t)side->child && peer.messages_sent == 0);
    CHECK(peer.messages_received == 2 && peer.bytes_received == 16 && peer.messages_held == 1);
    nw_endpoint_info_t info = NW_INIT(nw_endpoint_info_t);
    OK(nw_endpoint_info(side->endpoint, &info));
    CHECK(info.messages_held == 1 && info.bytes_held == 8 && info.operations == 0);
    CHECK(recv_word(side, 1) == 10);
    GIVES(NW_ERR_CLOSED, nw_probe(side->endpoint, side->peer, TAG(0), NW_MATCH_ANY, &status, PATIENCE));

    char start[3];
    size_t needed;
    GIVES(NW_ERR_TRUNCATED, nw_peer_text(side->endpoint, side->peer, NW_TEXT_ENDING, start, sizeof start, &needed));
    CHECK(strcmp(start, "pe") == 0 && needed == strlen(text_of(side->endpoint, side->peer, NW_TEXT_ENDING)) + 1);
}

static void count_routes(void *context, nw_log_level_t level, const char *line) {
    CHECK(level <= NW_LOG_INFO && *line && !strchr(line, '\n'));
    if (strstr(line, "logged one")) __atomic_add_fetch((int *)context, 1, __ATOMIC_SEQ_CST);
    GIVES(NW_ERR_INVALID, nw_set_log_callback(0, NULL, NULL));
}

static void connect_once(void) {
    nw_endpoint_t *me = open_endpoint(), *other = open_with("name", "logged one");
    connect_by_route(me, address_of(other));
    OK(nw_close(me));
    OK(nw_close(other));
}

static void the_log_goes_to_the_callback_until_it_is_taken_away(void) {
    // The library has logged, to nobody, before there is a callback.
    connect_once();
    int *lines = calloc(1, sizeof *lines);
    OK(nw_set_log_callback(NW_LOG_WARN, count_routes, lines));
    connect_once();
    CHECK(*lines == 0);
    OK(nw_set_log_callback(NW_LOG_INFO, count_routes, lines));
    connect_once();
    CHECK(*lines > 0);
    OK(nw_set_log_callback(0, NULL, NULL));
    free(lines);
    connect_once();
}

CASES(ALONE(each_address_has_its_own_result),
      ALONE(an_added_peer_connects_on_first_use),
      ALONE(a_listener_is_found_by_host_and_port),
      PAIR(an_ending_comes_after_its_peers_messages, say_two_words),
      ALONE(the_log_goes_to_the_callback_until_it_is_taken_away))
