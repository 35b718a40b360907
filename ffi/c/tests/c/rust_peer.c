// Talks to the Rust process at NEARWIRE_TEST_PEER, which answers each message with its bytes reversed.
#include "check.h"

static void messages_come_back_reversed(void) {
    nw_endpoint_t *endpoint = open_endpoint();
    nw_address_t address;
    OK(nw_address_parse(getenv("NEARWIRE_TEST_PEER"), &address));
    nw_peer_t peer = connect_by_route(endpoint, address);
    for (size_t length = 3; length <= LONG; length *= 32) {
        unsigned char *sent = patterned(length, 1), *back = malloc(length);
        nw_send_options_t options = {.struct_size = sizeof options, .flags = NW_SEND_DATA, .data = length};
        nw_status_t status = NW_INIT(nw_status_t);
        OK(nw_send(endpoint, peer, NW_TAG(0x8000000000000001, 0x80000002), sent, length, &options, PATIENCE));
        OK(nw_recv(endpoint, peer, NW_TAG(3, 4), NW_MATCH_EXACT, back, length, &status, PATIENCE));
        CHECK(status.length == length && status.data == length + 1);
        for (size_t at = 0; at < length; at++) CHECK(back[at] == sent[length - 1 - at]);
        free(sent);
        free(back);
    }
    OK(nw_close(endpoint));
}

CASES(ALONE(messages_come_back_reversed))
