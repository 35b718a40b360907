/* When a send completes. */
#include <dlfcn.h>

#include "rig.h"

static struct side *a, *b;

static void open_connected(struct options options) {
    open_pair(&a, &b, options);
    RETRY(fi_tinject(a->ep, NULL, 0, 0, 999));
    OK(fi_trecv(b->ep, NULL, 0, NULL, 0, 999, 0, CONTEXT(999)));
    completion(b, 999);
}

static void send_with(char *bytes, size_t len, uint64_t flags) {
    OK(fi_tsendmsg(a->ep, &(struct fi_msg_tagged){&(struct iovec){bytes, len}, NULL, 1, 0, 1, 0, CONTEXT(1)}, flags));
}

/* Whether `a` gets an entry in this time, in which `b` makes no call. */
static bool ends_alone(double seconds) {
    for (double end = now() + seconds; now() < end;)
        if (fi_cq_read(a->cq, &(struct fi_cq_tagged_entry){0}, 1) != -FI_EAGAIN) return true;
    return false;
}

void delivery_complete_waits_for_the_peer_and_for_no_receive(void) {
    open_connected((struct options){0});
    char out[] = "bytes", in[6];
    for (int i = 0; i < 100; i++) send_with(out, 6, FI_DELIVERY_COMPLETE | (i % 2 ? FI_INJECT : 0));
    CHECK(!ends_alone(0.05));
    for (int i = 0; i < 100; i++) completion(a, 1);
    for (int i = 0; i < 100; i++) {
        OK(fi_trecv(b->ep, memset(in, 0, 6), 6, NULL, 0, 1, 0, CONTEXT(2)));
        completion(b, 2);
        OK(strcmp(in, out));
    }
    quiet(a);
}

void delivery_complete_has_filled_the_receive_and_needs_no_later_call(void) {
    open_connected((struct options){.op_flags = FI_DELIVERY_COMPLETE});
    size_t lengths[] = {0, 8, 60000, LARGE};
    for (int i = 0; i < 4; i++) {
        char *out = pattern(lengths[i], 1), *in = pattern(lengths[i], 2);
        OK(fi_trecv(b->ep, in, lengths[i], NULL, 0, 1, 0, CONTEXT(2)));
        OK(fi_tsend(a->ep, out, lengths[i], NULL, 0, 1, CONTEXT(1)));
        for (double end = now() + 30; fi_cq_read(b->cq, &(struct fi_cq_tagged_entry){0}, 1) != 1; CHECK(now() < end))
            EQUAL(fi_cq_read(a->cq, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN);
        OK(memcmp(in, out, lengths[i]));
        CHECK(ends_alone(30));
    }
}

void delivery_complete_fails_if_the_peer_closes_first(void) {
    open_connected((struct options){0});
    send_with("x", 1, FI_DELIVERY_COMPLETE);
    close_endpoint(b);
    failure(a, 1, FI_ESHUTDOWN);
}

void transmit_complete_waits_for_the_peer_on_tcp_alone(void) {
    open_connected((struct options){0});
    bool is_tcp = !strcmp(getenv("NEARWIRE_ROUTES"), "tcp");
    send_with("x", 1, FI_TRANSMIT_COMPLETE);
    EQUAL(ends_alone(is_tcp ? 0.05 : 30), !is_tcp);
    if (is_tcp) completion(a, 1);
}

void beside_mpich_a_default_of_delivery_complete_is_for_one_sided_calls(void) {
    CHECK(dlopen(getenv("STAND_IN"), RTLD_NOW | RTLD_LOCAL));
    open_connected((struct options){.op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE});
    OK(fi_tsend(a->ep, "x", 1, NULL, 0, 1, CONTEXT(1)));
    CHECK(ends_alone(30));
    send_with("x", 1, FI_DELIVERY_COMPLETE);
    CHECK(!ends_alone(0.05));
    completion(a, 1);
}
