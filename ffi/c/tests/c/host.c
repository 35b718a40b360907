// What the host program may do: die, fork, take signals, and close from `atexit`.
#include "check.h"

#include <time.h>

static void say_a_word_and_hang(side_t *side) {
    send_word(side, 1, 10);
    meet(side);
    for (;;) pause();
}

static void check_sigpipe_is_fatal(void) {
    struct sigaction action;
    sigset_t blocked;
    CHECK(sigaction(SIGPIPE, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    CHECK(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0 && !sigismember(&blocked, SIGPIPE));
}

static void close_after_a_death(side_t *side) {
    nw_result_t result = nw_close(side->endpoint);
    CHECK(result == NW_OK || result == NW_ERR_DIED);
    side->endpoint = NULL;
}

static void a_death_fails_what_names_the_peer(side_t *side) {
    nw_status_t status = NW_INIT(nw_status_t);
    nw_request_t receive, send, from_anyone;
    unsigned char *bytes = patterned(LONG, 0);
    meet(side);
    OK(nw_probe(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, NULL, PATIENCE));
    OK(nw_irecv(side->endpoint, side->peer, TAG(2), NW_MATCH_EXACT, NULL, 0, NULL, &receive));
    OK(nw_irecv(side->endpoint, NW_ANY_PEER, TAG(2), NW_MATCH_EXACT, NULL, 0, NULL, &from_anyone));
    OK(nw_isend(side->endpoint, side->peer, TAG(2), bytes, LONG, NULL, bytes, &send));
    char pid[32];
    snprintf(pid, sizeof pid, "pid %d", side->child);
    kill_child(side);
    GIVES(NW_ERR_DIED, nw_wait(side->endpoint, send, &status, PATIENCE));
    CHECK(status.peer == side->peer && status.context == bytes);
    SAYS(pid);
    free(bytes);
    GIVES(NW_ERR_DIED, nw_wait(side->endpoint, receive, NULL, PATIENCE));
    GIVES(NW_AGAIN, nw_test(side->endpoint, from_anyone, NULL));
    CHECK(recv_word(side, 1) == 10);
    close_after_a_death(side);
}

static void writing_to_a_dead_peer_raises_no_sigpipe(side_t *side) {
    meet(side);
    kill_child(side);
    nw_result_t result;
    while ((result = nw_send(side->endpoint, side->peer, TAG(2), "word", 4, NULL, PATIENCE)) == NW_OK) {}
    GIVES(NW_ERR_DIED, result);
    close_after_a_death(side);
    check_sigpipe_is_fatal();
}

// Over shared memory, it is a sleeper that is woken through its socket.
static void sleep_armed(side_t *side) {
    while (nw_arm(side->endpoint) != NW_OK) {}
    meet(side);
    for (;;) pause();
}

static void ringing_a_dead_sleeper_raises_no_sigpipe(side_t *side) {
    writing_to_a_dead_peer_raises_no_sigpipe(side);
}

static void echo_words(side_t *side) {
    for (uint64_t word; (word = recv_word(side, 1)) != 0;) send_word(side, 1, word);
}

static void a_forked_child_leaves_its_parent_alone(side_t *side) {
    uint64_t word;
    nw_request_t request;
    OK(nw_irecv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, &word, sizeof word, NULL, &request));
    nw_address_t parent = address_of(side->endpoint);
    pid_t child = fork_with_deadline();
    if (child == 0) {
        REFUSES("forked", nw_send(side->endpoint, side->peer, TAG(1), "x", 1, NULL, PATIENCE));
        REFUSES("forked", nw_wait(side->endpoint, request, NULL, NW_FOREVER));
        REFUSES("forked", nw_progress(side->endpoint));
        OK(nw_close(side->endpoint));
        side_t own = {.endpoint = open_endpoint()};
        own.peer = connect_by_route(own.endpoint, parent);
        send_word(&own, 2, 22);
        OK(nw_close(own.endpoint));
        // What the parent's other thread held is out of the child's reach, and would count as leaked.
        _exit(0);
    }
    uint64_t childs;
    OK(nw_recv(side->endpoint, NW_ANY_PEER, TAG(2), NW_MATCH_EXACT, &childs, sizeof childs, NULL, PATIENCE));
    CHECK(childs == 22 && ending_of(child) == 0 && system("exit 0") == 0);
    send_word(side, 1, 11);
    OK(nw_wait(side->endpoint, request, NULL, PATIENCE));
    CHECK(word == 11);
    send_word(side, 1, 0);
}

static void fork_and_hang(side_t *side) {
    if (fork_with_deadline() == 0) {
        char byte;
        meet(side);
        _exit((int)read(side->line, &byte, 1));
    }
    for (;;) pause();
}

static void a_child_that_lives_on_does_not_hide_a_death(side_t *side) {
    meet(side);
    kill_child(side);
    GIVES(NW_ERR_DIED, nw_recv(side->endpoint, side->peer, TAG(1), NW_MATCH_EXACT, NULL, 0, NULL, PATIENCE));
    close_after_a_death(side);
}

static volatile sig_atomic_t ticks;
static void tick(int number) { (void)number, ticks++; }

static void a_fast_timer_interrupts_nothing(side_t *side) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = tick}, NULL) == 0);
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){{0, 200000}, {0, 200000}}, NULL) == 0);
    for (uint64_t word = 1; ticks < 200; word++) {
        GIVES(NW_AGAIN, nw_probe(side->endpoint, side->peer, TAG(2), NW_MATCH_EXACT, NULL, MOMENT));
        send_word(side, 1, word);
        CHECK(recv_word(side, 1) == word);
    }
    CHECK(timer_delete(timer) == 0);
    send_word(side, 1, 0);
}

static side_t leaving;

// By now the thread's destructors have run.
static void finish_at_exit(void) {
    GIVES(NW_ERR_TIMED_OUT, nw_recv(leaving.endpoint, leaving.peer, TAG(9), NW_MATCH_EXACT, NULL, 0, NULL, MOMENT));
    SAYS("receive");
    send_word(&leaving, 1, 5);
    OK(nw_close(leaving.endpoint));
}

static void leave_the_rest_to_atexit(side_t *side) {
    GIVES(NW_AGAIN, nw_probe(side->endpoint, side->peer, TAG(9), NW_MATCH_EXACT, NULL, MOMENT));
    leaving = *side;
    side->endpoint = NULL;
    CHECK(atexit(finish_at_exit) == 0);
}

static void an_exit_handler_can_still_make_calls(side_t *side) {
    CHECK(recv_word(side, 1) == 5);
    idle(side);
}

CASES(PAIR(a_death_fails_what_names_the_peer, say_a_word_and_hang),
      PAIR(writing_to_a_dead_peer_raises_no_sigpipe, say_a_word_and_hang),
      PAIR(ringing_a_dead_sleeper_raises_no_sigpipe, sleep_armed),
      PAIR(a_forked_child_leaves_its_parent_alone, echo_words),
      PAIR(a_child_that_lives_on_does_not_hide_a_death, fork_and_hang),
      PAIR(a_fast_timer_interrupts_nothing, echo_words),
      PAIR(an_exit_handler_can_still_make_calls, leave_the_rest_to_atexit))
