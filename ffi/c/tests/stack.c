/* Makes each kind of call on a stack of the size that docs/settings.md states, with a guard below it. */
#define _GNU_SOURCE
#include <nearwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { GUARD = 1 << 20, LONG = 4 << 20 };
#define OK(call) \
    if ((call) != NW_OK) exit(fprintf(stderr, "%s: %s\n", #call, nw_last_error()) > 0)

static nw_job_t *job;
static nw_job_info_t me = NW_INIT(nw_job_info_t);
static char out[LONG], in[LONG];

static void open_job(void) {
    OK(nw_job_open(NULL, getenv("SHARED") ? NW_THREAD_SAFE : 0, &job));
    OK(nw_job_info(job, &me));
}

static void communicate(void) {
    nw_endpoint_t *endpoint = me.endpoint;
    nw_peer_t other = me.peers[1 - me.rank];
    for (size_t length = 1; length <= LONG; length *= 4) {
        nw_request_t send;
        OK(nw_isend(endpoint, other, NW_TAG(1, 0), out, length, NULL, NULL, &send));
        OK(nw_recv(endpoint, other, NW_TAG(1, 0), NW_MATCH_EXACT, in, length, NULL, NW_SECONDS(60)));
        OK(nw_wait(endpoint, send, NULL, NW_SECONDS(60)));
    }
    OK(nw_job_barrier(job, NW_SECONDS(60)));
    /* Rank 0 sleeps, and has its peer's ending explained. */
    if (me.rank == 0 && nw_recv(endpoint, other, NW_TAG(2, 0), NW_MATCH_EXACT, in, 1, NULL, NW_SECONDS(60)) >= 0) exit(1);
    if (me.rank == 1 && nw_recv(endpoint, other, NW_TAG(2, 0), NW_MATCH_EXACT, in, 1, NULL, NW_MILLISECONDS(50)) == NW_OK) exit(1);
}

static void close_job(void) { OK(nw_job_close(job)); }

static void on_stack(const char *name, void (*work)(void), size_t size) {
    static ucontext_t outer, inner;
    char *area = mmap(NULL, GUARD + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED || mprotect(area + GUARD, size, PROT_READ | PROT_WRITE)) exit(2);
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = area + GUARD, .ss_size = size};
    inner.uc_link = &outer;
    makecontext(&inner, work, 0);
    swapcontext(&outer, &inner);
    size_t unused = 0;
    while (!area[GUARD + unused]) unused++;
    printf("%s: %zu of %zu bytes\n", name, size - unused, size);
}

int main(void) {
    on_stack("open", open_job, 64 << 10);
    on_stack("communicate", communicate, 16 << 10);
    /* Rank 1 leaves without closing. */
    if (me.rank == 0) on_stack("close", close_job, 64 << 10);
    return 0;
}
