/* Jobs that things happen to. */
#include "scenarios.h"

#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void round_of_swaps(unsigned round) {
    swap_with_all(100, round);
    swap_with_all(2 * MIB, round);
}

/* Each of this many rounds waits for the test's word, so that the test can change the world between them. */
void rounds(long count) {
    for (long round = 0; round < count; round++) {
        char word[32];
        snprintf(word, sizeof word, "round%ld", round);
        await(word);
        printf("%s began\n", word);
        round_of_swaps(round * 100);
        MPI_Barrier(WORLD);
        printf("%s passed\n", word);
    }
}

/* Swaps and sums until the test's word, so that the test can change the world in mid-message. */
void until_told(long number) {
    (void)number;
    for (int round = 0, stops = 0; !stops; round++) {
        int own[2] = {was_told("stop"), round + rank}, sums[2];
        round_of_swaps(round * 100);
        MPI_Allreduce(own, sums, 2, MPI_INT, MPI_SUM, WORLD);
        CHECK(sums[1] == size * round + size * (size - 1) / 2);
        printf("round%d passed\n", round);
        stops = sums[0];
    }
}

static volatile sig_atomic_t has_ticked;

static void tick(int signal) {
    has_ticked = signal;
}

/* A fast timer that interrupts system calls, and children that exit or exec. */
void host_program(long number) {
    (void)number;
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL) == 0);
    for (unsigned round = 0; round < 10; round++) {
        pid_t child = fork();
        if (child == 0 && round % 2) execl("/bin/true", "true", NULL);
        if (child == 0) exit(0);
        CHECK(child > 0);
        round_of_swaps(round * 100);
        int status;
        while (waitpid(child, &status, 0) != child) continue;
        CHECK(status == 0);
    }
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0 && has_ticked);
}

/* The last rank is stopped for this many seconds, while the others have long messages for it. */
void stopped(long seconds) {
    round_of_swaps(0);
    if (rank == size - 1) {
        pid_t sleeper = getpid(), waker = fork();
        CHECK(waker >= 0);
        if (waker == 0) {
            sleep(seconds);
            while (kill(sleeper, SIGCONT) == 0) usleep(100000);
            _exit(0);
        }
        raise(SIGSTOP);
        CHECK(kill(waker, SIGKILL) == 0 && waitpid(waker, NULL, 0) == waker);
    }
    round_of_swaps(100);
}

enum { IDLE, IN_A_SEND, IN_A_RECEIVE, WITH_A_CHILD };

static void await_rank(const char *event, int other) {
    char word[32];
    snprintf(word, sizeof word, "%s%d", event, other);
    await(word);
}

static void die(long moment, unsigned char *bytes, int length) {
    for (int other = 0; other < rank; other++) {
        MPI_Request never_ends;
        await_rank("ready", other);
        if (moment == IN_A_SEND) MPI_Isend(bytes, length, MPI_BYTE, other, 7, WORLD, &never_ends);
        if (moment == IN_A_RECEIVE) MPI_Probe(other, 7, WORLD, MPI_STATUS_IGNORE);
    }
    if (moment == WITH_A_CHILD && fork() == 0) {
        await_rank("ended", 0);
        _exit(0);
    }
    raise(SIGKILL);
}

static void tell_of_rank(const char *event) {
    char word[32];
    snprintf(word, sizeof word, "%s%d", event, rank);
    tell(word);
}

/* The last rank is killed at this moment. An operation on it fails in each of the others, which then go on. */
void death(long moment) {
    const int victim = size - 1, length = 8 * MIB;
    unsigned char *bytes = filled(length, rank);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    round_of_swaps(0);
    MPI_Barrier(WORLD);
    tell_of_rank("ready");
    if (rank == victim) die(moment, bytes, length);

    /* The rank's script tells of its end. Before it, a receiver on the same node could fetch the whole message. */
    if (moment == IN_A_SEND) await_rank("ended", victim);
    int error = moment == IN_A_RECEIVE ? MPI_Ssend(bytes, length, MPI_BYTE, victim, 7, WORLD)
                                       : MPI_Recv(bytes, length, MPI_BYTE, victim, 7, WORLD, MPI_STATUS_IGNORE);
    CHECK(error != MPI_SUCCESS);

    size--;
    round_of_swaps(100);
    printf("the others went on\n");
    /* MPI_Finalize would wait for the dead rank. */
    tell_of_rank("done");
    for (int other = 0; other < size; other++) await_rank("done", other);
    _exit(0);
}
