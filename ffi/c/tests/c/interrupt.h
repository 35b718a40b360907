// The ways to interrupt a call. An interrupt that comes early waits for its call, so no test depends on the delay.
#ifndef INTERRUPT_H
#define INTERRUPT_H

#include "check.h"

#include <pthread.h>
#include <time.h>

typedef enum { BEFOREHAND, FROM_A_THREAD, FROM_A_HANDLER, WAYS } way_t;

static nw_endpoint_t *interrupted;
static pthread_t interrupting_thread;
static timer_t interrupting_timer;

static inline void *interrupt_soon(void *unused) {
    usleep(MOMENT / 1000);
    nw_interrupt(interrupted);
    return unused;
}

static inline void interrupt_now(int number) {
    (void)number;
    nw_interrupt(interrupted);
}

static inline void begin_interrupt(nw_endpoint_t *endpoint, way_t way) {
    interrupted = endpoint;
    if (way == BEFOREHAND) nw_interrupt(endpoint);
    if (way == FROM_A_THREAD) CHECK(pthread_create(&interrupting_thread, NULL, interrupt_soon, NULL) == 0);
    if (way == FROM_A_HANDLER) {
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
        CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = interrupt_now, .sa_flags = SA_RESTART}, NULL) == 0);
        CHECK(timer_create(CLOCK_MONOTONIC, &event, &interrupting_timer) == 0);
        CHECK(timer_settime(interrupting_timer, 0, &(struct itimerspec){.it_value = {0, MOMENT}}, NULL) == 0);
    }
}

static inline void end_interrupt(way_t way) {
    if (way == FROM_A_THREAD) CHECK(pthread_join(interrupting_thread, NULL) == 0);
    if (way == FROM_A_HANDLER) CHECK(timer_delete(interrupting_timer) == 0);
}

// Makes the call once for each way.
#define IS_INTERRUPTED(endpoint, call) \
    for (way_t way = 0; way < WAYS; way++) { \
        begin_interrupt(endpoint, way); \
        GIVES(NW_ERR_INTERRUPTED, call); \
        SAYS("interrupted"); \
        end_interrupt(way); \
    }

#endif
