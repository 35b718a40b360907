// A program for the runtime beside it.
//
//   cc ranks.c runtime.c $(pkg-config --cflags --libs nearwire) -o ranks
//   nearwire run -n 5 -- ./ranks
#include <stdio.h>
#include <stdlib.h>

#include "runtime.h"

enum { NUMBERS = 200000 };

static void require(int is_true, const char *what) {
    if (is_true) return;
    fprintf(stderr, "wrong: %s\n", what);
    exit(1);
}

// Rank 0 learns each greeting's length from a probe.
static void greet(const rt_comm_t *world) {
    char text[64];
    if (world->rank > 0) rt_send(world, 0, 100 + world->rank, text, 1 + sprintf(text, "hello from rank %d", world->rank));
    for (int heard = 1; world->rank == 0 && heard < world->size; heard++) {
        rt_status_t next = rt_probe(world, RT_ANY, RT_ANY);
        char *greeting = malloc(next.length);
        require(greeting && next.tag == 100 + next.source, "a greeting's tag");
        rt_recv(world, next.source, next.tag, greeting, next.length);
        puts(greeting);
        free(greeting);
    }
}

// Messages with one tag between the same two ranks stay within their communicators.
static void keep_apart(const rt_comm_t *world, const rt_comm_t *half) {
    char letter;
    if (half->rank == 1) {
        rt_send(world, world->rank - 2, 7, "w", 1);
        rt_send(half, 0, 7, "h", 1);
    } else if (half->rank == 0 && half->size > 1) {
        require(rt_recv(half, RT_ANY, RT_ANY, &letter, 1).source == 1 && letter == 'h', "the half's message");
        require(rt_recv(world, RT_ANY, 7, &letter, 1).source == world->rank + 2 && letter == 'w', "the world's message");
    }
}

int main(void) {
    const rt_comm_t *world = rt_init();
    greet(world);
    rt_barrier(world);

    rt_comm_t *half = rt_split(world, world->rank % 2);
    keep_apart(world, half);
    double members = 1;
    rt_allreduce(half, &members, 1);
    require(members == (world->size + 1 - world->rank % 2) / 2, "the size of a half");
    rt_free(half);

    static double numbers[NUMBERS];
    double ranks = world->size * (world->size - 1) / 2;
    for (int at = 0; at < NUMBERS; at++) numbers[at] = at + world->rank;
    rt_allreduce(world, numbers, NUMBERS);
    for (int at = 0; at < NUMBERS; at++) require(numbers[at] == (double)at * world->size + ranks, "a sum");
    if (world->rank == 0) printf("%d ranks agree on %d sums\n", world->size, NUMBERS);
    rt_finalize();
    return 0;
}
