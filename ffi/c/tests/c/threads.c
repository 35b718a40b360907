// Thread-safe mode.
#include "check.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 8, ROUNDS = 200 };

typedef struct {
    side_t *side;
    uint64_t index;
    pthread_t thread;
} worker_t;

static void on_threads(side_t *side, void *(*work)(void *)) {
    worker_t workers[THREADS];
    for (uint64_t index = 0; index < THREADS; index++) {
        workers[index] = (worker_t){.side = side, .index = index};
        CHECK(pthread_create(&workers[index].thread, NULL, work, &workers[index]) == 0);
    }
    for (int index = 0; index < THREADS; index++) CHECK(pthread_join(workers[index].thread, NULL) == 0);
}

static void *exchange_in_every_way(void *argument) {
    worker_t *worker = argument;
    side_t *side = worker->side;
    nw_tag_t tag = TAG(worker->index);
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t word = UINT64_MAX;
        nw_request_t send, receive;
        nw_message_t message;
        OK(nw_isend(side->endpoint, side->peer, tag, &round, sizeof round, NULL, NULL, &send));
        switch ((round + worker->index) % 4) {
        case 0:
            word = recv_word(side, worker->index);
            break;
        case 1:
            OK(nw_irecv(side->endpoint, side->peer, tag, NW_MATCH_EXACT, &word, sizeof word, NULL, &receive));
            OK(nw_wait(side->endpoint, receive, NULL, PATIENCE));
            break;
        case 2:
            OK(nw_mprobe(side->endpoint, NW_ANY_PEER, tag, NW_MATCH_EXACT, &message, NULL, PATIENCE));
            OK(nw_mrecv(side->endpoint, message, &word, sizeof word, NULL, PATIENCE));
            break;
        default:
            OK(nw_recvv(side->endpoint, side->peer, tag, NW_MATCH_EXACT, &(struct iovec){&word, 8}, 1, NULL, PATIENCE));
        }
        OK(nw_wait(side->endpoint, send, NULL, PATIENCE));
        CHECK(word == round);
    }
    return NULL;
}

static void threads_lose_and_repeat_nothing(side_t *side) {
    on_threads(side, exchange_in_every_way);
}

static int collected;

// One thread collects what the others start, and frees the place that their requests were written to.
static void *start_or_collect(void *argument) {
    worker_t *worker = argument;
    side_t *side = worker->side;
    for (int round = 0; worker->index > 0 && round < ROUNDS; round++) {
        nw_request_t *request = malloc(sizeof *request);
        OK(nw_isend(side->endpoint, side->peer, TAG(1), "started", 8, NULL, request, request));
        OK(nw_sendv(side->endpoint, side->peer, TAG(1), &(struct iovec){"blocked", 8}, 1, NULL, PATIENCE));
    }
    while (worker->index == 0 && collected < (THREADS - 1) * ROUNDS) {
        nw_status_t batch[4] = {NW_INIT(nw_status_t)};
        size_t count;
        OK(nw_poll(side->endpoint, batch, COUNT(batch), &count, NW_FOREVER));
        for (size_t at = 0; at < count; at++, collected++) {
            CHECK(batch[at].result == NW_OK && *(nw_request_t *)batch[at].context == batch[at].request);
            free(batch[at].context);
        }
    }
    return NULL;
}

static void one_thread_can_collect_for_all(side_t *side) {
    on_threads(side, start_or_collect);
}

static void receive_them_all(side_t *side) {
    for (int count = 0; count < 2 * (THREADS - 1) * ROUNDS; count++) recv_word(side, 1);
}

static nw_request_t awaited;

static void *await_cancelling(void *argument) {
    side_t *side = argument;
    CHECK(*nw_last_error() == 0);
    GIVES(NW_ERR_CANCELLED, nw_wait(side->endpoint, awaited, NULL, NW_FOREVER));
    return NULL;
}

static void a_cancel_wakes_the_thread_that_waits(side_t *side) {
    pthread_t thread;
    REFUSES("NULL", nw_progress(NULL));
    OK(nw_irecv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, NULL, 0, NULL, &awaited));
    CHECK(pthread_create(&thread, NULL, await_cancelling, side) == 0);
    GIVES(NW_AGAIN, nw_probe(side->endpoint, side->peer, TAG(2), NW_MATCH_EXACT, NULL, MOMENT));
    OK(nw_cancel(side->endpoint, awaited));
    CHECK(pthread_join(thread, NULL) == 0);
    SAYS("NULL");
}

static atomic_int sleepers[THREADS];

static void *await_the_interrupt(void *argument) {
    worker_t *worker = argument;
    side_t *side = worker->side;
    sleepers[worker->index] = gettid();
    if (worker->index % 2) {
        GIVES(NW_ERR_INTERRUPTED, nw_recv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, NULL, 0, NULL, PATIENCE));
    } else {
        GIVES(NW_ERR_INTERRUPTED, nw_probe(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, NULL, PATIENCE));
    }
    return NULL;
}

static bool is_asleep(int thread) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    FILE *stat = fopen(path, "r");
    if (!stat) return false;
    CHECK(fscanf(stat, "%*d (%*[^)]) %c", &state) == 1);
    fclose(stat);
    return state == 'S';
}

// A thread that only waits for the lock sleeps too, but not time after time while all the others do.
static void *interrupt_once_all_sleep(void *endpoint) {
    for (int seen = 0; seen < 20 * THREADS; usleep(500)) seen = is_asleep(sleepers[seen % THREADS]) ? seen + 1 : 0;
    nw_interrupt(endpoint);
    return NULL;
}

static void one_interrupt_ends_every_call_that_is_blocked(side_t *side) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, interrupt_once_all_sleep, side->endpoint) == 0);
    on_threads(side, await_the_interrupt);
    CHECK(pthread_join(thread, NULL) == 0);
    GIVES(NW_AGAIN, nw_probe(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, NULL, MOMENT));
}

CASES(PAIR(threads_lose_and_repeat_nothing, threads_lose_and_repeat_nothing),
      PAIR(one_thread_can_collect_for_all, receive_them_all),
      PAIR(a_cancel_wakes_the_thread_that_waits, idle),
      PAIR(one_interrupt_ends_every_call_that_is_blocked, idle))
