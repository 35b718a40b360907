// Loads the library at NEARWIRE_TEST_LIBRARY, as a runtime loads a plug-in. This program is not linked with it.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <nearwire.h>
#include <pthread.h>

static void *library;
#define CALL(name) (__extension__(__typeof__(&name)) dlsym(library, #name))
#define nw_strerror CALL(nw_strerror)
#define nw_last_error CALL(nw_last_error)
#define nw_open CALL(nw_open)
#define nw_close CALL(nw_close)
#define nw_endpoint_address CALL(nw_endpoint_address)
#define nw_connect CALL(nw_connect)
#define nw_peer_info CALL(nw_peer_info)
#define nw_send CALL(nw_send)
#define nw_recv CALL(nw_recv)
#include "check.h"

static void load(void) {
    library = dlopen(getenv("NEARWIRE_TEST_LIBRARY"), RTLD_NOW | RTLD_LOCAL);
    if (!library) FAIL("%s", dlerror());
}

static int entries(const char *path) {
    DIR *directory = opendir(path);
    int count = 0;
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

static void *use_and_unload(void *unused) {
    load();
    side_t a = {.endpoint = open_endpoint()}, b = {.endpoint = open_endpoint()};
    a.peer = connect_by_route(a.endpoint, address_of(b.endpoint));
    b.peer = connect_by_route(b.endpoint, address_of(a.endpoint));
    send_word(&a, 1, 7);
    CHECK(recv_word(&b, 1) == 7);
    GIVES(NW_ERR_TIMED_OUT, nw_recv(a.endpoint, a.peer, TAG(1), NW_MATCH_EXACT, NULL, 0, NULL, MOMENT));
    OK(nw_close(a.endpoint));
    OK(nw_close(b.endpoint));
    CHECK(dlclose(library) == 0);
    return unused;
}

static void loading_starts_nothing(void) {
    int descriptors = entries("/proc/self/fd"), threads = entries("/proc/self/task");
    load();
    CHECK(entries("/proc/self/fd") == descriptors && entries("/proc/self/task") == threads);
    CHECK(dlclose(library) == 0);
}

// A thread's end and a fork both run handlers that the library may have left behind.
static void unloading_leaves_nothing_that_crashes(void) {
    for (int round = 0; round < 5; round++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, use_and_unload, NULL) == 0 && pthread_join(thread, NULL) == 0);
        pid_t child = fork_with_deadline();
        if (child == 0) _exit(0);
        CHECK(ending_of(child) == 0);
    }
    use_and_unload(NULL);
}

static void an_open_endpoint_outlives_dlclose(void) {
    int line[2];
    nw_address_t address;
    CHECK(pipe(line) == 0);
    pid_t child = fork_with_deadline();
    load();
    side_t side = {.endpoint = open_endpoint(), .peer = NW_ANY_PEER};
    if (child == 0) {
        CHECK(read(line[0], &address, sizeof address) == sizeof address);
        side.peer = connect_by_route(side.endpoint, address);
        send_word(&side, 1, 7);
    } else {
        address = address_of(side.endpoint);
        CHECK(dlclose(library) == 0);
        // The endpoint's thread answers the child's handshake.
        CHECK(write(line[1], &address, sizeof address) == sizeof address && ending_of(child) == 0);
        load();
        CHECK(recv_word(&side, 1) == 7);
    }
    OK(nw_close(side.endpoint));
}

CASES(ALONE(loading_starts_nothing),
      ALONE(unloading_leaves_nothing_that_crashes),
      ALONE(an_open_endpoint_outlives_dlclose))
