/* FI_PROGRESS_AUTO. */
#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

enum { PATIENCE_MS = 30000, LONG = 8 * LARGE };

static const struct options AUTO = {.progress = FI_PROGRESS_AUTO, .threading = FI_THREAD_DOMAIN};

/* A socket to the other process, which the provider knows nothing of. */
static int line;
static pid_t child;

/* Forks, and gives each process a side that has the other's at address 0. */
static struct side *split(struct options parents, struct options childs) {
    int ends[2];
    char name[NAME_LEN];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    CHECK((child = fork()) >= 0);
    alarm(60);
    line = ends[!child];
    close(ends[!!child]);
    struct side *side = open_side(child ? parents : childs);
    EQUAL(write(line, side->name, NAME_LEN), NAME_LEN);
    EQUAL(read(line, name, NAME_LEN), NAME_LEN);
    EQUAL(introduce(side, name), 0);
    return side;
}

/* Waits for the other process to come here too, and makes no call to the provider. */
static void meet(void) {
    EQUAL(write(line, "", 1), 1);
    EQUAL(read(line, &(char){0}, 1), 1);
}

static void await_exit(pid_t process) {
    int status;
    EQUAL(waitpid(process, &status, 0), process);
    EQUAL(status, 0);
}

static void finish(void) {
    meet();
    if (child) await_exit(child);
}

void a_target_that_makes_no_call_is_served_by_its_thread(void) {
    struct side *side = split((struct options){0}, AUTO);
    char *bytes = calloc(1, LONG);
    uint64_t number = 40, was = 0;
    if (child) {
        meet();
        OK(fi_write(side->ep, pattern(LONG, 1), LONG, NULL, 0, 0, 1, CONTEXT(1)));
        completion(side, 1);
        OK(fi_read(side->ep, bytes, LONG, NULL, 0, 0, 1, CONTEXT(2)));
        completion(side, 2);
        OK(memcmp(bytes, pattern(LONG, 1), LONG));
        OK(fi_fetch_atomic(side->ep, &(uint64_t){2}, 1, NULL, &was, NULL, 0, 0, 2, FI_UINT64, FI_SUM, CONTEXT(3)));
        completion(side, 3);
        EQUAL(was, 40);
        struct fi_msg_tagged message = {&(struct iovec){pattern(LONG, 2), LONG}, NULL, 1, 0, 7, 0, CONTEXT(4)};
        OK(fi_tsendmsg(side->ep, &message, FI_DELIVERY_COMPLETE));
        completion(side, 4);
        meet();
    } else {
        char *in = calloc(1, LONG);
        struct fid_mr *regions[] = {expose(side, bytes, LONG, FI_REMOTE_READ | FI_REMOTE_WRITE, 1),
                                    expose(side, &number, 8, FI_REMOTE_READ | FI_REMOTE_WRITE, 2)};
        OK(fi_trecv(side->ep, in, LONG, NULL, 0, 7, 0, CONTEXT(5)));
        /* So the thread stands by at first, and has to take over. */
        quiet(side);
        meet();
        meet();
        EQUAL(completion(side, 5).len, LONG);
        OK(memcmp(in, pattern(LONG, 2), LONG));
        for (int i = 0; i < 2; i++) OK(fi_close(&regions[i]->fid));
        OK(memcmp(bytes, pattern(LONG, 1), LONG));
        EQUAL(number, 42);
    }
    finish();
}

void an_origin_that_makes_no_call_finishes_its_long_send(void) {
    /* Or the receiver would read the payload itself. */
    setenv("NEARWIRE_CROSS_MEMORY", "off", 1);
    struct side *side = split((struct options){0}, AUTO);
    char *bytes = pattern(LONG, !child);
    if (child) {
        OK(fi_trecv(side->ep, bytes, LONG, NULL, 0, 7, 0, CONTEXT(1)));
        completion(side, 1);
        OK(memcmp(bytes, pattern(LONG, 1), LONG));
        meet();
    } else {
        OK(fi_tsend(side->ep, bytes, LONG, NULL, 0, 7, CONTEXT(2)));
        meet();
        completion(side, 2);
    }
    finish();
}

/* A field of the progress thread's status in /proc, or -1 if there is no such thread. */
static long long status_of_thread(const char *format) {
    long long value = -1;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], text[256];
        snprintf(path, sizeof path, "/proc/self/task/%s/status", task->d_name);
        FILE *status = fopen(path, "r");
        if (!status) continue;
        if (fgets(text, sizeof text, status) && strstr(text, "nearwire-auto"))
            while (fgets(text, sizeof text, status)) sscanf(text, format, &value);
        fclose(status);
    }
    closedir(tasks);
    return value;
}

/* Changes whenever the thread wakes, and while it spins on a core that others want. */
static long long switches(void) {
    return status_of_thread("voluntary_ctxt_switches: %lld") + status_of_thread("nonvoluntary_ctxt_switches: %lld");
}

static bool is_asleep(void) {
    /* This matches only in that state, and gives a count of characters. */
    return status_of_thread("State: S%lln") > 0;
}

void the_thread_blocks_signals_sleeps_and_is_joined(void) {
    alarm(60);
    struct side *manual = open_side((struct options){0});
    EQUAL(switches(), -2);
    struct side *side = open_side(AUTO);
    introduce(manual, side->name);
    OK(fi_sendmsg(manual->ep, &(struct fi_msg){.context = CONTEXT(1)}, FI_DELIVERY_COMPLETE));
    EQUAL(fi_cq_sread(manual->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, PATIENCE_MS), 1);

    long long blocked = status_of_thread("SigBlk: %llx"), before;
    CHECK(blocked != -1);
    for (int number = 1; number < 32; number++)
        CHECK(number == SIGKILL || number == SIGSTOP || (blocked >> (number - 1) & 1));
    do {
        before = switches();
        usleep(100000);
    } while (switches() != before || !is_asleep());

    close_all();
    /* The kernel lists a thread for a moment after it has been joined. */
    while (switches() != -2) usleep(1000);
}

/* The thread may take in the very message that the program sleeps for. */
void the_thread_loses_no_wake_up_of_the_programs(void) {
    struct options options = {.progress = FI_PROGRESS_AUTO, .wait_obj = FI_WAIT_FD};
    struct side *side = split(options, options);
    struct pollfd polled = {.events = POLLIN};
    struct fi_cq_tagged_entry entry;
    OK(fi_control(&side->cq->fid, FI_GETWAIT, &polled.fd));
    for (uint64_t round = 0, in; round < 90; round++) {
        OK(fi_trecv(side->ep, &in, 8, NULL, 0, 1, 0, NULL));
        if (child) RETRY(fi_tinject(side->ep, &round, 8, 0, 1));
        if (round % 3 == 0) EQUAL(fi_cq_sread(side->cq, &entry, 1, NULL, -1), 1);
        if (round % 3 == 1) OK(fi_cntr_wait(side->inbound, round + 1, -1));
        while (round % 3 != 0 && fi_cq_read(side->cq, &entry, 1) != 1)
            if (!fi_trywait(side->fabric, (struct fid *[]){&side->cq->fid}, 1)) EQUAL(poll(&polled, 1, -1), 1);
        EQUAL(in, round);
        /* Replies come before, as and after the peer's thread takes over. */
        usleep(round * 50);
        if (!child) RETRY(fi_tinject(side->ep, &round, 8, 0, 1));
    }
    finish();
}

void a_child_can_close_what_the_thread_was_serving(void) {
    struct side *side = split((struct options){0}, AUTO);
    char *bytes = pattern(LONG, 1);
    if (child) {
        meet();
        do {
            OK(fi_write(side->ep, bytes, LONG, NULL, 0, 0, 1, CONTEXT(1)));
            completion(side, 1);
        } while (poll(&(struct pollfd){line, POLLIN}, 1, 0) == 0);
        meet();
    } else {
        struct fid_mr *region = expose(side, bytes, LONG, FI_REMOTE_WRITE, 1);
        meet();
        for (int forks = 0; forks < 20; forks++) {
            usleep(3000);
            pid_t copy = fork();
            if (copy == 0) {
                alarm(30);
                OK(fi_close(&region->fid));
                close_all();
                _exit(0);
            }
            await_exit(copy);
        }
        meet();
        OK(fi_close(&region->fid));
    }
    finish();
}
