/* Blocking calls, wait descriptors and threads. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "rig.h"

enum { PATIENCE_MS = 30000, THREADS = 3, ROUNDS = 200 };

static struct side *a, *b;
static atomic_int sleeper;

/* Returns once the thread that `start` began is asleep in the kernel, and has been for a while. */
static void await_sleep(void) {
    for (int seen = 0; seen < 5; usleep(1000)) {
        char path[64], state = 0;
        snprintf(path, sizeof path, "/proc/self/task/%d/stat", sleeper);
        FILE *stat = fopen(path, "r");
        if (stat) {
            CHECK(fscanf(stat, "%*d (%*[^)]) %c", &state) == 1);
            fclose(stat);
        }
        seen = state == 'S' ? seen + 1 : 0;
    }
}

static pthread_t start(void *(*body)(void *)) {
    pthread_t thread;
    sleeper = 0;
    OK(pthread_create(&thread, NULL, body, NULL));
    await_sleep();
    return thread;
}

/* Its result, which must have come well before its time-out. */
static intptr_t join(pthread_t thread) {
    void *result;
    double since = now();
    OK(pthread_join(thread, &result));
    CHECK(now() - since < PATIENCE_MS / 2000);
    return (intptr_t)result;
}

static void *read_entry(void *unused) {
    sleeper = gettid();
    return CONTEXT(fi_cq_sread(b->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, PATIENCE_MS));
}

static void *await_count(void *unused) {
    sleeper = gettid();
    return CONTEXT(fi_cntr_wait(b->inbound, 2, PATIENCE_MS));
}

static void *await_descriptor(void *unused) {
    struct pollfd polled = {.events = POLLIN};
    OK(fi_control(&b->cq->fid, FI_GETWAIT, &polled.fd));
    sleeper = gettid();
    while (fi_cq_read(b->cq, &(struct fi_cq_tagged_entry){0}, 1) != 1)
        if (!fi_trywait(b->fabric, (struct fid *[]){&b->cq->fid}, 1)) EQUAL(poll(&polled, 1, PATIENCE_MS), 1);
    return CONTEXT(1);
}

/* Makes no call on `b`, which must wake by itself. */
static void send_to_b(void) {
    OK(fi_send(a->ep, NULL, 0, NULL, 0, NULL));
    EQUAL(fi_cq_sread(a->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, PATIENCE_MS), 1);
}

void a_blocking_read_sleeps_until_a_message_comes(void) {
    open_pair(&a, &b, (struct options){.wait_obj = FI_WAIT_UNSPEC});
    EQUAL(fi_cq_sread(b->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, 5), -FI_EAGAIN);
    OK(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    /* Two sleepers must not keep each other awake. */
    pthread_t counting = start(await_count), reading = start(read_entry);
    send_to_b();
    EQUAL(join(reading), 1);

    reading = start(read_entry);
    OK(fi_cq_signal(b->cq));
    EQUAL(join(reading), -FI_EAGAIN);
    OK(fi_cntr_add(b->inbound, 1));
    OK(join(counting));

    OK(fi_cntr_set(b->inbound, 0));
    counting = start(await_count);
    OK(fi_cntr_adderr(b->inbound, 1));
    EQUAL(join(counting), -FI_EAVAIL);
}

void a_wait_descriptor_wakes_its_sleeper(void) {
    open_pair(&a, &b, (struct options){.wait_obj = FI_WAIT_FD});
    OK(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    pthread_t thread = start(await_descriptor);
    send_to_b();
    EQUAL(join(thread), 1);

    /* This entry comes from another thread's call, and not from the peer. */
    thread = start(await_descriptor);
    OK(fi_send(b->ep, NULL, 0, NULL, 0, NULL));
    EQUAL(join(thread), 1);
}

static void *close_b(void *unused) {
    sleeper = gettid();
    close_endpoint(b);
    return NULL;
}

void memory_is_left_alone_while_its_endpoint_closes(void) {
    /* The write then advances only in calls of `a`. */
    setenv("NEARWIRE_CROSS_MEMORY", "off", 1);
    open_pair(&a, &b, (struct options){0});
    char *far = calloc(1, LARGE);
    struct fid_mr *region = expose(b, far, LARGE, FI_REMOTE_WRITE, 1);
    send_to_b();
    OK(fi_write(a->ep, pattern(LARGE, 1), LARGE, NULL, 0, 0, 1, NULL));
    /* A send to a side that makes no call keeps the endpoint closing for a while. */
    fi_addr_t silent = introduce(b, open_side((struct options){0})->name);
    while (fi_tinject(b->ep, NULL, 0, silent, 1) == -FI_EAGAIN) fi_cq_read(b->cq, NULL, 0);
    OK(fi_tsend(b->ep, pattern(LARGE, 2), LARGE, NULL, silent, 1, NULL));
    for (double end = now() + 0.05; now() < end;) fi_cq_read(b->cq, NULL, 0);
    pthread_t closing = start(close_b);
    OK(fi_close(&region->fid));
    memset(far, 0, LARGE);
    CHECK(fi_cq_sread(a->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, PATIENCE_MS) != -FI_EAGAIN);
    join(closing);
    OK(memcmp(far, calloc(1, LARGE), LARGE));
}

/* Any thread may read any entry. Its context is a flag of the thread that waits for it. */
static void await_flag(struct side *side, atomic_bool *flag) {
    struct fi_cq_tagged_entry entry;
    while (!atomic_exchange(flag, false)) {
        ssize_t result = fi_cq_sread(side->cq, &entry, 1, NULL, 1);
        if (result == -FI_EAGAIN) continue;
        EQUAL(result, 1);
        atomic_store((atomic_bool *)entry.op_context, true);
    }
}

static void *converse(void *number) {
    struct side *side = (uintptr_t)number % 2 ? a : b;
    uint64_t tag = (uintptr_t)number / 2;
    atomic_bool sent = false, received = false;
    for (uint64_t round = 0, in; round < ROUNDS; round++) {
        uint64_t out = round * THREADS + tag;
        OK(fi_trecv(side->ep, &in, 8, NULL, 0, tag, 0, &received));
        OK(fi_tsend(side->ep, &out, 8, NULL, 0, tag, &sent));
        await_flag(side, &sent);
        await_flag(side, &received);
        EQUAL(in, out);
    }
    return NULL;
}

void threads_share_an_endpoint(void) {
    open_pair(&a, &b, (struct options){.threading = FI_THREAD_SAFE, .wait_obj = FI_WAIT_UNSPEC});
    pthread_t threads[2 * THREADS];
    for (int i = 0; i < 2 * THREADS; i++) OK(pthread_create(&threads[i], NULL, converse, CONTEXT(i)));
    for (int i = 0; i < 2 * THREADS; i++) OK(pthread_join(threads[i], NULL));
    EQUAL(fi_cntr_read(a->inbound), THREADS * ROUNDS);
}
