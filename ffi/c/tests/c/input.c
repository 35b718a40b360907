// Wrong arguments get an error and lose nothing, and structs may be of another version.
#include "check.h"

#define NULLED(call) REFUSES("NULL", call)

static const nw_tag_t tag = {1, 0}, all = {UINT64_MAX, UINT32_MAX};

static side_t alone_with_a_word(void) {
    side_t side = {.endpoint = open_endpoint()};
    nw_address_t address = address_of(side.endpoint);
    OK(nw_connect(side.endpoint, &address, 1, &side.peer, NULL, PATIENCE));
    send_word(&side, 1, 42);
    return side;
}

static void check_nothing_was_lost(side_t *side) {
    nw_status_t status = NW_INIT(nw_status_t);
    size_t count;
    CHECK(recv_word(side, 1) == 42);
    GIVES(NW_AGAIN, nw_probe(side->endpoint, NW_ANY_PEER, tag, NW_MATCH_ANY, NULL, 0));
    GIVES(NW_AGAIN, nw_poll(side->endpoint, &status, 1, &count, 0));
    OK(nw_close(side->endpoint));
}

static void a_null_output_or_buffer_is_refused(void) {
    side_t side = alone_with_a_word();
    nw_endpoint_t *it = side.endpoint;
    nw_address_t address = address_of(it);
    nw_status_t status = NW_INIT(nw_status_t);
    nw_request_t request = 1;
    nw_peer_t peer = side.peer;
    nw_config_t *config;
    nw_event_t event;
    size_t count;
    void *bytes;
    const struct iovec holed[] = {{&count, 4}, {NULL, 4}};
    OK(nw_config_new(&config));
    NULLED(nw_config_set(config, NULL, "1"));
    NULLED(nw_config_set(config, "budget", NULL));
    REFUSES("UTF-8", nw_config_set(config, "name", "\xff"));
    nw_config_free(config);
    NULLED(nw_address_format(&address, NULL, 1));
    NULLED(nw_endpoint_address(it, NULL));
    NULLED(nw_endpoint_fd(it, NULL));
    NULLED(nw_endpoint_info(it, NULL));
    NULLED(nw_endpoint_peers(it, NULL, 1, &count));
    NULLED(nw_endpoint_peers(it, &peer, 1, NULL));
    NULLED(nw_add_peers(it, NULL, 1, &peer, NULL));
    NULLED(nw_connect(it, &address, 1, NULL, NULL, 0));
    NULLED(nw_connect_to(it, NULL, &(nw_peer_t){0}, 0));
    NULLED(nw_peer_info(it, peer, NULL));
    NULLED(nw_peer_text(it, peer, NW_TEXT_NAME, NULL, 1, NULL));
    NULLED(nw_send(it, peer, tag, NULL, 1, NULL, 0));
    NULLED(nw_try_send(it, peer, tag, NULL, 1, NULL));
    NULLED(nw_isend(it, peer, tag, NULL, 1, NULL, NULL, &request));
    CHECK(request == NW_NO_REQUEST);
    NULLED(nw_sendv(it, peer, tag, NULL, 1, NULL, 0));
    NULLED(nw_isendv(it, peer, tag, holed, 2, NULL, NULL, NULL));
    NULLED(nw_recv(it, peer, tag, all, NULL, 8, NULL, 0));
    NULLED(nw_irecv(it, peer, tag, all, NULL, 8, NULL, NULL));
    NULLED(nw_recvv(it, peer, tag, all, holed, 2, NULL, 0));
    NULLED(nw_irecvv(it, peer, tag, all, NULL, 2, NULL, NULL));
    NULLED(nw_recv_alloc(it, peer, tag, all, NULL, &status, 0));
    NULLED(nw_recv_alloc(it, peer, tag, all, &bytes, NULL, 0));
    NULLED(nw_mprobe(it, peer, tag, all, NULL, NULL, 0));
    NULLED(nw_poll(it, NULL, 1, &count, 0));
    NULLED(nw_poll(it, &status, 1, NULL, 0));
    NULLED(nw_wait_any(it, NULL, 1, &count, NULL, 0));
    NULLED(nw_wait_any(it, &request, 1, NULL, NULL, 0));
    NULLED(nw_watch(it, NULL, NULL, NULL, &status, 0));
    NULLED(nw_watch(it, NULL, NULL, &event, NULL, 0));
    check_nothing_was_lost(&side);
}

static void ignore_line(void *context, nw_log_level_t level, const char *line) {
    (void)context, (void)level, (void)line;
}

static void a_bad_number_is_refused(void) {
    side_t side = alone_with_a_word(), stranger = alone_with_a_word();
    nw_endpoint_t *it = side.endpoint, *none;
    nw_send_options_t options = {.struct_size = sizeof options, .flags = 1u << 31};
    nw_status_t status = NW_INIT(nw_status_t);
    nw_address_t address;
    nw_request_t foreign, own;
    nw_buffer_t *buffer;
    void *start;
    size_t count;
    char text[8];
    REFUSES("0x2", nw_open(NULL, 2, &none));
    REFUSES("NW_LOG_", nw_set_log_callback(5, ignore_line, NULL));
    REFUSES("NW_TEXT_", nw_peer_text(it, side.peer, 0, text, sizeof text, NULL));
    REFUSES("0x80000000", nw_send(it, side.peer, tag, NULL, 0, &options, 0));
    REFUSES("negative", nw_send(it, side.peer, tag, text, (size_t)-1, NULL, 0));
    REFUSES("negative", nw_recvv(it, side.peer, tag, all, &(struct iovec){text, (size_t)-8}, 1, NULL, 0));
    REFUSES("capacity", nw_poll(it, &status, 0, &count, 0));
    REFUSES("not a nearwire address", nw_address_parse("nw-abc", &address));
    GIVES(NW_ERR_SYSTEM, nw_buffer_new(SIZE_MAX / 2, &buffer, &start));
    const nw_peer_t not_peers[] = {NW_NO_PEER, NW_ANY_PEER, stranger.peer, 12345};
    for (size_t at = 0; at < COUNT(not_peers); at++) {
        REFUSES("does not know", nw_isend(it, not_peers[at], tag, NULL, 0, NULL, NULL, NULL));
        REFUSES("does not know", nw_establish(it, not_peers[at], 0));
    }
    REFUSES("does not know", nw_recv(it, NW_NO_PEER, tag, all, text, sizeof text, NULL, 0));

    OK(nw_irecv(stranger.endpoint, NW_ANY_PEER, TAG(2), all, NULL, 0, NULL, &foreign));
    OK(nw_irecv(it, NW_ANY_PEER, TAG(2), all, NULL, 0, NULL, &own));
    const nw_request_t not_requests[] = {NW_NO_REQUEST, foreign, side.peer, UINT64_MAX};
    for (size_t at = 0; at < COUNT(not_requests); at++) REFUSES("no such", nw_wait(it, not_requests[at], NULL, PATIENCE));
    REFUSES("no such", nw_imrecv(it, own, NULL, 0, NULL, NULL));
    CHECK(strcmp(nw_strerror(-1000), "unknown result") == 0);
    check_nothing_was_lost(&side);
    check_nothing_was_lost(&stranger);
}

static void a_struct_without_its_size_is_refused(void) {
    side_t side = alone_with_a_word();
    const uint32_t sizes[] = {0, sizeof(nw_status_t) - 8, sizeof(nw_status_t) + 1, 0xdeadbee0};
    uint64_t word;
    for (size_t at = 0; at < COUNT(sizes); at++) {
        nw_status_t status = {.struct_size = sizes[at]};
        REFUSES("NW_INIT(nw_status_t)", nw_recv(side.endpoint, side.peer, tag, all, &word, 8, &status, 0));
    }
    REFUSES("nw_send_options_t", nw_send(side.endpoint, side.peer, tag, NULL, 0, &(nw_send_options_t){0}, 0));
    check_nothing_was_lost(&side);
}

static void a_program_with_later_structs_is_served(void) {
    side_t side = alone_with_a_word();
    struct {
        nw_send_options_t known;
        uint64_t later;
    } options = {{.struct_size = sizeof options}, 1};
    REFUSES("later version", nw_isend(side.endpoint, side.peer, TAG(2), NULL, 0, &options.known, NULL, NULL));
    options.later = 0;
    for (char *context = (char *)1; context <= (char *)2; context++)
        OK(nw_isend(side.endpoint, side.peer, TAG(2), NULL, 0, &options.known, context, NULL));
    for (int count = 0; count < 2; count++) OK(nw_recv(side.endpoint, side.peer, TAG(2), all, NULL, 0, NULL, PATIENCE));

    struct {
        nw_status_t known;
        uint64_t later;
    } batch[2] = {{{.struct_size = sizeof *batch}, 7}, {{0}, 7}};
    size_t count;
    OK(nw_poll(side.endpoint, &batch[0].known, 2, &count, 0));
    CHECK(count == 2 && batch[0].known.context == (char *)1 && batch[1].known.context == (char *)2);
    CHECK(batch[0].later == 0 && batch[1].later == 0 && batch[1].known.struct_size == sizeof *batch);
    check_nothing_was_lost(&side);
}

static void the_library_has_the_headers_version(void) {
    char text[32];
    snprintf(text, sizeof text, "%d.%d.%d", NW_VERSION_MAJOR, NW_VERSION_MINOR, NW_VERSION_PATCH);
    CHECK(nw_version() == NW_VERSION && strcmp(nw_version_string(), text) == 0);
}

CASES(ALONE(a_null_output_or_buffer_is_refused),
      ALONE(a_bad_number_is_refused),
      ALONE(a_struct_without_its_size_is_refused),
      ALONE(a_program_with_later_structs_is_served),
      ALONE(the_library_has_the_headers_version))
