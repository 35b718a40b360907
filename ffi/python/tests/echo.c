// Answers each message of the peer at the given address with its bytes reversed, until that closes.
#include <nearwire.h>
#include <stdio.h>
#include <stdlib.h>

#define PATIENCE NW_SECONDS(300)

static void check(nw_result_t result) {
    if (result >= 0) return;
    fprintf(stderr, "%s\n", nw_last_error());
    exit(1);
}

int main(void) {
    nw_endpoint_t *endpoint;
    nw_address_t address;
    nw_peer_t peer;
    check(nw_address_parse(getenv("ADDRESS"), &address));
    check(nw_open(NULL, 0, &endpoint));
    check(nw_connect(endpoint, &address, 1, &peer, NULL, PATIENCE));
    for (;;) {
        nw_status_t status = NW_INIT(nw_status_t);
        void *received;
        nw_result_t result = nw_recv_alloc(endpoint, peer, NW_TAG(1, 2), NW_MATCH_EXACT, &received, &status, PATIENCE);
        if (result == NW_ERR_CLOSED) break;
        check(result);
        char *bytes = received;
        for (size_t low = 0, high = status.length; low + 1 < high; low++, high--) {
            char byte = bytes[low];
            bytes[low] = bytes[high - 1];
            bytes[high - 1] = byte;
        }
        nw_send_options_t options = {.struct_size = sizeof options, .flags = NW_SEND_DATA, .data = status.data + 1};
        check(nw_send(endpoint, peer, NW_TAG(3, 4), bytes, status.length, &options, PATIENCE));
        free(bytes);
    }
    check(nw_close(endpoint));
}
