// Two processes bounce a message, and one prints the route and the one-way latency.
//
//   cc ping_pong.c $(pkg-config --cflags --libs nearwire) -o ping_pong
//   ./ping_pong [BYTES [ROUNDS [blocking|status|requests]]]
#define _GNU_SOURCE
#include <nearwire.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BALL NW_TAG(1, 0)

static void fail(const char *why) {
    fprintf(stderr, "ping_pong: %s\n", why);
    exit(1);
}

static void check(nw_result_t result) {
    if (result < 0) fail(nw_last_error());
}

typedef struct {
    nw_endpoint_t *endpoint;
    nw_peer_t peer;
    bool serves;
    size_t bytes;
    char *out, *in;
} player_t;

static void play_blocking(player_t me, size_t rounds) {
    while (rounds-- > 0) {
        if (me.serves) check(nw_send(me.endpoint, me.peer, BALL, me.out, me.bytes, NULL, NW_FOREVER));
        check(nw_recv(me.endpoint, me.peer, BALL, NW_MATCH_EXACT, me.in, me.bytes, NULL, NW_FOREVER));
        if (!me.serves) check(nw_send(me.endpoint, me.peer, BALL, me.in, me.bytes, NULL, NW_FOREVER));
    }
}

// The same, for a player that learns from each message who sent it and how long it is.
static void play_with_status(player_t me, size_t rounds) {
    nw_status_t status = NW_INIT(nw_status_t);
    while (rounds-- > 0) {
        if (me.serves) check(nw_send(me.endpoint, me.peer, BALL, me.out, me.bytes, NULL, NW_FOREVER));
        check(nw_recv(me.endpoint, me.peer, BALL, NW_MATCH_EXACT, me.in, me.bytes, &status, NW_FOREVER));
        if (!me.serves) check(nw_send(me.endpoint, status.peer, BALL, me.in, status.length, NULL, NW_FOREVER));
    }
}

// The same, as a runtime would do it.
static void play_with_requests(player_t me, size_t rounds) {
    nw_status_t status = NW_INIT(nw_status_t);
    nw_request_t send, receive;
    while (rounds-- > 0) {
        if (me.serves) check(nw_isend(me.endpoint, me.peer, BALL, me.out, me.bytes, NULL, NULL, &send));
        if (me.serves) check(nw_wait(me.endpoint, send, NULL, NW_FOREVER));
        check(nw_irecv(me.endpoint, me.peer, BALL, NW_MATCH_EXACT, me.in, me.bytes, NULL, &receive));
        check(nw_wait(me.endpoint, receive, &status, NW_FOREVER));
        if (!me.serves) check(nw_isend(me.endpoint, me.peer, BALL, me.in, status.length, NULL, NULL, &send));
        if (!me.serves) check(nw_wait(me.endpoint, send, NULL, NW_FOREVER));
    }
}

// Binds this process to the first or the second of its CPUs, if it has that many.
static void take_cpu(int skipped) {
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) != 0) return;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &set) || skipped-- > 0) continue;
        CPU_ZERO(&set);
        CPU_SET(cpu, &set);
        sched_setaffinity(0, sizeof set, &set);
        return;
    }
}

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static const char usage[] = "usage: ping_pong [BYTES [ROUNDS [blocking|status|requests]]], with numbers from 1 up";

static size_t number(const char *text) {
    char *end;
    long long value = strtoll(text, &end, 10);
    if (*end || value < 1) fail(usage);
    return (size_t)value;
}

int main(int count, char **arguments) {
    size_t bytes = count > 1 ? number(arguments[1]) : 8, rounds = count > 2 ? number(arguments[2]) : 10000;
    const char *style = count > 3 ? arguments[3] : "blocking";
    void (*play)(player_t, size_t) = strcmp(style, "blocking") == 0   ? play_blocking
                                     : strcmp(style, "status") == 0   ? play_with_status
                                     : strcmp(style, "requests") == 0 ? play_with_requests
                                                                      : NULL;
    if (count > 4 || !play) fail(usage);

    int line[2];
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, line) == 0 ? fork() : -1;
    player_t me = {.serves = child > 0, .bytes = bytes, .out = malloc(bytes), .in = calloc(bytes, 1)};
    if (child < 0 || !me.out || !me.in) fail("cannot have a second process, or the buffers");
    close(line[!me.serves]);
    take_cpu(!me.serves);
    memset(me.out, 'x', bytes);

    // An address is 64 bytes, and may reach the other process by any means.
    nw_address_t address;
    check(nw_open(NULL, 0, &me.endpoint));
    check(nw_endpoint_address(me.endpoint, &address));
    if (send(line[me.serves], &address, sizeof address, MSG_NOSIGNAL) != sizeof address ||
        recv(line[me.serves], &address, sizeof address, MSG_WAITALL) != sizeof address)
        fail("the other process has ended");
    check(nw_connect(me.endpoint, &address, 1, &me.peer, NULL, NW_SECONDS(60)));

    play(me, rounds / 10 + 1);
    double start = nanoseconds();
    play(me, rounds);
    double latency = (nanoseconds() - start) / rounds / 2;
    if (memcmp(me.in, me.out, bytes) != 0) fail("the message has changed");

    char route[1024];
    nw_peer_text(me.endpoint, me.peer, NW_TEXT_ROUTE, route, sizeof route, NULL);
    if (me.serves) printf("%.1f ns one way, for %zu bytes over %s\n", latency, bytes, route);
    check(nw_close(me.endpoint));
    free(me.out);
    free(me.in);
    int ending = 0;
    return me.serves && (waitpid(child, &ending, 0) != child || ending != 0);
}
