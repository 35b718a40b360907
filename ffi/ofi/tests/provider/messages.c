/* Messages, tagged and untagged. */
#include <stdio.h>
#include <unistd.h>

#include "rig.h"

static struct side *a, *b;

static void peek(uint64_t tag, int context, uint64_t flags) {
    OK(fi_trecvmsg(b->ep, &(struct fi_msg_tagged){.tag = tag, .context = CONTEXT(context)}, FI_PEEK | flags));
}

/* Returns once all that `a` has sent has reached `b`. */
static void settle(void) {
    RETRY(fi_tinject(a->ep, NULL, 0, 0, 999));
    OK(fi_trecv(b->ep, NULL, 0, NULL, 0, 999, 0, CONTEXT(999)));
    completion(b, 999);
}

static void post_multi(char *start, size_t len, int context) {
    struct fi_msg buffer = {&(struct iovec){start, len}, NULL, 1, FI_ADDR_UNSPEC, CONTEXT(context)};
    OK(fi_recvmsg(b->ep, &buffer, FI_MULTI_RECV));
}

void three_messages(void) {
    open_pair(&a, &b, (struct options){0});
    for (int i = 0; i < 3; i++) {
        OK(fi_recv(b->ep, pattern(100, 0), 100, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
        RETRY(fi_inject(a->ep, pattern(100, i), 100, 0));
        completion(b, 1);
    }
}

void tagged_messages_match_by_source_tag_and_mask(void) {
    open_pair(&a, &b, (struct options){0});
    char text[4][8] = {0};
    OK(fi_trecv(b->ep, text[0], 8, NULL, introduce(b, b->name), 0, ~0ULL, CONTEXT(1)));
    OK(fi_recv(b->ep, text[1], 8, NULL, FI_ADDR_UNSPEC, CONTEXT(2)));
    OK(fi_trecv(b->ep, text[2], 8, NULL, 0, 1ULL << 63, 0xff, CONTEXT(3)));
    OK(fi_trecv(b->ep, text[3], 8, NULL, FI_ADDR_UNSPEC, 0, 0, CONTEXT(4)));

    OK(fi_tsend(a->ep, "zero", 5, NULL, 0, 0, CONTEXT(5)));
    EQUAL(completion(a, 5).flags, FI_TAGGED | FI_SEND);
    EQUAL(completion(b, 4).flags, FI_TAGGED | FI_RECV);
    OK(fi_tsenddata(a->ep, "high", 5, NULL, ~7ULL, 0, 1ULL << 63 | 0x42, CONTEXT(6)));
    struct fi_cq_tagged_entry entry = completion(b, 3);
    EQUAL(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
    CHECK(entry.len == 5 && entry.tag == (1ULL << 63 | 0x42) && entry.data == ~7ULL);
    OK(fi_senddata(a->ep, "plain", 6, NULL, 0, 0, CONTEXT(7)));
    EQUAL(completion(b, 2).flags, FI_MSG | FI_RECV | FI_REMOTE_CQ_DATA);
    RETRY(fi_tinject(b->ep, "self", 5, 1, 77));
    completion(b, 1);
    CHECK(!strcmp(text[0], "self") && !strcmp(text[1], "plain") && !strcmp(text[2], "high") && !strcmp(text[3], "zero"));
}

void parts_and_injects_arrive_whole_and_in_order(void) {
    open_pair(&a, &b, (struct options){0});
    char *out = pattern(LARGE, 1), *in = pattern(LARGE, 2), scratch[8] = "abcdefg", small[8];
    OK(fi_tsendv(a->ep, (struct iovec[]){{out, 10}, {NULL, 0}, {out + 10, LARGE - 10}}, NULL, 3, 0, 1, CONTEXT(1)));
    struct fi_msg_tagged halves = {(struct iovec[]){{scratch, 3}, {scratch + 3, 5}}, NULL, 2, 0, 1, 0, CONTEXT(2)};
    RETRY(fi_tsendmsg(a->ep, &halves, FI_INJECT));
    memset(scratch, 0, 8);
    completion(a, 2);
    OK(fi_trecvv(b->ep, (struct iovec[]){{in, 99999}, {in + 99999, LARGE - 99999}}, NULL, 2, 0, 1, 0, CONTEXT(3)));
    EQUAL(completion(b, 3).len, LARGE);
    OK(fi_trecv(b->ep, small, 8, NULL, 0, 1, 0, CONTEXT(4)));
    completion(b, 4);
    completion(a, 1);
    CHECK(!memcmp(in, out, LARGE) && !strcmp(small, "abcdefg"));

    /* Far more than a link holds, and the last is wanted first. */
    for (int i = 0; i < 5000; i++) RETRY(fi_tinject(a->ep, &i, sizeof i, 0, 2));
    settle();
    for (int i = 0, found; i < 5000; i++) {
        OK(fi_trecv(b->ep, &found, sizeof found, NULL, 0, 2, 0, CONTEXT(5)));
        completion(b, 5);
        EQUAL(found, i);
    }
    quiet(a);
}

void a_short_buffer_fails_alone_and_says_why(void) {
    open_pair(&a, &b, (struct options){0});
    char *out = pattern(LARGE, 1), *in = calloc(1, 11), brief[8];
    OK(fi_tsenddata(a->ep, out, LARGE, NULL, 5, 0, 7, CONTEXT(1)));
    OK(fi_trecv(b->ep, in, 10, NULL, 0, 0, 0xf, CONTEXT(2)));
    struct fi_cq_err_entry entry = failure(b, 2, FI_ETRUNC);
    CHECK(entry.len == 10 && entry.olen == LARGE - 10 && entry.tag == 7 && entry.data == 5);
    EQUAL(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
    CHECK(!memcmp(in, out, 10) && !in[10] && strstr(explanation(b, entry), "receive buffer only 10"));
    completion(a, 1);

    /* The explanation is whole even if the caller's room for it is not. */
    RETRY(fi_inject(a->ep, out, 9, 0));
    OK(fi_recv(b->ep, in, 8, NULL, 0, CONTEXT(3)));
    entry = (struct fi_cq_err_entry){.err_data = brief, .err_data_size = sizeof brief};
    while (fi_cq_readerr(b->cq, &entry, 0) == -FI_EAGAIN) progress();
    CHECK(entry.err_data == brief && strlen(brief) == 7 && strstr(explanation(b, entry), "receive buffer only 8"));
    settle();
    CHECK(fi_cntr_readerr(b->inbound) == 2 && fi_cntr_read(b->inbound) == 1);
}

void one_entry_reads_many_failures(void) {
    open_pair(&a, &b, (struct options){0});
    char *out = pattern(100, 1), in[100], expected[32];
    struct fi_cq_err_entry entry = {0};
    for (int room = 1; room < 40; room++) {
        RETRY(fi_inject(a->ep, out, 100, 0));
        OK(fi_recv(b->ep, in, room, NULL, 0, CONTEXT(1)));
        for (double end = now() + 30; fi_cq_readerr(b->cq, &entry, 0) == -FI_EAGAIN; progress()) CHECK(now() < end);
        /* Otherwise the next call would take the provider's memory for the caller's. */
        EQUAL(entry.err_data_size, 0);
        snprintf(expected, sizeof expected, "receive buffer only %d", room);
        CHECK(strstr(entry.err_data, expected));
    }
}

void peeks_claim_and_discard(void) {
    open_pair(&a, &b, (struct options){0});
    char *out = pattern(LARGE, 1), *in = pattern(LARGE, 2);
    peek(1, 10, 0);
    failure(b, 10, FI_ENOMSG);
    for (int tag = 1; tag <= 3; tag++) OK(fi_tsenddata(a->ep, out, LARGE, NULL, 9, 0, tag, CONTEXT(tag)));
    settle();
    peek(1, 10, 0);
    struct fi_cq_tagged_entry entry = completion(b, 10);
    CHECK(entry.len == LARGE && entry.tag == 1 && entry.data == 9);

    for (int tag = 1; tag <= 3; tag++) {
        peek(tag, 10 + tag, tag == 3 ? FI_DISCARD : FI_CLAIM);
        completion(b, 10 + tag);
        peek(tag, 10, 0);
        failure(b, 10, FI_ENOMSG);
    }
    completion(a, 3);
    OK(fi_trecvmsg(b->ep, &(struct fi_msg_tagged){.context = CONTEXT(12)}, FI_CLAIM | FI_DISCARD));
    completion(b, 12);
    completion(a, 2);
    OK(fi_trecvmsg(b->ep, &(struct fi_msg_tagged){&(struct iovec){in, LARGE}, NULL, 1, .context = CONTEXT(11)}, FI_CLAIM));
    EQUAL(completion(b, 11).len, LARGE);
    completion(a, 1);
    OK(memcmp(in, out, LARGE));
    quiet(b);
}

void a_cancelled_receive_ends_once(void) {
    open_pair(&a, &b, (struct options){0});
    char first = 0, second = 0;
    OK(fi_trecv(b->ep, &first, 1, NULL, 0, 1, 0, CONTEXT(1)));
    OK(fi_trecv(b->ep, &second, 1, NULL, 0, 1, 0, CONTEXT(2)));
    OK(fi_cancel(&b->ep->fid, CONTEXT(1)));
    OK(fi_cancel(&b->ep->fid, CONTEXT(1)));
    EQUAL(failure(b, 1, FI_ECANCELED).flags, FI_TAGGED | FI_RECV);
    RETRY(fi_tinject(a->ep, "x", 1, 0, 1));
    completion(b, 2);
    OK(fi_cancel(&b->ep->fid, CONTEXT(2)));
    quiet(b);
    CHECK(first == 0 && second == 'x');

    OK(fi_tsend(a->ep, pattern(LARGE, 0), LARGE, NULL, 0, 1, CONTEXT(3)));
    OK(fi_cancel(&a->ep->fid, CONTEXT(3)));
    failure(a, 3, FI_ECANCELED);
}

void cancel_and_peek_see_all_that_has_arrived(void) {
    open_pair(&a, &b, (struct options){0});
    settle();
    for (int tag = 0; tag < 20; tag++) OK(fi_trecv(b->ep, NULL, 0, NULL, 0, tag, 0, CONTEXT(tag + 1)));
    for (int tag = 0; tag < 20; tag++) OK(fi_tinject(a->ep, NULL, 0, 0, tag));
    OK(fi_cancel(&b->ep->fid, CONTEXT(20)));
    for (int tag = 0; tag < 20; tag++) completion(b, tag + 1);

    for (int tag = 0; tag < 20; tag++) OK(fi_trecv(b->ep, NULL, 0, NULL, 0, tag, 0, CONTEXT(tag + 1)));
    for (int tag = 0; tag <= 20; tag++) OK(fi_tinject(a->ep, NULL, 0, 0, tag));
    peek(20, 21, 0);
    for (int tag = 0; tag <= 20; tag++) completion(b, tag + 1);
}

void cancel_and_peek_leave_a_long_transfer_unfinished(void) {
    /* The receiver then copies the payload itself, as fast as it makes progress, once its sender has stalled. */
    enum { HUGE = 64 << 20 };
    open_pair(&a, &b, (struct options){0});
    settle();
    char *out = memset(malloc(HUGE), 1, HUGE), *in = calloc(1, HUGE);
    OK(fi_trecv(b->ep, in, HUGE, NULL, 0, 1, 0, CONTEXT(1)));
    OK(fi_tsend(a->ep, out, HUGE, NULL, 0, 1, CONTEXT(2)));
    while (!in[4 << 20]) progress();
    for (int calls = 0; calls < 3; calls++, usleep(10000)) OK(fi_cancel(&b->ep->fid, CONTEXT(9)));
    peek(2, 3, 0);
    EQUAL(in[HUGE - 1], 0);
    failure(b, 3, FI_ENOMSG);
    completion(b, 1);
    completion(a, 2);
}

void an_inject_with_an_entry_ends_once_its_bytes_have_left(void) {
    /* With no budget, the message goes by rendezvous. */
    setenv("NEARWIRE_BUDGET", "1", 1);
    open_pair(&a, &b, (struct options){0});
    char *out = pattern(100, 1), in[100];
    struct fi_msg_tagged message = {&(struct iovec){out, 100}, NULL, 1, 0, 1, 0, CONTEXT(1)};
    RETRY(fi_tsendmsg(a->ep, &message, FI_INJECT | FI_COMPLETION));
    memset(out, 0, 100);
    settle();
    quiet(a);
    OK(fi_trecv(b->ep, in, 100, NULL, 0, 1, 0, CONTEXT(2)));
    completion(a, 1);
    completion(b, 2);
    OK(memcmp(in, pattern(100, 1), 100));
}

void selective_completion_counts_and_makes_no_entry(void) {
    open_pair(&a, &b, (struct options){.bind_flags = FI_SELECTIVE_COMPLETION});
    struct fi_msg empty = {.context = CONTEXT(1)};
    OK(fi_send(a->ep, NULL, 0, NULL, 0, CONTEXT(9)));
    OK(fi_sendmsg(a->ep, &empty, 0));
    OK(fi_sendmsg(a->ep, &empty, FI_COMPLETION));
    completion(a, 1);
    OK(fi_control(&a->ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_TRANSMIT | FI_COMPLETION}));
    RETRY(fi_inject(a->ep, NULL, 0, 0));
    OK(fi_send(a->ep, "x", 1, NULL, 0, CONTEXT(2)));
    completion(a, 2);
    quiet(a);
    EQUAL(fi_cntr_read(a->outbound), 5);

    for (int i = 0; i < 5; i++) OK(fi_recv(b->ep, NULL, 0, NULL, 0, CONTEXT(i)));
    failure(b, 4, FI_ETRUNC);
    OK(fi_cntr_wait(b->inbound, 4, 0));
    EQUAL(fi_cntr_wait(b->inbound, 5, 10), -FI_ETIMEDOUT);
    quiet(b);
}

void match_complete_waits_for_the_receive(void) {
    open_pair(&a, &b, (struct options){0});
    char out = 'x', in = 0;
    struct fi_msg_tagged message = {&(struct iovec){&out, 1}, NULL, 1, 0, 1, 0, CONTEXT(1)};
    OK(fi_tsendmsg(a->ep, &message, FI_MATCH_COMPLETE | FI_INJECT));
    out = 0;
    settle();
    quiet(a);
    OK(fi_trecv(b->ep, &in, 1, NULL, 0, 1, 0, CONTEXT(2)));
    completion(a, 1);
    completion(b, 2);
    EQUAL(in, 'x');
}

void multi_receive_buffers_fill_in_order(void) {
    open_pair(&a, &b, (struct options){0});
    OK(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){10}, sizeof(size_t)));
    char *out = pattern(200, 1), in[4][100];
    RETRY(fi_inject(a->ep, out, 45, 0));
    settle();
    post_multi(in[0], 100, 1);
    OK(fi_recv(b->ep, in[1], 100, NULL, FI_ADDR_UNSPEC, CONTEXT(2)));
    post_multi(in[2], 100, 3);
    post_multi(in[3], 100, 4);
    post_multi(in[0], 100, 5);
    EQUAL(completion(b, 1).buf, in[0]);

    RETRY(fi_inject(a->ep, out + 45, 46, 0));
    struct fi_cq_tagged_entry entry = completion(b, 1);
    CHECK(entry.buf == in[0] + 45 && entry.len == 46 && !memcmp(in[0], out, 91));
    EQUAL(entry.flags, FI_MSG | FI_RECV | FI_MULTI_RECV);
    RETRY(fi_inject(a->ep, out, 1, 0));
    completion(b, 2);
    RETRY(fi_inject(a->ep, out, 60, 0));
    EQUAL(completion(b, 3).flags, FI_MSG | FI_RECV);

    /* One that does not fit goes to the next buffer, and is cut short only if that whole one is too short. */
    RETRY(fi_inject(a->ep, out, 150, 0));
    EQUAL(completion(b, 3).flags, FI_MULTI_RECV);
    struct fi_cq_err_entry cut = failure(b, 4, FI_ETRUNC);
    CHECK(cut.olen == 50 && cut.buf == in[3] && cut.flags & FI_MULTI_RECV);
    OK(fi_cancel(&b->ep->fid, CONTEXT(5)));
    CHECK(failure(b, 5, FI_ECANCELED).flags & FI_MULTI_RECV);
    quiet(b);
}

void a_multi_receive_buffer_outlasts_its_messages(void) {
    open_pair(&a, &b, (struct options){0});
    OK(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){1}, sizeof(size_t)));
    char *out = pattern(LARGE + 8, 1), *in = pattern(LARGE + 8, 2);
    OK(fi_send(a->ep, out, LARGE, NULL, 0, CONTEXT(1)));
    RETRY(fi_inject(a->ep, out + LARGE, 8, 0));
    settle();
    post_multi(in, LARGE + 8, 2);
    /* The short one may end first. */
    EQUAL(completion(b, 2).flags, FI_MSG | FI_RECV);
    EQUAL(completion(b, 2).flags, FI_MSG | FI_RECV | FI_MULTI_RECV);
    OK(memcmp(in, out, LARGE + 8));
    completion(a, 1);
}

void a_reader_of_batches_misses_nothing(void) {
    open_pair(&a, &b, (struct options){0});
    settle();
    struct fi_cq_tagged_entry entries[8];
    for (int i = 0; i < 3; i++) OK(fi_recv(b->ep, NULL, 0, NULL, 0, CONTEXT(i)));
    for (int i = 0; i < 3; i++) {
        RETRY(fi_inject(a->ep, NULL, 0, 0));
        for (double end = now() + 30; fi_cq_read(b->cq, entries, 8) != 1;) CHECK(now() < end);
        EQUAL(entries[0].op_context, i);
    }
}

static _Thread_local long allocations;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t len) { return allocations++, __libc_malloc(len); }
void *calloc(size_t count, size_t len) { return allocations++, __libc_calloc(count, len); }
void *realloc(void *old, size_t len) { return allocations++, __libc_realloc(old, len); }

void a_small_tagged_message_allocates_nothing(void) {
    open_pair(&a, &b, (struct options){FI_TAGGED | FI_DIRECTED_RECV, .threading = FI_THREAD_DOMAIN});
    CHECK(allocations > 0);
    /* Upkeep allocates every few milliseconds, so it is enough that some rounds do not. */
    int clean_rounds = 0;
    for (long round = 0, word; round < 2000; round++) {
        allocations = 0;
        OK(fi_trecv(b->ep, &word, 8, NULL, 0, 1, 0, CONTEXT(1)));
        OK(fi_tsenddata(a->ep, &round, 8, NULL, 0, 0, 1, CONTEXT(2)));
        completion(a, 2);
        completion(b, 1);
        RETRY(fi_tinjectdata(b->ep, &round, 8, 0, 0, 1));
        progress();
        OK(fi_trecv(a->ep, &word, 8, NULL, FI_ADDR_UNSPEC, 0, 1, CONTEXT(3)));
        completion(a, 3);
        clean_rounds += allocations == 0;
    }
    CHECK(clean_rounds > 1500);
}
