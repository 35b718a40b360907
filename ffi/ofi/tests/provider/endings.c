/* Closing, and the death of a peer. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

void closing_discards_what_has_not_ended(void) {
    struct side *a, *b;
    open_pair(&a, &b, (struct options){0});
    char in[8];
    OK(fi_trecv(a->ep, in, 8, NULL, 0, 1, 0, CONTEXT(1)));
    RETRY(fi_tinject(a->ep, "last", 5, 0, 1));
    /* Nobody receives this, and `b` makes no call while `a` closes. */
    OK(fi_tsend(a->ep, pattern(LARGE, 0), LARGE, NULL, 0, 2, CONTEXT(2)));
    close_endpoint(a);
    quiet(a);
    OK(fi_trecv(b->ep, in, 8, NULL, 0, 1, 0, CONTEXT(3)));
    completion(b, 3);
    OK(strcmp(in, "last"));
}

/* A process that opens an endpoint, and then makes no call. */
static pid_t start_victim(char *name) {
    int channel[2];
    OK(pipe(channel));
    pid_t victim = fork();
    if (!victim) {
        setenv("NEARWIRE_NAME", "victim", 1);
        EQUAL(write(channel[1], open_side((struct options){0})->name, NAME_LEN), NAME_LEN);
        for (;;) pause();
    }
    close(channel[1]);
    EQUAL(read(channel[0], name, NAME_LEN), NAME_LEN);
    return victim;
}

void a_killed_peer_fails_every_kind_of_operation(void) {
    char name[NAME_LEN], pid[32], *bytes = pattern(LARGE, 0), in[5][64];
    pid_t victim = start_victim(name);
    struct side *a = open_side((struct options){0});
    introduce(a, name);
    RETRY(fi_tinject(a->ep, NULL, 0, 0, 0));
    OK(fi_tsend(a->ep, bytes, LARGE, NULL, 0, 1, CONTEXT(0)));
    OK(fi_trecv(a->ep, in[0], 64, NULL, 0, 1, 0, CONTEXT(1)));
    OK(fi_recvmsg(a->ep, &(struct fi_msg){&(struct iovec){in[1], 64}, NULL, 1, 0, CONTEXT(2)}, FI_MULTI_RECV));
    OK(fi_recv(a->ep, in[2], 64, NULL, 0, CONTEXT(3)));
    OK(fi_read(a->ep, in[3], 64, NULL, 0, 0, 1, CONTEXT(4)));
    OK(fi_writedata(a->ep, bytes, 64, NULL, 0, 0, 0, 1, CONTEXT(5)));
    OK(fi_atomic(a->ep, bytes, 1, NULL, 0, 0, 1, FI_INT32, FI_SUM, CONTEXT(6)));
    OK(fi_trecv(a->ep, in[4], 64, NULL, FI_ADDR_UNSPEC, 1, 0, CONTEXT(7)));
    quiet(a);

    OK(kill(victim, SIGKILL));
    EQUAL(waitpid(victim, NULL, 0), victim);
    snprintf(pid, sizeof pid, "pid %d", victim);
    for (unsigned failed = 0; failed != 0x7f; progress()) {
        struct fi_cq_err_entry entry = {0};
        if (fi_cq_readerr(a->cq, &entry, 0) != 1) continue;
        CHECK(entry.err == FI_ECONNRESET && strstr(explanation(a, entry), pid));
        unsigned bit = 1 << (uintptr_t)entry.op_context;
        CHECK(bit < 0x80 && !(failed & bit));
        failed |= bit;
    }
    quiet(a);

    OK(fi_tsend(a->ep, bytes, 1, NULL, 0, 1, CONTEXT(8)));
    failure(a, 8, FI_ECONNRESET);
    OK(fi_trecvmsg(a->ep, &(struct fi_msg_tagged){.context = CONTEXT(9)}, FI_PEEK));
    failure(a, 9, FI_ECONNRESET);
    EQUAL(fi_tinject(a->ep, NULL, 0, 0, 0), -FI_ECONNRESET);
}
