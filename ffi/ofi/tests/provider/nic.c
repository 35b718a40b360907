/* What goes by an RDMA NIC. These run in the guest. */
#include <sys/mman.h>

#include "rig.h"

enum { BOTH = FI_REMOTE_READ | FI_REMOTE_WRITE, LEN = 1 << 19 };

static struct side *a, *b;

/* Whether an operation of `a` ends within that time with no call from `b`. */
static bool ends_alone(double seconds) {
    for (double end = now() + seconds; now() < end;)
        if (fi_cq_read(a->cq, &(struct fi_cq_tagged_entry){0}, 1) == 1) return true;
    return false;
}

static char *map_pattern(char *at, int seed) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0);
    return memcpy(mmap(at, LEN, PROT_READ | PROT_WRITE, flags, -1, 0), pattern(LEN, seed), LEN);
}

static void send_and_check(char *out, void *out_desc, char *in, void *in_desc, size_t len) {
    OK(fi_trecv(b->ep, in, len, in_desc, 0, 1, 0, CONTEXT(1)));
    OK(fi_tsendv(a->ep, &(struct iovec){out, len}, &out_desc, 1, 0, 1, CONTEXT(2)));
    completion(b, 1);
    completion(a, 2);
    OK(memcmp(in, out, len));
}

void the_nic_serves_a_region_whose_owner_makes_no_call(void) {
    open_pair(&a, &b, (struct options){.mr_mode = FI_MR_ALLOCATED});
    char *out = pattern(LEN, 1), *in = pattern(LEN, 2);
    send_and_check(out, NULL, in, NULL, 1);
    /* The key is used again, for other memory. */
    for (int round = 0; round < 2; round++) {
        char *far = pattern(LEN, 3);
        struct fid_mr *region = expose(b, far, LEN, BOTH, 7);
        OK(fi_read(a->ep, in, LEN, NULL, 0, 0, 7, CONTEXT(1)));
        completion(a, 1);
        OK(memcmp(in, far, LEN));
        OK(fi_write(a->ep, out, LEN, NULL, 0, 0, 7, CONTEXT(2)));
        CHECK(ends_alone(30) && !memcmp(far, out, LEN));
        for (int at = 0; at < 200; at++) {
            ssize_t result;
            for (double end = now() + 30; (result = fi_inject_write(a->ep, "x", 1, 0, at, 7)) && now() < end;)
                fi_cq_read(a->cq, NULL, 0);
            OK(result);
        }
        /* An inject needs no later call from either side. */
        for (double end = now() + 30; ((volatile char *)far)[199] != 'x';) CHECK(now() < end);
        OK(fi_write(a->ep, "\1", 1, NULL, 0, 200, 7, CONTEXT(3)));
        RETRY(fi_inject_atomic(a->ep, "\2", 1, 0, 200, 7, FI_INT8, FI_SUM));
        for (double end = now() + 30; far[200] != 3; fi_cq_read(b->cq, NULL, 0)) CHECK(now() < end);
        completion(a, 3);
        /* Nothing here calls for `a`, and a wait for it would cost the link. */
        OK(fi_close(&region->fid));
    }
    OK(fi_write(a->ep, out, 1, NULL, 0, 0, 7, CONTEXT(4)));
    failure(a, 4, FI_EACCES);
}

/* There are more notices of closing than the link has credits for. Read-only memory is served too. */
void closing_regions_waits_for_no_call_from_a_peer(void) {
    open_pair(&a, &b, (struct options){.mr_mode = FI_MR_ALLOCATED});
    struct fid_mr *regions[140];
    char *far = map_pattern(NULL, 1), in = 0;
    OK(mprotect(far, LEN, PROT_READ));
    send_and_check(far, NULL, &in, NULL, 1);
    for (int key = 0; key < 140; key++) {
        regions[key] = expose(b, far + key, 1, FI_REMOTE_READ, key);
        OK(fi_read(a->ep, &in, 1, NULL, 0, 0, key, CONTEXT(1)));
        completion(a, 1);
        EQUAL(in, far[key]);
    }
    for (int key = 0; key < 140; key++) OK(fi_close(&regions[key]->fid));
    struct fid_mr *unfit = expose(a, far, LEN, FI_SEND, 0);
    send_and_check(far, fi_mr_desc(unfit), pattern(LEN, 0), NULL, LEN);
    OK(fi_close(&unfit->fid));
}

/* The first region is too long for the limit on locked memory. */
void a_key_that_messages_served_is_judged_anew(void) {
    open_pair(&a, &b, (struct options){.mr_mode = FI_MR_ALLOCATED});
    char *far = calloc(16, LEN), in;
    send_and_check(far, NULL, &in, NULL, 1);
    struct fid_mr *region = expose(b, far, 16 * LEN, FI_REMOTE_READ, 7);
    OK(fi_read(a->ep, &in, 1, NULL, 0, 0, 7, CONTEXT(1)));
    completion(a, 1);
    OK(fi_close(&region->fid));
    region = expose(b, far, 1, BOTH, 7);
    OK(fi_write(a->ep, "x", 1, NULL, 0, 0, 7, CONTEXT(2)));
    completion(a, 2);
    EQUAL(far[0], 'x');
    OK(fi_close(&region->fid));
}

void pages_that_may_change_are_left_to_messages(void) {
    for (int mr_mode = 0; mr_mode <= FI_MR_ALLOCATED; mr_mode += FI_MR_ALLOCATED) {
        a = open_side((struct options){.mr_mode = mr_mode});
        b = open_side((struct options){0});
        introduce(a, b->name);
        char *far = map_pattern(NULL, 0), *in = pattern(LEN, 0);
        struct fid_mr *region = expose(b, far, LEN, BOTH, 7);
        CHECK(!fi_mr_desc(region));
        for (int seed = 1; seed < 4; seed++) {
            map_pattern(far, seed);
            OK(fi_read(a->ep, in, LEN, NULL, 0, 0, 7, CONTEXT(1)));
            completion(a, 1);
            OK(memcmp(in, far, LEN));
        }
        OK(fi_close(&region->fid));
    }
}

/* Each side registers once for its own memory, and `b` once more to expose it. */
void described_memory_is_registered_once(void) {
    open_pair(&a, &b, (struct options){.mr_mode = FI_MR_ALLOCATED});
    char *out = pattern(LEN, 1), *in = pattern(LEN, 2);
    struct fid_mr *source = expose(a, out, LEN, FI_SEND | FI_WRITE | FI_READ, 0), *place = expose(b, in, LEN, BOTH, 1);
    send_and_check(out, NULL, in, NULL, 1);
    for (int round = 0; round < 8; round++) {
        memcpy(out, pattern(LEN, round), LEN);
        send_and_check(out + round, fi_mr_desc(source), in, fi_mr_desc(place), LEN / (round + 1) + round * 5000);
        OK(fi_write(a->ep, out, LEN, fi_mr_desc(source), 0, 0, 1, CONTEXT(3)));
        completion(a, 3);
        OK(memcmp(in, out, LEN));
    }
    OK(fi_close(&source->fid));
    OK(fi_close(&place->fid));
}

/* A cache such as Open MPI's closes a region some time after its memory has gone. */
void an_address_alone_never_finds_a_registration(void) {
    open_pair(&a, &b, (struct options){.mr_mode = FI_MR_ALLOCATED});
    char *out = map_pattern(NULL, 1), *in = pattern(LEN, 0);
    struct fid_mr *stale = expose(a, out, LEN, FI_SEND, 0);
    send_and_check(out, NULL, in, NULL, 1);
    send_and_check(out, fi_mr_desc(stale), in, NULL, LEN);
    send_and_check(map_pattern(out, 2), NULL, in, CONTEXT(12345), LEN);
    OK(fi_close(&stale->fid));
}
