/* Reads, writes and atomics. */
#include "rig.h"

enum { BOTH = FI_REMOTE_READ | FI_REMOTE_WRITE };

static struct side *a, *b;

void reads_and_writes_cross_any_boundaries(void) {
    open_pair(&a, &b, (struct options){0});
    char *out = pattern(LARGE, 1), *far = pattern(LARGE, 2), *in = pattern(LARGE, 3);
    struct fid_mr *start = expose(b, far, 1000, BOTH, 0), *everything = expose(b, NULL, SIZE_MAX, BOTH, ~0ULL - 1);
    struct fi_rma_iov ranges[] = {{0, 1000, 0}, {0, 0, 0}, {(uintptr_t)far + 1000, LARGE - 1000, ~0ULL - 1}};
    struct iovec sources[] = {{out, 7}, {NULL, 0}, {out + 7, 5000}, {out + 5007, LARGE - 5007}};
    struct iovec places[] = {{in, LARGE - 1}, {in + LARGE - 1, 1}};
    OK(fi_writemsg(a->ep, &(struct fi_msg_rma){sources, NULL, 4, 0, ranges, 3, CONTEXT(1)}, FI_DELIVERY_COMPLETE));
    OK(fi_readmsg(a->ep, &(struct fi_msg_rma){places, NULL, 2, 0, ranges, 3, CONTEXT(2)}, 0));
    EQUAL(completion(a, 1).flags, FI_RMA | FI_WRITE);
    OK(memcmp(far, out, LARGE));
    EQUAL(completion(a, 2).flags, FI_RMA | FI_READ);
    OK(memcmp(in, out, LARGE));
    EQUAL(fi_readmsg(a->ep, &(struct fi_msg_rma){places, NULL, 1, 0, ranges, 3}, 0), -FI_EINVAL);

    char word[] = "word";
    RETRY(fi_inject_write(a->ep, word, 5, 0, 10, 0));
    word[0] = 0;
    OK(fi_write(a->ep, NULL, 0, NULL, 0, 0, 12345, CONTEXT(3)));
    completion(a, 3);
    OK(strcmp(far + 10, "word"));
    EQUAL(fi_cntr_read(a->outbound), 4);
    quiet(b);
    OK(fi_close(&start->fid));
    OK(fi_close(&everything->fid));
}

void a_write_with_data_lands_before_its_entry(void) {
    open_pair(&a, &b, (struct options){0});
    char *out = pattern(LARGE, 1), *far = pattern(LARGE, 2);
    struct fid_mr *region = expose(b, far, LARGE, BOTH, 1);
    OK(fi_trecv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, ~0ULL, CONTEXT(9)));
    OK(fi_writedata(a->ep, out, LARGE, NULL, 42, 0, 0, 1, CONTEXT(1)));
    struct fi_cq_tagged_entry entry = completion(b, 0);
    CHECK(!memcmp(far, out, LARGE) && entry.data == 42 && entry.len == LARGE);
    EQUAL(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    completion(a, 1);
    RETRY(fi_inject_writedata(a->ep, "x", 1, 43, 0, 0, 1));
    CHECK(completion(b, 0).data == 43 && far[0] == 'x' && fi_cntr_read(b->inbound) == 0);

    OK(fi_writedata(a->ep, out, 1, NULL, 44, 0, LARGE, 1, CONTEXT(2)));
    failure(a, 2, FI_EACCES);
    quiet(b);
    OK(fi_close(&region->fid));
}

void refused_accesses_touch_nothing(void) {
    open_pair(&a, &b, (struct options){0});
    char far[8] = "intact", in[8];
    struct fid_mr *read_only = expose(b, far, 8, FI_REMOTE_READ, 1), *local = expose(b, far, 8, FI_RECV, 2), *twin;
    EQUAL(fi_mr_reg(b->domain, far, 8, BOTH, 0, 1, 0, &twin, NULL), -FI_ENOKEY);
    EQUAL(fi_mr_reg(b->domain, far, 8, BOTH, 0, FI_KEY_NOTAVAIL, 0, &twin, NULL), -FI_EKEYREJECTED);
    struct fi_mr_attr guarded = {&(struct iovec){far, 8}, 1, BOTH, 0, 4, .auth_key_size = 3, .auth_key = (uint8_t *)"key"};
    EQUAL(fi_mr_regattr(b->domain, &guarded, 0, &twin), -FI_EINVAL);
    OK(fi_close(&expose(b, far, 8, BOTH, 3)->fid));
    for (int key = 1; key <= 4; key++) {
        OK(fi_write(a->ep, "x", 1, NULL, 0, 0, key, CONTEXT(key)));
        CHECK(strstr(explanation(a, failure(a, key, FI_EACCES)), "is denied"));
    }
    struct fi_rma_iov one_is_bad[] = {{6, 4, 1}, {0, 4, 1}};
    OK(fi_readmsg(a->ep, &(struct fi_msg_rma){&(struct iovec){in, 8}, NULL, 1, 0, one_is_bad, 2, CONTEXT(5)}, 0));
    failure(a, 5, FI_EACCES);
    OK(fi_read(a->ep, in, 8, NULL, 0, 0, 1, CONTEXT(6)));
    completion(a, 6);
    CHECK(!strcmp(in, "intact") && fi_cntr_readerr(a->outbound) == 5);
    OK(fi_close(&read_only->fid));
    OK(fi_close(&local->fid));
}

void basic_mode_takes_addresses(void) {
    open_pair(&a, &b, (struct options){.mr_mode = FI_MR_BASIC});
    char far[16] = {0};
    struct fid_mr *first = expose(b, far + 4, 4, BOTH, 0), *second = expose(b, far + 4, 8, BOTH, 0);
    OK(fi_write(a->ep, "x", 1, NULL, 0, (uintptr_t)far + 9, fi_mr_key(second), CONTEXT(1)));
    completion(a, 1);
    OK(fi_write(a->ep, "y", 1, NULL, 0, (uintptr_t)far + 9, fi_mr_key(first), CONTEXT(2)));
    failure(a, 2, FI_EACCES);
    OK(fi_write(a->ep, "z", 1, NULL, 0, (uintptr_t)far + 3, fi_mr_key(first), CONTEXT(3)));
    failure(a, 3, FI_EACCES);
    OK(memcmp(far, (char[16]){[9] = 'x'}, 16));
    OK(fi_close(&first->fid));
    OK(fi_close(&second->fid));
}

void raw_keys_reach_their_regions(void) {
    for (int mr_mode = 0; mr_mode <= FI_MR_BASIC; mr_mode++) {
        open_pair(&a, &b, (struct options){.mr_mode = mr_mode});
        char far[4] = "abc";
        struct fid_mr *region = expose(b, far, 4, BOTH, 0x0102030405060708);
        uint8_t raw[16];
        uint64_t base, key;
        size_t len = 0;
        EQUAL(fi_mr_raw_attr(region, &base, NULL, &len, 0), -FI_ETOOSMALL);
        EQUAL(len, b->info->domain_attr->mr_key_size);
        OK(fi_mr_raw_attr(region, &base, raw, &len, 0));
        OK(fi_mr_map_raw(a->domain, base, raw, len, &key, 0));
        OK(fi_write(a->ep, "x", 1, NULL, 0, base + 1, key, CONTEXT(1)));
        completion(a, 1);
        OK(strcmp(far, "axc"));
        OK(fi_mr_unmap_key(a->domain, key));
        OK(fi_close(&region->fid));
    }
}

void atomics_do_what_the_query_says(void) {
    open_pair(&a, &b, (struct options){0});
    struct {
        int32_t numbers[4];
        double real;
    } far = {.real = 1.5};
    struct fid_mr *region = expose(b, &far, sizeof far, BOTH, 1);
    int32_t outcomes[FI_ATOMIC_WRITE + 1] = {[FI_MIN] = -3, [FI_MAX] = 6, [FI_SUM] = 3, [FI_BOR] = -1, [FI_BAND] = 4,
                                             [FI_BXOR] = -5, [FI_ATOMIC_READ] = 6, [FI_ATOMIC_WRITE] = -3};
    struct fi_atomic_attr attr;
    for (int32_t op = 0, old, operand = -3; op <= FI_ATOMIC_WRITE; op++) {
        int verdict = outcomes[op] ? 0 : -FI_EOPNOTSUPP;
        far.numbers[1] = 6;
        EQUAL(fi_query_atomic(a->domain, FI_INT32, op, &attr, FI_FETCH_ATOMIC), verdict);
        EQUAL(fi_fetch_atomic(a->ep, &operand, 1, NULL, &old, NULL, 0, 4, 1, FI_INT32, op, CONTEXT(1)), verdict);
        if (verdict) continue;
        EQUAL(completion(a, 1).flags, FI_ATOMIC | FI_READ);
        CHECK(old == 6 && far.numbers[1] == outcomes[op] && attr.size == 4);
    }
    /* libfabric 1.17 has no name for this option. */
    enum { MAX_ATOMIC_SIZE = 15 };
    size_t most;
    OK(fi_getopt(&a->ep->fid, FI_OPT_ENDPOINT, MAX_ATOMIC_SIZE, &most, &(size_t){sizeof most}));
    EQUAL(most, attr.count * attr.size);
    EQUAL(fi_query_atomic(a->domain, FI_DOUBLE, FI_BOR, &attr, 0), -FI_EOPNOTSUPP);
    EQUAL(fi_query_atomic(a->domain, FI_INT32, FI_CSWAP, &attr, 0), -FI_EOPNOTSUPP);

    memcpy(far.numbers, (int32_t[]){1, 2, 3, 4}, 16);
    int32_t new[] = {5, 6, 7, 8}, expected[] = {1, 0, 3, 4}, old[4];
    RETRY(fi_inject_atomic(a->ep, &(double){2}, 1, 0, 16, 1, FI_DOUBLE, FI_SUM));
    OK(fi_compare_atomicv(a->ep, (struct fi_ioc[]){{new, 1}, {new + 1, 3}}, NULL, 2, &(struct fi_ioc){expected, 4}, NULL,
                          1, (struct fi_ioc[]){{old, 3}, {old + 3, 1}}, NULL, 2, 0, 0, 1, FI_INT32, FI_CSWAP, CONTEXT(2)));
    completion(a, 2);
    CHECK(!memcmp(old, (int32_t[]){1, 2, 3, 4}, 16) && !memcmp(far.numbers, (int32_t[]){5, 2, 7, 8}, 16));
    CHECK(far.real == 3.5);
    OK(fi_close(&region->fid));
}
