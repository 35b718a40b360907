// What the C tests share. A test program lists its cases when it is run with no argument, and else runs the one named.
//
// NEARWIRE_ROUTES names the route that every pair must take, and NEARWIRE_TEST_MODE may be endless, thread-safe or
// background.
#ifndef CHECK_H
#define CHECK_H

#define _GNU_SOURCE
#include <nearwire.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

// The library has quicker code for calls with no time-out. An alarm still ends those.
#define PATIENCE (is_mode("endless") ? NW_FOREVER : NW_SECONDS(30))
#define MOMENT NW_MILLISECONDS(20)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define TAG(bits) NW_TAG(bits, 0)
// Longer than any route sends before the receive has matched.
#define LONG ((size_t)3 << 20)

#define FAIL(...) \
    (fprintf(stderr, "%s:%d: ", __FILE__, __LINE__), fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), _exit(1))
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define GIVES(expected, call) \
    do { \
        nw_result_t given = (call); \
        if (given != (expected)) FAIL("%s gave \"%s\". Last error: %s", #call, nw_strerror(given), nw_last_error()); \
    } while (0)
#define OK(call) GIVES(NW_OK, call)
#define SAYS(words) (strstr(nw_last_error(), words) ? (void)0 : FAIL("no \"%s\" in: %s", words, nw_last_error()))
#define REFUSES(words, call) \
    do { \
        GIVES(NW_ERR_INVALID, call); \
        SAYS(words); \
    } while (0)

// One process of a pair. `line` is a socket to the other, which nearwire knows nothing of.
typedef struct {
    nw_endpoint_t *endpoint;
    nw_peer_t peer;
    pid_t child;
    int line;
} side_t;

// A case has one process, or two that are connected.
typedef struct {
    const char *name;
    void (*alone)(void);
    void (*parent)(side_t *), (*child)(side_t *);
} case_t;
#define ALONE(name) {#name, name, NULL, NULL}
#define PAIR(name, child) {#name, NULL, name, child}
#define CASES(...) \
    int main(int count, char **arguments) { \
        static const case_t cases[] = {__VA_ARGS__}; \
        return run_case(cases, COUNT(cases), count > 1 ? arguments[1] : NULL); \
    }

static inline bool is_mode(const char *name) {
    const char *value = getenv("NEARWIRE_TEST_MODE");
    return value && strcmp(value, name) == 0;
}

static inline uint32_t mode(void) {
    return is_mode("thread-safe") ? NW_THREAD_SAFE : is_mode("background") ? NW_BACKGROUND_PROGRESS : 0;
}

static inline nw_endpoint_t *open_endpoint(void) {
    nw_endpoint_t *endpoint;
    OK(nw_open(NULL, mode(), &endpoint));
    return endpoint;
}

static inline nw_address_t address_of(nw_endpoint_t *endpoint) {
    nw_address_t address;
    OK(nw_endpoint_address(endpoint, &address));
    return address;
}

static inline nw_peer_info_t info_of(nw_endpoint_t *endpoint, nw_peer_t peer) {
    nw_peer_info_t info = NW_INIT(nw_peer_info_t);
    OK(nw_peer_info(endpoint, peer, &info));
    return info;
}

static inline void check_route(nw_endpoint_t *endpoint, nw_peer_t peer) {
    nw_route_t route = info_of(endpoint, peer).route;
    bool is_shm = route == NW_ROUTE_SHM_FILE || route == NW_ROUTE_MEMFD;
    CHECK(strcmp(getenv("NEARWIRE_ROUTES"), "tcp") == 0 ? route == NW_ROUTE_TCP : is_shm);
}

static inline nw_peer_t connect_by_route(nw_endpoint_t *endpoint, nw_address_t address) {
    nw_peer_t peer;
    OK(nw_connect(endpoint, &address, 1, &peer, NULL, PATIENCE));
    check_route(endpoint, peer);
    return peer;
}

static inline unsigned char pattern_at(size_t at, unsigned seed) {
    return (unsigned char)(at * 7 + (at >> 11) + seed);
}

static inline unsigned char *patterned(size_t length, unsigned seed) {
    unsigned char *bytes = malloc(length);
    for (size_t at = 0; at < length; at++) bytes[at] = pattern_at(at, seed);
    return bytes;
}

static inline bool has_pattern(const void *bytes, size_t length, unsigned seed) {
    for (size_t at = 0; at < length; at++)
        if (((const unsigned char *)bytes)[at] != pattern_at(at, seed)) return false;
    return true;
}

static inline void send_word(side_t *side, uint64_t tag, uint64_t word) {
    OK(nw_send(side->endpoint, side->peer, TAG(tag), &word, sizeof word, NULL, PATIENCE));
}

static inline uint64_t recv_word(side_t *side, uint64_t tag) {
    uint64_t word;
    OK(nw_recv(side->endpoint, side->peer, TAG(tag), NW_MATCH_EXACT, &word, sizeof word, NULL, PATIENCE));
    return word;
}

// Waits for the other side to come here too, and makes no progress.
static inline void meet(side_t *side) {
    char byte = 0;
    CHECK(write(side->line, &byte, 1) == 1 && read(side->line, &byte, 1) == 1);
}

static inline int ending_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

static inline void kill_child(side_t *side) {
    CHECK(kill(side->child, SIGKILL) == 0);
    int status = ending_of(side->child);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    side->child = 0;
}

// The other half of a case in which the child only serves, until its parent closes.
static inline void idle(side_t *side) {
    GIVES(NW_ERR_CLOSED, nw_recv(side->endpoint, side->peer, TAG(-1), NW_MATCH_EXACT, NULL, 0, NULL, PATIENCE));
}

// No wait outlasts this, whatever it waits in.
static inline pid_t fork_with_deadline(void) {
    pid_t child = fork();
    CHECK(child >= 0);
    alarm(60);
    return child;
}

static inline void run_pair(const case_t *test) {
    int line[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, line) == 0);
    pid_t child = fork_with_deadline();
    close(line[child != 0]);
    side_t side = {open_endpoint(), NW_NO_PEER, child, line[child == 0]};
    nw_address_t address = address_of(side.endpoint);
    CHECK(write(side.line, &address, sizeof address) == sizeof address);
    CHECK(read(side.line, &address, sizeof address) == sizeof address);
    side.peer = connect_by_route(side.endpoint, address);
    meet(&side);
    (child ? test->parent : test->child)(&side);
    OK(nw_close(side.endpoint));
    if (side.child) CHECK(ending_of(side.child) == 0);
}

static inline int run_case(const case_t *cases, size_t count, const char *name) {
    CHECK(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    alarm(60);
    for (const case_t *test = cases; test < cases + count; test++) {
        if (!name) {
            puts(test->name);
        } else if (strcmp(name, test->name) == 0) {
            test->alone ? test->alone() : run_pair(test);
            return 0;
        }
    }
    return name ? 2 : 0;
}

#endif
