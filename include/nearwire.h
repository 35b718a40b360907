/*
 * nearwire: tagged messages between processes, over shared memory, RDMA or TCP.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 * Generated from ffi/c/src by `make header`. Do not edit.
 *
 * Results.    NW_OK is 0, NW_AGAIN is 1, and every error is negative. After an error, nw_last_error() explains it.
 * Pointers.   None may be NULL unless it is called optional, or points to 0 items. Outputs must not overlap.
 * Structs.    Start each one that has a `struct_size` with NW_INIT. Later versions add fields at the end.
 * Time-outs.  In nanoseconds from now, or NW_FOREVER. With 0 or less, a call makes progress once and does not wait.
 * Progress.   Messages move only while their endpoint is in a call, unless it has NW_BACKGROUND_PROGRESS.
 * Ownership.  "Borrows" means until the call returns. "Lends" means until the request has been collected or the
 *             endpoint closed: for that long the memory must stay valid, and be left alone.
 * Threads.    "The endpoint's" means one thread at a time, and not always the same one; or any number at once, if the
 *             endpoint was opened with NW_THREAD_SAFE. Only nw_interrupt may be called from a signal handler. No call
 *             may be left by pthread_cancel or longjmp.
 * Fork.       A child may close its parent's endpoints, which the parent does not notice, and may open its own. Any
 *             other call on them fails.
 */

#ifndef NEARWIRE_H
#define NEARWIRE_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

// A zeroed struct with its size set: `nw_status_t status = NW_INIT(nw_status_t);`
#ifdef __cplusplus
#define NW_INIT(type) ([] { type nw_value{}; nw_value.struct_size = sizeof nw_value; return nw_value; }())
#else
#define NW_INIT(type) {.struct_size = sizeof(type)}
#endif

// A tag, or a mask, from its 64 bits and its 32.
#ifdef __cplusplus
#define NW_TAG(bits, space) (nw_tag_t{static_cast<uint64_t>(bits), static_cast<uint32_t>(space)})
#else
#define NW_TAG(bits, space) ((nw_tag_t){(uint64_t)(bits), (uint32_t)(space)})
#endif

// The mask that compares all 96 bits, and the one that accepts every tag.
#define NW_MATCH_EXACT NW_TAG(UINT64_MAX, UINT32_MAX)
#define NW_MATCH_ANY NW_TAG(0, 0)

// Time-outs.
#define NW_MILLISECONDS(count) (INT64_C(1000000) * (count))
#define NW_SECONDS(count) (INT64_C(1000000000) * (count))

// A version as one number, to compare with nw_version(); and this header's.
#define NW_MAKE_VERSION(major, minor, patch) ((major) * 1000000u + (minor) * 1000u + (patch))
#define NW_VERSION NW_MAKE_VERSION(NW_VERSION_MAJOR, NW_VERSION_MINOR, NW_VERSION_PATCH)

// The first number of this header's version.
#define NW_VERSION_MAJOR 0

// The second.
#define NW_VERSION_MINOR 2

// The third.
#define NW_VERSION_PATCH 0

// What `nw_last_code` gives for an error that no server's program chose.
#define NW_NO_CODE -1

// The bytes in an address.
#define NW_ADDRESS_SIZE 64

// Room for any address as text, with its terminator.
#define NW_ADDRESS_TEXT_SIZE 128

// A flag for opening: any number of threads may use the endpoint at once, and one that waits holds up no other.
// Without it, no call takes a lock.
#define NW_THREAD_SAFE 1

// A flag for opening, which implies `NW_THREAD_SAFE`: a thread of the endpoint's moves messages and serves regions
// while the program makes no call. It blocks all signals, sleeps when there is nothing to do, and ends at closing.
#define NW_BACKGROUND_PROGRESS 4

// In a status's `flags`: the sender gave `data`.
#define NW_STATUS_DATA 1

// A flag for a send: it ends only once a receive has matched it.
#define NW_SEND_SYNC 1

// A flag for a send: `data` goes with the message.
#define NW_SEND_DATA 2

// The longest message that `nw_try_send` takes.
#define NW_TRY_SEND_LIMIT 1024

// In an incoming call's `flags`: it is a notification, so a reply to it goes nowhere.
#define NW_INCOMING_NOTIFICATION 1

// A flag for a put or an atomic: it ends as soon as its buffer is free, and a flush gives any later failure. Without
// it, it ends when it has taken effect.
#define NW_DEFERRED 1

// As the colour of a split: this rank joins no group.
#define NW_NO_COLOR -1

// The time-out that never passes.
#define NW_FOREVER INT64_MAX

// Memory that stays registered with an RDMA NIC, so that long messages need no copy and no registration.
typedef struct nw_buffer_t nw_buffer_t;

// An endpoint's settings. The defaults suit most programs.
typedef struct nw_config_t nw_config_t;

// One participant: it has an address, and sends to and receives from any number of peers.
typedef struct nw_endpoint_t nw_endpoint_t;

// This process's part in a job: an endpoint, and a peer for each rank. Peers connect on first use.
typedef struct nw_job_t nw_job_t;

// A shared buffer: one from an endpoint's pool, or a message that was received as one. It may outlive the endpoint.
// It is not an `nw_buffer_t`, which is memory that stays registered with a NIC.
typedef struct nw_shared_buffer_t nw_shared_buffer_t;

// Names a peer of one endpoint. It needs no freeing, and can be compared and hashed.
//
// An endpoint remembers the latest 4,096 peers that have ended. It refuses older ones, and another endpoint's.
typedef uint64_t nw_peer_t;

// `NW_OK`, `NW_AGAIN` or an `NW_ERR_` number. The numbers never change, and later versions may add errors.
typedef int32_t nw_result_t;

// How much a line of the log matters: an `NW_LOG_` number.
typedef uint32_t nw_log_level_t;

// Takes one line of the log, which has no line end and lasts until the function returns.
//
// It runs inside any call or on an endpoint's own thread, and on several at once. It must return soon, must not throw,
// and may call only `nw_strerror` and the version calls.
typedef void (*nw_log_callback_t)(void *context, nw_log_level_t level, const char *line);

// Everything that another process needs to reach an endpoint. Its bytes can be copied to any node.
//
// It holds a secret: whoever has it can connect. Keep it out of logs.
typedef struct nw_address_t {
    uint8_t bytes[NW_ADDRESS_SIZE];
} nw_address_t;

// The 96 bits that receives match on, or a mask over them. `NW_TAG` makes one.
//
// A receive accepts a message whose tag agrees with its own wherever its mask has a 1. This struct will never grow.
typedef struct nw_tag_t {
    uint64_t bits;
    // Suits a communicator, or a class of traffic.
    uint32_t space;
} nw_tag_t;

// What is unusual about a send. Most sends give NULL.
typedef struct nw_send_options_t {
    uint32_t struct_size;
    // `NW_SEND_` bits.
    uint32_t flags;
    // 64 bits that reach the receiver's status, and take no part in matching.
    uint64_t data;
} nw_send_options_t;

// Names a non-blocking operation until it is collected: by `nw_test`, `nw_wait`, `nw_wait_any`, `nw_poll`
// or `nw_wait_next`.
//
// After that the number names nothing, and using it is an error.
typedef uint64_t nw_request_t;

// A message's envelope, and how its operation ended.
//
// After a failure, `peer` is the one that it concerns, if any. The tag, data and length are then 0, unless the result
// is `NW_ERR_TRUNCATED`, or `nw_recv_alloc` could not allocate.
typedef struct nw_status_t {
    uint32_t struct_size;
    nw_result_t result;
    // The request, and the word that it was started with. Both are 0 after a blocking call.
    nw_request_t request;
    void *context;
    // The message's source, or a send's or a call's destination.
    nw_peer_t peer;
    // The message's full length in bytes, or the reply's.
    size_t length;
    // The sender's 64 bits that take no part in matching.
    uint64_t data;
    // The tag as it was sent, or a call's method.
    uint64_t tag_bits;
    uint32_t tag_space;
    // `NW_STATUS_` bits.
    uint32_t flags;
} nw_status_t;

// Names a message that a matched probe took out of matching, until it is received or refused.
typedef uint64_t nw_message_t;

// Names a call or a notification that a server has taken, until it is answered or dropped.
typedef uint64_t nw_call_t;

// A call or a notification that a server has taken.
typedef struct nw_incoming_call_t {
    uint32_t struct_size;
    // The number that the client gave, which says what it wants.
    uint32_t method;
    // What `nw_reply`, `nw_reply_error` or `nw_drop_call` takes.
    nw_call_t call;
    // The client.
    nw_peer_t peer;
    // The client's bytes, aligned as by `malloc`. The server may read and write them until it gives `call` back.
    void *payload;
    size_t length;
    // `NW_INCOMING_` bits.
    uint32_t flags;
    // It is 0.
    uint32_t reserved;
} nw_incoming_call_t;

// Serves one call for `nw_dispatch`. It may use the endpoint in any way but to close it, and must not throw.
//
// It returns `NW_KEEP_CALL` to keep the call for later. After any other result, a call that it has not answered is dropped.
typedef nw_result_t (*nw_handler_t)(void *context,
                                    struct nw_endpoint_t *endpoint,
                                    const struct nw_incoming_call_t *incoming);

// What `nw_watch` or `nw_wait_next` found: an `NW_EVENT_` number. Later versions may add some, which are safe to ignore.
typedef uint32_t nw_event_t;

// An endpoint's state.
typedef struct nw_endpoint_info_t {
    uint32_t struct_size;
    // The TCP port on which it listens, or 0 if it only dials.
    uint32_t port;
    // Operations that have started and not ended.
    uint64_t operations;
    // Messages that have arrived and wait for a receive, and the memory that their payloads take.
    uint64_t messages_held;
    uint64_t bytes_held;
    // Connections that were dropped without having proved that they know the address or the key.
    uint64_t strangers;
    // The memory in the other copies that nearwire keeps, such as calls and replies that have not left.
    uint64_t bytes_kept;
    // Calls that have arrived, and that the program has not taken.
    uint64_t calls_waiting;
    // Calls that the program has taken, and has neither answered nor dropped.
    uint64_t calls_taken;
    // The memory that the pool of shared buffers has reserved, and the private memory of long `nw_recv_buffer` copies.
    uint64_t pool_bytes;
    uint64_t recv_buffer_bytes;
    // How often it has registered the program's memory with an RDMA NIC.
    uint64_t registrations;
} nw_endpoint_info_t;

// A route that two peers can negotiate: an `NW_ROUTE_` number. Later versions may add some.
typedef uint32_t nw_route_t;

// A peer's state. A message counts, at its full length, when its envelope passes.
typedef struct nw_peer_info_t {
    uint32_t struct_size;
    // `NW_OK` until the peer has ended, and then how: `NW_ERR_CLOSED` if in order.
    nw_result_t ending;
    nw_route_t route;
    // Its process id in its own namespace, or 0 until it has connected.
    uint32_t pid;
    uint64_t messages_sent;
    uint64_t bytes_sent;
    uint64_t messages_received;
    uint64_t bytes_received;
    // The part of `bytes_received` that was read straight from the peer's memory.
    uint64_t bytes_pulled;
    // Messages from the peer that wait for a receive.
    uint64_t messages_held;
    // This peer's parts of the endpoint's `bytes_kept` and `calls_waiting`.
    uint64_t bytes_kept;
    uint64_t calls_waiting;
    // The IP address at the other end of its connection, as this node's kernel sees it and `inet_ntop` takes it:
    // `AF_INET` and 4 bytes, or `AF_INET6` and 16. All is 0 until it has connected, and for a local peer that needs no
    // IP connection.
    int32_t ip_family;
    uint32_t ip_length;
    uint8_t ip[16];
    // The bytes of the shared buffers that it holds in place. One that it has freed counts for up to a second.
    uint64_t bytes_lent;
    // How often its link has been resumed, or has moved between RDMA and TCP.
    uint64_t resumptions;
} nw_peer_info_t;

// Which text `nw_peer_text` gives: an `NW_TEXT_` number.
typedef uint32_t nw_text_t;

// Who is who in a job. None of it changes.
typedef struct nw_job_info_t {
    uint32_t struct_size;
    // This process's rank, from 0, and the number of ranks.
    uint32_t rank;
    uint32_t size;
    uint32_t reserved;
    struct nw_endpoint_t *endpoint;
    // The peer of each rank, this one's included.
    const nw_peer_t *peers;
} nw_job_info_t;

// Names a group, until it is freed: peers in an order, this endpoint among them, that take part in collectives together.
typedef uint64_t nw_group_t;

// Names a region of an endpoint's own, or a peer's that it has opened, until that is closed.
typedef uint64_t nw_region_t;

// What peers may do with a region: an `NW_ACCESS_` number.
typedef uint32_t nw_access_t;

// How accesses reach a region: an `NW_REGION_` number.
typedef uint32_t nw_region_route_t;

// What is known of a region.
typedef struct nw_region_info_t {
    uint32_t struct_size;
    nw_access_t access;
    nw_region_route_t route;
    uint32_t reserved;
    // `NW_NO_PEER` for the endpoint's own.
    nw_peer_t owner;
    // What a peer needs to reach it, or 0 until it has been shared.
    uint64_t key;
    uint64_t length;
    // Its bytes in this process, if it is the endpoint's own or mapped, and otherwise NULL. A peer's may be written
    // only if it is `NW_ACCESS_READ_WRITE`.
    void *start;
} nw_region_info_t;

// What an atomic does to a number: an `NW_OP_` number.
typedef uint32_t nw_op_t;

// The type of the numbers of an atomic or a collective: an `NW_TYPE_` number.
typedef uint32_t nw_type_t;

// An update of `count` numbers in a row, each of them atomically.
typedef struct nw_atomic_t {
    uint32_t struct_size;
    // 0 or `NW_DEFERRED`, which counts only without `results`.
    uint32_t flags;
    nw_op_t op;
    nw_type_t type;
    size_t count;
    // `count` numbers, unless the operation is `NW_OP_LOAD`.
    const void *operands;
    // `count` numbers, for `NW_OP_COMPARE_SWAP`.
    const void *expected;
    // Optional: room for the `count` numbers as they were.
    void *results;
} nw_atomic_t;

// Who is who in a group. None of it changes.
typedef struct nw_group_info_t {
    uint32_t struct_size;
    // This endpoint's rank, from 0, and the number of ranks.
    uint32_t rank;
    uint32_t size;
    uint32_t reserved;
    // The peer of each rank, this one's included.
    const nw_peer_t *peers;
} nw_group_info_t;

// Which collective: an `NW_COLLECTIVE_` number. A block is one rank's share of a buffer, and blocks lie in the order of
// the ranks.
typedef uint32_t nw_collective_kind_t;

// How a collective combines numbers: an `NW_REDUCTION_` number. Each result is rounded to the numbers' own type.
//
// The numbers differ from those of `NW_OP_`, so that one of those is refused here.
typedef uint32_t nw_reduction_t;

// One rank's part in a collective. Every count is of numbers, not of bytes, and the numbers need not be aligned.
typedef struct nw_collective_t {
    uint32_t struct_size;
    // Must be 0.
    uint32_t flags;
    nw_collective_kind_t kind;
    nw_type_t type;
    // For a reduce, an allreduce or a reduce-scatter.
    nw_reduction_t reduction;
    // A rank of the group, for a broadcast, a reduce, a gather or a scatter.
    uint32_t root;
    // Gets the result, and has `count` numbers in all. Beside an input, it may be empty on the other ranks
    // than the root of a reduce or a gather.
    void *buffer;
    size_t count;
    // Optional: this rank's `input_count` numbers, which are left as they are and must not overlap the buffer. Without
    // them the collective works in place.
    const void *input;
    size_t input_count;
    // Optional: the length of each rank's block, for uneven blocks that follow each other with no gap. If one rank gives
    // an array, all must. In a gather or a scatter, the other ranks than the root may fill theirs with zeros. In an
    // alltoall they are what this rank gets from each.
    const size_t *counts;
    // Optional, for an alltoall that is not in place: what this rank sends to each, if that differs from `counts`. With
    // these, a NULL `input` is an empty one.
    const size_t *input_counts;
} nw_collective_t;

// Success.
#define NW_OK 0

// Not an error: there is nothing yet, and nothing has been lost. Call again.
#define NW_AGAIN 1

// Only what a handler returns to `nw_dispatch`: it will answer the call later.
#define NW_KEEP_CALL 2

// An argument, handle, address or setting is not valid.
#define NW_ERR_INVALID -1

// The operation was withdrawn, and had no effect.
#define NW_ERR_CANCELLED -2

// The time-out passed, and the call has given up.
#define NW_ERR_TIMED_OUT -3

// The buffer was too short. It holds the start, and the status or the count has the full length.
#define NW_ERR_TRUNCATED -4

// The peer closed its endpoint in order.
#define NW_ERR_CLOSED -5

// The peer went away without closing.
#define NW_ERR_DIED -6

// The peer's node does not answer.
#define NW_ERR_UNREACHABLE -7

// Nothing listens there, the secret is wrong, or the two sides have no route in common.
#define NW_ERR_REFUSED -8

// The peer sent something that no correct peer sends.
#define NW_ERR_PROTOCOL -9

// A checksum shows that bytes changed on the way.
#define NW_ERR_CORRUPT -10

// This side gave the link up, because a time-out passed while the peer still had a claim on a buffer.
#define NW_ERR_ABANDONED -11

// The system refused a resource, such as memory, a descriptor or a thread. See `nw_last_errno`.
#define NW_ERR_SYSTEM -12

// A region refused an access: the key is wrong, the range is out of bounds, or it is read-only or closed.
#define NW_ERR_DENIED -13

// A fault in nearwire itself. The endpoint can only be closed, and keeps every buffer until then.
#define NW_ERR_INTERNAL -14

// `nw_interrupt` ended the call. Nothing has been lost, unless that was a collective.
#define NW_ERR_INTERRUPTED -15

// One side disconnected the other, and `nw_last_reason` says why.
#define NW_ERR_DISCONNECTED -16

// The connection broke while the peer lived. The two can connect again.
#define NW_ERR_RESET -17

// The receiver declined or discarded the message, or had no memory for it.
#define NW_ERR_DECLINED -18

// The message is longer than the receiver's `NEARWIRE_RECV_LIMIT`, or the shared buffer than `NEARWIRE_POOL_LIMIT`.
#define NW_ERR_TOO_LARGE -19

// The server answered a call with an error, or dropped it. See `nw_last_code` and `nw_last_reason`.
#define NW_ERR_REMOTE -20

// The peer runs an earlier release, which lacks the feature.
#define NW_ERR_UNSUPPORTED -21

// Two ranks called different collectives, or gave different types, lengths or roots.
#define NW_ERR_MISMATCH -22

// A rank gave a collective up, which failed its group.
#define NW_ERR_ABORTED -23

// Something has failed.
#define NW_LOG_ERROR 1

// A peer has failed, or a route was refused unexpectedly.
#define NW_LOG_WARN 2

// A route was chosen.
#define NW_LOG_INFO 3

// Everything else.
#define NW_LOG_DEBUG 4

// No peer has this number.
#define NW_NO_PEER 0

// As a source: any peer, known yet or not. Such a receive does not fail when a peer ends.
#define NW_ANY_PEER UINT64_MAX

// No request has this number.
#define NW_NO_REQUEST 0

// No message has this number.
#define NW_NO_MESSAGE 0

// No call has this number.
#define NW_NO_CALL 0

// No region has this number.
#define NW_NO_REGION 0

// No group has this number.
#define NW_NO_GROUP 0

// Nothing.
#define NW_EVENT_NONE 0

// The status's peer has connected, whichever side dialled.
#define NW_EVENT_ARRIVED 1

// The status's peer has ended. Its result says how, and `nw_last_error` explains.
#define NW_EVENT_ENDED 2

// The message with this status waits to be received.
#define NW_EVENT_MESSAGE 3

// A call or a notification from the status's peer has been taken. Only `nw_wait_next` gives this and those below.
#define NW_EVENT_CALL 4

// The status's request has ended and been collected. It was a send.
#define NW_EVENT_SEND_DONE 5

// The same for a receive.
#define NW_EVENT_RECV_DONE 6

// The same for a call or a notification.
#define NW_EVENT_CALL_DONE 7

// The same for an access to a region, a flush, or the opening of a region.
#define NW_EVENT_ACCESS_DONE 8

// The same for a collective.
#define NW_EVENT_COLLECTIVE_DONE 9

// The peer has not connected.
#define NW_ROUTE_NONE 0

// Shared memory, in a file in /dev/shm or the directory that replaces it.
#define NW_ROUTE_SHM_FILE 1

// Shared memory, in a sealed memfd.
#define NW_ROUTE_MEMFD 2

// RDMA verbs.
#define NW_ROUTE_RDMA 3

// TCP.
#define NW_ROUTE_TCP 4

// The peer is the endpoint itself.
#define NW_ROUTE_LOOPBACK 5

// The peer's "name" setting.
#define NW_TEXT_NAME 1

// Its host name.
#define NW_TEXT_HOST 2

// The route, its particulars, and why each better one was refused.
#define NW_TEXT_ROUTE 3

// How it ended, or why it could not be reached.
#define NW_TEXT_ENDING 4

// The reason with which either side disconnected the other.
#define NW_TEXT_REASON 5

// The name in its certificate, for which an authority vouches.
#define NW_TEXT_CERTIFIED_NAME 6

// Nothing, as it has not been shared yet.
#define NW_ACCESS_NONE 0

// Read and write it.
#define NW_ACCESS_READ_WRITE 1

// Read it. Only its owner may write it.
#define NW_ACCESS_READ_ONLY 2

// Read it, and the kernel lets nobody write it, not even its owner.
#define NW_ACCESS_FROZEN 3

// It is this endpoint's own.
#define NW_REGION_OWN 1

// It is mapped here, and its owner takes no part.
#define NW_REGION_MAPPED 2

// The RDMA NIC does puts and gets. Messages serve atomics.
#define NW_REGION_CARD 3

// Its owner's endpoint serves each access, when it makes progress.
#define NW_REGION_MESSAGES 4

// `int8_t`.
#define NW_TYPE_INT8 1

// `uint8_t`.
#define NW_TYPE_UINT8 2

// `int16_t`.
#define NW_TYPE_INT16 3

// `uint16_t`.
#define NW_TYPE_UINT16 4

// `int32_t`.
#define NW_TYPE_INT32 5

// `uint32_t`.
#define NW_TYPE_UINT32 6

// `int64_t`.
#define NW_TYPE_INT64 7

// `uint64_t`.
#define NW_TYPE_UINT64 8

// `float`.
#define NW_TYPE_FLOAT 9

// `double`.
#define NW_TYPE_DOUBLE 10

// IEEE 754's binary16, for collectives only.
#define NW_TYPE_FLOAT16 11

// The upper half of a `float`, for collectives only.
#define NW_TYPE_BFLOAT16 12

// Leaves the number as it is. It needs no operands, and works on a read-only region.
#define NW_OP_LOAD 1

// Replaces it.
#define NW_OP_SWAP 2

// Replaces it if it has the same bits as the expected number.
#define NW_OP_COMPARE_SWAP 3

// Adds to it. Integers wrap around.
#define NW_OP_ADD 4

// Keeps the lesser. A NaN loses to any number.
#define NW_OP_MIN 5

// Keeps the greater. A NaN loses to any number.
#define NW_OP_MAX 6

// Bitwise and, for integers.
#define NW_OP_AND 7

// Bitwise or, for integers.
#define NW_OP_OR 8

// Bitwise exclusive or, for integers.
#define NW_OP_XOR 9

// Ends once every rank has entered it. It reads no field after `kind`.
#define NW_COLLECTIVE_BARRIER 1

// Gives every rank's buffer the root's numbers.
#define NW_COLLECTIVE_BROADCAST 2

// Combines all ranks' numbers, item by item, in the root's buffer. The others' buffers are left as they are.
#define NW_COLLECTIVE_REDUCE 3

// Combines all ranks' numbers, item by item. Every rank gets the same bits.
#define NW_COLLECTIVE_ALLREDUCE 4

// Brings every rank's block to the root, whose buffer has room for them all. In place, the root's own block is in its
// place there, and each other rank's buffer is its block.
#define NW_COLLECTIVE_GATHER 5

// Gives each rank's buffer its block of the root's input. In place, the root's buffer has all the blocks, and is left as
// it is.
#define NW_COLLECTIVE_SCATTER 6

// Brings every rank's block to every rank's buffer. In place, each rank's own block is in its place there.
#define NW_COLLECTIVE_ALLGATHER 7

// Combines all ranks' inputs, and gives each rank's buffer its block of the result. In place, the buffer has all the
// blocks: the rank's own gets the result, and the others may hold anything afterwards.
#define NW_COLLECTIVE_REDUCE_SCATTER 8

// Sends each rank its block of the input, and puts the block from each rank in the buffer.
#define NW_COLLECTIVE_ALLTOALL 9

// The sum. Integers wrap around.
#define NW_REDUCTION_SUM 101

// The product. Integers wrap around.
#define NW_REDUCTION_PRODUCT 102

// The least. A NaN wins over any number.
#define NW_REDUCTION_MIN 103

// The greatest. A NaN wins over any number.
#define NW_REDUCTION_MAX 104

// The sum, divided by the number of ranks. Integers round towards zero.
#define NW_REDUCTION_AVERAGE 105

// Bitwise and, for integers.
#define NW_REDUCTION_AND 106

// Bitwise or, for integers.
#define NW_REDUCTION_OR 107

// Bitwise exclusive or, for integers.
#define NW_REDUCTION_XOR 108

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The version of the library that is loaded, as `NW_MAKE_VERSION` gives it.
//
// Ownership: nothing.
// Threads: any.
uint32_t nw_version(void);

// The same as text, such as "0.2.0".
//
// Ownership: the text is static.
// Threads: any.
const char *nw_version_string(void);

// The full explanation of this thread's last error: which peer, which step, the system's error, and what to change.
//
// It is UTF-8 and never NULL. A call that succeeds leaves it alone.
//
// Ownership: the library's. It lasts until this thread's next error, or its end.
// Threads: any; each has its own.
const char *nw_last_error(void);

// The `errno` behind this thread's last error, or 0 if there was none.
//
// Ownership: nothing.
// Threads: any; each has its own.
int32_t nw_last_errno(void);

// The peer that this thread's last error concerns, such as the rank that a group has lost. Otherwise `NW_NO_PEER`.
//
// Ownership: nothing.
// Threads: any; each has its own.
nw_peer_t nw_last_peer(void);

// The code that the server gave to `nw_reply_error`, if that was this thread's last error. Otherwise `NW_NO_CODE`.
//
// Ownership: nothing.
// Threads: any; each has its own.
int64_t nw_last_code(void);

// The reason behind this thread's last error, if a call failed at its server or a peer was disconnected.
//
// It is UTF-8, with control characters written as escapes. It is never NULL, and is empty after any other error.
//
// Ownership: as `nw_last_error`.
// Threads: any; each has its own.
const char *nw_last_reason(void);

// A few words for a result, such as "peer died". Never NULL.
//
// Ownership: the text is static.
// Threads: any.
const char *nw_strerror(nw_result_t result);

// Sends the process's log, from `NW_LOG_ERROR` down to `level`, to `callback`; or with NULL, to no callback.
//
// `NEARWIRE_LOG` prints to standard error either way.
//
// Ownership: keeps `callback` and `context` until the next such call returns. By then the old callback has returned
// on every thread, so its code may be unloaded.
// Threads: any.
nw_result_t nw_set_log_callback(nw_log_level_t level, nw_log_callback_t callback, void *context);

// Makes settings with the defaults, whatever the environment says.
//
// Ownership: the caller frees `*config` with `nw_config_free`. It is NULL after an error.
// Threads: any.
nw_result_t nw_config_new(struct nw_config_t **config);

// Makes settings with the defaults, and the `NEARWIRE_*` variables applied.
//
// Ownership: the caller frees `*config` with `nw_config_free`. It is NULL after an error.
// Threads: any, while none changes the environment.
nw_result_t nw_config_from_env(struct nw_config_t **config);

// Applies a setting, such as "routes" and "shm,tcp". Names and values are those of the `NEARWIRE_*` variables, with
// or without that prefix and in any case. An error changes nothing.
//
// Ownership: copies both texts.
// Threads: one at a time for each `config`.
nw_result_t nw_config_set(struct nw_config_t *config, const char *name, const char *value);

// Frees settings. NULL is ignored.
//
// Ownership: takes `config`. Endpoints that were opened with it have their own copy.
// Threads: any, once no other uses `config`.
void nw_config_free(struct nw_config_t *config);

// Writes an address as text, secret included. `NW_ADDRESS_TEXT_SIZE` is enough for `capacity`.
//
// Ownership: borrows its arguments.
// Threads: any.
nw_result_t nw_address_format(const struct nw_address_t *address, char *text, size_t capacity);

// Reads an address from text. Spaces, line ends and quotes around it are ignored.
//
// Ownership: borrows its arguments.
// Threads: any.
nw_result_t nw_address_parse(const char *text, struct nw_address_t *address);

// Opens an endpoint. `config` is optional, and NULL means the `NEARWIRE_*` variables. `flags` is 0,
// `NW_THREAD_SAFE` or `NW_BACKGROUND_PROGRESS`.
//
// Ownership: copies `config`. The caller closes `*endpoint`, which is NULL after an error.
// Threads: any, while none changes the environment.
nw_result_t nw_open(const struct nw_config_t *config, uint32_t flags, struct nw_endpoint_t **endpoint);

// Ends every call that is blocked on the endpoint with `NW_ERR_INTERRUPTED`, or if none is, the next that blocks.
//
// Nothing is lost. A blocking operation is withdrawn, and has had no effect. One that is too far along finishes and
// gives its own result, and the interrupt is left for the next call. A request, a dial or a barrier that was waited
// for goes on. A blocking collective is the exception: it fails its group. Closing is not interrupted. Interrupts do
// not add up.
//
// It changes neither `errno` nor the thread's last error. NULL is ignored, and so is the call in a forked child.
//
// Ownership: nothing.
// Threads: any, with or without `NW_THREAD_SAFE`, and signal handlers; until the call that closes `endpoint` begins.
void nw_interrupt(struct nw_endpoint_t *endpoint);

// Closes in order: cancels receives, finishes sends, and waits until each peer's side has everything.
//
// It waits up to the "timeout" setting, and fails if anything may not have been delivered. A process that exits
// without closing may lose its last messages. NULL is ignored, and a job's endpoint is refused.
//
// Ownership: takes `endpoint` even if it fails, with its peers, requests, messages, calls, regions and groups. All
// lent memory is the caller's again.
// Threads: any, once no other is in a call on `endpoint`.
nw_result_t nw_close(struct nw_endpoint_t *endpoint);

// As `nw_close`, with a time-out of its own.
//
// Ownership: as `nw_close`.
// Threads: as `nw_close`.
nw_result_t nw_close_within(struct nw_endpoint_t *endpoint, int64_t timeout);

// Gives what another endpoint needs to connect to this one.
//
// Ownership: `*address` is a copy.
// Threads: the endpoint's.
nw_result_t nw_endpoint_address(struct nw_endpoint_t *endpoint, struct nw_address_t *address);

// Gives a peer for each of `count` addresses, at once. Each connects on first use, a receive from it included.
//
// An address gives the same peer each time, unless that could not be reached: then it gives a new one, to try again.
// The optional `results` has a result for each, and the call returns the first that is an error. A malformed address
// gives `NW_NO_PEER`.
//
// Ownership: borrows the arrays.
// Threads: the endpoint's.
nw_result_t nw_add_peers(struct nw_endpoint_t *endpoint,
                         const struct nw_address_t *addresses,
                         size_t count,
                         nw_peer_t *peers,
                         nw_result_t *results);

// As `nw_add_peers`, and connects to them all now, side by side. The other endpoints need not be in a call.
//
// A failure for one does not stop the others, and `nw_peer_text` explains each. A peer whose result is
// `NW_ERR_TIMED_OUT` or `NW_ERR_INTERRUPTED` goes on connecting. A call that is interrupted gives that, whatever else
// has failed.
//
// Ownership: borrows the arrays.
// Threads: the endpoint's.
nw_result_t nw_connect(struct nw_endpoint_t *endpoint,
                       const struct nw_address_t *addresses,
                       size_t count,
                       nw_peer_t *peers,
                       nw_result_t *results,
                       int64_t timeout);

// Connects to the endpoint that listens at "host:port", and waits for one that has not started yet.
//
// The listener has the "port" setting, and both have the same "key". With no key, only the same user on the same node
// gets in. `*peer` is `NW_NO_PEER` after an error.
//
// Ownership: borrows its arguments.
// Threads: the endpoint's.
nw_result_t nw_connect_to(struct nw_endpoint_t *endpoint, const char *host_and_port, nw_peer_t *peer, int64_t timeout);

// Connects to a peer now rather than on first use. After a time-out or an interrupt it goes on connecting.
//
// Ownership: nothing.
// Threads: the endpoint's.
nw_result_t nw_establish(struct nw_endpoint_t *endpoint, nw_peer_t peer, int64_t timeout);

// Ends a peer and frees its link, without waiting. It may connect again, as a new peer.
//
// Its messages and calls that wait here are dropped. On both sides, operations that name the other fail with
// `NW_ERR_DISCONNECTED`, and `nw_last_reason` then has the first 256 bytes of `reason`, which is optional. A peer of
// release 1 sees a close or a death.
//
// Ownership: borrows `reason`. The peer's requests must still be collected, and the calls taken from it answered or
// dropped.
// Threads: the endpoint's.
nw_result_t nw_disconnect(struct nw_endpoint_t *endpoint, nw_peer_t peer, const char *reason);

// Sends a message. When this succeeds, the message needs no further call from this side to arrive.
//
// One of up to 64 KiB does not wait for its receive while the receiver has budget left. A longer one may, so two
// peers must not both send one before either receives. `options` is optional.
//
// When the time-out passes, the send is withdrawn. One that is too far along gets another second, and then its link
// is given up with `NW_ERR_ABANDONED`. Every blocking operation does the same.
//
// Ownership: borrows `buffer` and `options`.
// Threads: the endpoint's.
nw_result_t nw_send(struct nw_endpoint_t *endpoint,
                    nw_peer_t peer,
                    struct nw_tag_t tag,
                    const void *buffer,
                    size_t length,
                    const struct nw_send_options_t *options,
                    int64_t timeout);

// As `nw_send`, of `count` parts in order as one message.
//
// Ownership: borrows `parts`, their memory and `options`.
// Threads: the endpoint's.
nw_result_t nw_sendv(struct nw_endpoint_t *endpoint,
                     nw_peer_t peer,
                     struct nw_tag_t tag,
                     const struct iovec *parts,
                     size_t count,
                     const struct nw_send_options_t *options,
                     int64_t timeout);

// Starts an `nw_send`. `context` comes back in its status. `request` is optional, since `nw_poll` needs none.
//
// If this succeeds, the request ends exactly once and must be collected, even if the message has already gone. If it
// fails, nothing was started and `*request` is `NW_NO_REQUEST`. The same holds for every call that starts a request.
//
// Ownership: lends `buffer`, and borrows `options`.
// Threads: the endpoint's.
nw_result_t nw_isend(struct nw_endpoint_t *endpoint,
                     nw_peer_t peer,
                     struct nw_tag_t tag,
                     const void *buffer,
                     size_t length,
                     const struct nw_send_options_t *options,
                     void *context,
                     nw_request_t *request);

// Starts an `nw_sendv`.
//
// Ownership: lends the memory of the parts, and borrows `parts` and `options`.
// Threads: the endpoint's.
nw_result_t nw_isendv(struct nw_endpoint_t *endpoint,
                      nw_peer_t peer,
                      struct nw_tag_t tag,
                      const struct iovec *parts,
                      size_t count,
                      const struct nw_send_options_t *options,
                      void *context,
                      nw_request_t *request);

// Sends up to `NW_TRY_SEND_LIMIT` bytes if they can leave at once, with no request and no `NW_SEND_SYNC`.
//
// `NW_AGAIN` means that the peer is still connecting or the link is full, and that nothing was sent.
// If the receiver's budget is spent, the bytes wait here in a copy, and move in this side's later calls.
//
// Ownership: borrows `buffer` and `options`.
// Threads: the endpoint's.
nw_result_t nw_try_send(struct nw_endpoint_t *endpoint,
                        nw_peer_t peer,
                        struct nw_tag_t tag,
                        const void *buffer,
                        size_t length,
                        const struct nw_send_options_t *options);

// Receives the oldest message from `source`, or `NW_ANY_PEER`, whose tag agrees with `tag` wherever `mask` has a 1.
//
// If the buffer is too short, this receive alone fails, with `NW_ERR_TRUNCATED`. `status` is optional, and is filled
// in unless an argument is at fault. A receive that times out or is interrupted has taken no message.
//
// Ownership: borrows `buffer` and `status`.
// Threads: the endpoint's.
nw_result_t nw_recv(struct nw_endpoint_t *endpoint,
                    nw_peer_t source,
                    struct nw_tag_t tag,
                    struct nw_tag_t mask,
                    void *buffer,
                    size_t capacity,
                    struct nw_status_t *status,
                    int64_t timeout);

// As `nw_recv`, into `count` parts in order.
//
// Ownership: borrows `parts`, their memory and `status`.
// Threads: the endpoint's.
nw_result_t nw_recvv(struct nw_endpoint_t *endpoint,
                     nw_peer_t source,
                     struct nw_tag_t tag,
                     struct nw_tag_t mask,
                     const struct iovec *parts,
                     size_t count,
                     struct nw_status_t *status,
                     int64_t timeout);

// Starts an `nw_recv`. See `nw_isend` for `context` and `request`.
//
// Ownership: lends `buffer`.
// Threads: the endpoint's.
nw_result_t nw_irecv(struct nw_endpoint_t *endpoint,
                     nw_peer_t source,
                     struct nw_tag_t tag,
                     struct nw_tag_t mask,
                     void *buffer,
                     size_t capacity,
                     void *context,
                     nw_request_t *request);

// Starts an `nw_recvv`.
//
// Ownership: lends the memory of the parts, and borrows `parts`.
// Threads: the endpoint's.
nw_result_t nw_irecvv(struct nw_endpoint_t *endpoint,
                      nw_peer_t source,
                      struct nw_tag_t tag,
                      struct nw_tag_t mask,
                      const struct iovec *parts,
                      size_t count,
                      void *context,
                      nw_request_t *request);

// Gives the envelope of the message that such an `nw_recv` would get, and leaves the message where it is.
//
// `NW_AGAIN` means that none came within the time-out. It fails if `source` has ended and left none. `status` is
// optional.
//
// Ownership: borrows `status`.
// Threads: the endpoint's. Another thread may receive the message first, which `nw_mprobe` prevents.
nw_result_t nw_probe(struct nw_endpoint_t *endpoint,
                     nw_peer_t source,
                     struct nw_tag_t tag,
                     struct nw_tag_t mask,
                     struct nw_status_t *status,
                     int64_t timeout);

// A matched probe: as `nw_probe`, and no other receive or probe will see the message.
//
// Ownership: the caller must receive or decline `*message`. It is `NW_NO_MESSAGE` unless the result is `NW_OK`.
// Threads: the endpoint's.
nw_result_t nw_mprobe(struct nw_endpoint_t *endpoint,
                      nw_peer_t source,
                      struct nw_tag_t tag,
                      struct nw_tag_t mask,
                      nw_message_t *message,
                      struct nw_status_t *status,
                      int64_t timeout);

// As `nw_recv`, of a message from `nw_mprobe`.
//
// Ownership: takes `message` unless the result is `NW_ERR_INVALID`. Borrows `buffer` and `status`.
// Threads: the endpoint's.
nw_result_t nw_mrecv(struct nw_endpoint_t *endpoint,
                     nw_message_t message,
                     void *buffer,
                     size_t capacity,
                     struct nw_status_t *status,
                     int64_t timeout);

// Starts an `nw_mrecv`. See `nw_isend` for `context` and `request`.
//
// Ownership: if it succeeds, takes `message` and lends `buffer`.
// Threads: the endpoint's.
nw_result_t nw_imrecv(struct nw_endpoint_t *endpoint,
                      nw_message_t message,
                      void *buffer,
                      size_t capacity,
                      void *context,
                      nw_request_t *request);

// As `nw_imrecv`, into `count` parts in order.
//
// Ownership: if it succeeds, takes `message` and lends the memory of the parts. Borrows `parts`.
// Threads: the endpoint's.
nw_result_t nw_imrecvv(struct nw_endpoint_t *endpoint,
                       nw_message_t message,
                       const struct iovec *parts,
                       size_t count,
                       void *context,
                       nw_request_t *request);

// As `nw_recv`, of a message of any length, into new memory. `status` has the length, and is not optional.
//
// The time-out and `nw_interrupt` end only the wait for a message to match. After that, the call waits for the payload
// as long as its sender lives.
//
// A message over the "recv_limit" setting gives `NW_ERR_TOO_LARGE`. One for which the cgroup or `malloc` has no room
// gives `NW_ERR_SYSTEM`. Either way `status` has its envelope, and it is dropped as by `nw_decline`.
//
// Ownership: the caller gives `*buffer` to `free`. It is NULL after an error. Borrows `status`.
// Threads: the endpoint's.
nw_result_t nw_recv_alloc(struct nw_endpoint_t *endpoint,
                          nw_peer_t source,
                          struct nw_tag_t tag,
                          struct nw_tag_t mask,
                          void **buffer,
                          struct nw_status_t *status,
                          int64_t timeout);

// Drops a message from `nw_mprobe`. If its sender still waits, that fails with `NW_ERR_DECLINED`.
//
// Ownership: takes `message`.
// Threads: the endpoint's.
nw_result_t nw_decline(struct nw_endpoint_t *endpoint, nw_message_t message);

// As `nw_decline`, of every message that such an `nw_recv` could get now. The optional `count` gets how many there were.
//
// Ownership: borrows `count`.
// Threads: the endpoint's.
nw_result_t nw_discard(struct nw_endpoint_t *endpoint,
                       nw_peer_t source,
                       struct nw_tag_t tag,
                       struct nw_tag_t mask,
                       size_t *count);

// Waits for a request to end, collects it, and returns its result. `status` is optional.
//
// `NW_AGAIN` means that the time-out passed. After that or `NW_ERR_INTERRUPTED`, the request goes on.
//
// Ownership: collecting gives the request's memory back to the caller. Borrows `status`.
// Threads: the endpoint's. It need not be the thread that started the request.
nw_result_t nw_wait(struct nw_endpoint_t *endpoint, nw_request_t request, struct nw_status_t *status, int64_t timeout);

// `nw_wait` with a time-out of 0.
//
// Ownership: as `nw_wait`.
// Threads: as `nw_wait`.
nw_result_t nw_test(struct nw_endpoint_t *endpoint, nw_request_t request, struct nw_status_t *status);

// As `nw_wait`, for any one of `count` requests. Those that are `NW_NO_REQUEST` are skipped. At least one must remain.
//
// `*index` is the place of the request that was collected, or `count` if none was.
//
// Ownership: as `nw_wait`. Borrows `requests`.
// Threads: as `nw_wait`.
nw_result_t nw_wait_any(struct nw_endpoint_t *endpoint,
                        const nw_request_t *requests,
                        size_t count,
                        size_t *index,
                        struct nw_status_t *status,
                        int64_t timeout);

// Collects up to `capacity` requests in the order in which they ended, and waits if there is none yet.
//
// `NW_OK` means that `*count` is at least 1, and each status has its own `result`. One that failed is always the last
// of its batch, and `nw_last_error` explains it. `NW_AGAIN` means that none ended within the time-out. Only the first
// status needs `NW_INIT`.
//
// Ownership: collecting gives each request's memory back to the caller. Borrows `statuses`.
// Threads: the endpoint's. It collects the requests of all threads, but never takes from a blocking call.
nw_result_t nw_poll(struct nw_endpoint_t *endpoint,
                    struct nw_status_t *statuses,
                    size_t capacity,
                    size_t *count,
                    int64_t timeout);

// Withdraws a request if that is still possible. It then ends with `NW_ERR_CANCELLED`, and otherwise as it would have.
//
// A receive can be withdrawn until it matches, and a send until it starts to leave. A rendezvous send that waits
// unmatched at its receiver is withdrawn when that agrees, which it does in its next call. A call to a peer can always
// be given up, though its server may still run it. To cancel a collective fails its group.
//
// Ownership: the request must still be collected, and its memory stays lent until then.
// Threads: the endpoint's.
nw_result_t nw_cancel(struct nw_endpoint_t *endpoint, nw_request_t request);

// Takes a buffer of `length` bytes from the endpoint's pool. They are at `*start`, which is a page boundary, and may be
// written until the buffer's first send.
//
// If the pool is at its "pool_limit" setting, this waits for buffers to come back, and the text of `NW_ERR_TIMED_OUT` says
// which peers hold how much. A length over that limit gives `NW_ERR_TOO_LARGE`.
//
// Ownership: the caller frees `*buffer` with `nw_shared_buffer_free`. Both outputs are NULL after an error.
// Threads: the endpoint's.
nw_result_t nw_take_buffer(struct nw_endpoint_t *endpoint,
                           size_t length,
                           struct nw_shared_buffer_t **buffer,
                           void **start,
                           int64_t timeout);

// Keeps only the first `length` bytes of a buffer that has not been sent, if it has more.
//
// Ownership: borrows `buffer`.
// Threads: any, but no other may use the buffer meanwhile.
nw_result_t nw_shared_buffer_truncate(struct nw_shared_buffer_t *buffer, size_t length);

// Sends a shared buffer to `count` peers at once, as an ordinary message that any receive can take.
//
// A peer that can map this endpoint's pool reads the buffer in place, and the send waits for no receive. To any other
// peer the bytes go as in `nw_send`, and so do those of a buffer that came from another endpoint.
// One peer that fails keeps the buffer from no other. `options` is optional, and cannot have `NW_SEND_SYNC`.
//
// Ownership: borrows `peers`, `buffer` and `options`. Nobody may write the buffer again, even after an error.
// Threads: the endpoint's. A buffer's first send must not overlap another use of it.
nw_result_t nw_send_buffer(struct nw_endpoint_t *endpoint,
                           const nw_peer_t *peers,
                           size_t count,
                           struct nw_tag_t tag,
                           struct nw_shared_buffer_t *buffer,
                           const struct nw_send_options_t *options,
                           int64_t timeout);

// Starts an `nw_send_buffer` to one peer. See `nw_isend` for `context` and `request`.
//
// Ownership: as for `nw_send_buffer`. The request has a hold of its own on the buffer, until it is collected.
// Threads: the endpoint's. A buffer's first send must not overlap another use of it.
nw_result_t nw_isend_buffer(struct nw_endpoint_t *endpoint,
                            nw_peer_t peer,
                            struct nw_tag_t tag,
                            struct nw_shared_buffer_t *buffer,
                            const struct nw_send_options_t *options,
                            void *context,
                            nw_request_t *request);

// As `nw_recv`, of a message of any length as a shared buffer: in place if its sender has lent it, and else a copy.
//
// A copy has the limits of `nw_recv_alloc`. A long one goes to the warm memory of those that were freed lately, and so is
// faster.
//
// Ownership: the caller frees `*buffer` with `nw_shared_buffer_free`. It is NULL after an error. Borrows `status`.
// Threads: the endpoint's.
nw_result_t nw_recv_buffer(struct nw_endpoint_t *endpoint,
                           nw_peer_t source,
                           struct nw_tag_t tag,
                           struct nw_tag_t mask,
                           struct nw_shared_buffer_t **buffer,
                           struct nw_status_t *status,
                           int64_t timeout);

// Starts an `nw_recv_buffer`. Collecting the request sets `*buffer`. See `nw_isend` for `context` and `request`.
//
// Ownership: lends the pointer at `buffer`, which is NULL until then and after an error. The caller frees `*buffer`.
// Threads: the endpoint's.
nw_result_t nw_irecv_buffer(struct nw_endpoint_t *endpoint,
                            nw_peer_t source,
                            struct nw_tag_t tag,
                            struct nw_tag_t mask,
                            struct nw_shared_buffer_t **buffer,
                            void *context,
                            nw_request_t *request);

// Gives a shared buffer's bytes, which start at a multiple of 64, and whether they lie in their sender's pool.
//
// They stay whole until the buffer is freed, whatever becomes of the sender or of either endpoint. Writing a received
// buffer may raise SIGSEGV. Each output is optional.
//
// Ownership: borrows `buffer`.
// Threads: any.
nw_result_t nw_shared_buffer_data(const struct nw_shared_buffer_t *buffer,
                                  const void **start,
                                  size_t *length,
                                  uint32_t *is_in_place);

// Lets go of a shared buffer. It goes back to its pool once every reader has done so, with no further call. NULL is
// ignored.
//
// Ownership: takes `buffer`.
// Threads: any.
void nw_shared_buffer_free(struct nw_shared_buffer_t *buffer);

// Calls a method of the peer's program, and waits for the reply. The peer gets one client's calls in their order.
//
// The time-out and `nw_interrupt` end the wait at once, and never cost the link. The server may still run the call,
// and its reply is then dropped. `NW_ERR_REMOTE` means that the server answered with an error or dropped the call, and
// `NW_ERR_DECLINED` that the call was too long for it. A reply that is too long fails as in `nw_recv_alloc`.
//
// Ownership: borrows `buffer`. The caller gives `*reply` to `free`, and it is NULL after an error. `reply` and
// `reply_length` are optional.
// Threads: the endpoint's.
nw_result_t nw_call(struct nw_endpoint_t *endpoint,
                    nw_peer_t peer,
                    uint32_t method,
                    const void *buffer,
                    size_t length,
                    void **reply,
                    size_t *reply_length,
                    int64_t timeout);

// Starts an `nw_call`. See `nw_isend` for `context` and `request`.
//
// The request fails when the time-out passes, whether anybody waits for it or not. Collecting it sets `*reply`, whose
// length is in the status. Until then, and after an error, `*reply` is NULL.
//
// Ownership: copies `buffer`, and lends the pointer at `reply`, which is optional. The caller gives `*reply` to `free`.
// Threads: the endpoint's.
nw_result_t nw_icall(struct nw_endpoint_t *endpoint,
                     nw_peer_t peer,
                     uint32_t method,
                     const void *buffer,
                     size_t length,
                     void **reply,
                     int64_t timeout,
                     void *context,
                     nw_request_t *request);

// As `nw_call`, with no reply: an active message.
//
// It waits as `nw_send` does, and also while the peer has 1,024 of this side's calls that its program has not taken.
// One that times out may still arrive.
//
// Ownership: borrows `buffer`.
// Threads: the endpoint's.
nw_result_t nw_notify(struct nw_endpoint_t *endpoint,
                      nw_peer_t peer,
                      uint32_t method,
                      const void *buffer,
                      size_t length,
                      int64_t timeout);

// Starts an `nw_notify`. See `nw_icall` for the time-out, and `nw_isend` for `context` and `request`.
//
// Ownership: copies `buffer`.
// Threads: the endpoint's.
nw_result_t nw_inotify(struct nw_endpoint_t *endpoint,
                       nw_peer_t peer,
                       uint32_t method,
                       const void *buffer,
                       size_t length,
                       int64_t timeout,
                       void *context,
                       nw_request_t *request);

// Waits for a call or a notification that has arrived whole, and takes it. Clients take turns.
//
// `NW_AGAIN` means that none came within the time-out. A client that fails is never an error here.
//
// Ownership: the caller gives `incoming->call` back once, also for a notification: by `nw_reply`, `nw_reply_error`,
// `nw_drop_call` or `nw_dispatch`. That frees the payload. It is `NW_NO_CALL` unless one was taken.
// Threads: the endpoint's. Each call goes to one thread.
nw_result_t nw_next_call(struct nw_endpoint_t *endpoint, struct nw_incoming_call_t *incoming, int64_t timeout);

// Answers a call, and never waits. Calls may be answered in any order.
//
// What cannot leave at once is copied, and moves in this endpoint's later calls. It is no error if the client has given
// the call up or has ended. While a client leaves too many replies untaken, its further calls are withheld.
//
// Ownership: takes `call` unless the result is `NW_ERR_INVALID`. Borrows `buffer`, which may lie in the call's payload.
// Threads: the endpoint's. It need not be the thread that took the call.
nw_result_t nw_reply(struct nw_endpoint_t *endpoint, nw_call_t call, const void *buffer, size_t length);

// As `nw_reply`, and the call fails with `NW_ERR_REMOTE`.
//
// The client's `nw_last_code` is then `code`. Its `nw_last_reason` has the first 1,024 bytes of `reason`, which is
// optional.
//
// Ownership: takes `call`, and borrows `reason`.
// Threads: as `nw_reply`.
nw_result_t nw_reply_error(struct nw_endpoint_t *endpoint, nw_call_t call, uint32_t code, const char *reason);

// Gives a call or a notification back with no answer. A client that waits gets `NW_ERR_REMOTE`, with no code.
//
// Ownership: takes `call`.
// Threads: as `nw_reply`.
nw_result_t nw_drop_call(struct nw_endpoint_t *endpoint, nw_call_t call);

// Runs `handlers[incoming->method]` with `context`, on this thread, and gives its result unchanged. So a handler
// that returns an error of its own sets no `nw_last_error`.
//
// If that is NULL or past `count`, the client gets `NW_ERR_REMOTE` with no code, and this gives `NW_OK`.
//
// Ownership: takes `incoming->call`, unless an argument is at fault or the handler keeps it. Borrows its arguments.
// Threads: the endpoint's. Handlers on several threads run at once.
nw_result_t nw_dispatch(struct nw_endpoint_t *endpoint,
                        const struct nw_incoming_call_t *incoming,
                        const nw_handler_t *handlers,
                        size_t count,
                        void *context);

// Moves what can be moved now. `NW_AGAIN` means that nothing did. Every call that tests or waits does this itself.
//
// Ownership: nothing.
// Threads: the endpoint's.
nw_result_t nw_progress(struct nw_endpoint_t *endpoint);

// Waits for a peer to arrive or end, or for a message from anyone that `tag` and `mask` accept.
//
// `tag` is optional, and NULL leaves messages out. `mask` is optional, and NULL is `NW_MATCH_EXACT`. A peer's arrival
// comes before its messages, and its ending after them. As with a probe, a message is reported until it has been
// received. Of arrivals and endings, the latest 8,192 are kept. `NW_AGAIN` means that the time-out passed.
//
// Ownership: borrows its arguments.
// Threads: the endpoint's. Each arrival and ending goes to one thread.
nw_result_t nw_watch(struct nw_endpoint_t *endpoint,
                     const struct nw_tag_t *tag,
                     const struct nw_tag_t *mask,
                     nw_event_t *event,
                     struct nw_status_t *status,
                     int64_t timeout);

// The one wait of a service: for a request to end, for what `nw_next_call` would take, or for what `nw_watch` would find.
//
// The three take turns, and a peer's calls come between its arrival and its ending. `tag` and `mask` are as for
// `nw_watch`. `NW_OK` means that `*event` says what was found, even if that is a failure: `status` then has the result,
// and `nw_last_error` explains it. `NW_AGAIN` means that the time-out passed.
//
// Ownership: as `nw_poll` for a request, which is collected, and as `nw_next_call` for a call. Borrows its arguments.
// Threads: the endpoint's. Each request, call, arrival and ending goes to one thread.
nw_result_t nw_wait_next(struct nw_endpoint_t *endpoint,
                         const struct nw_tag_t *tag,
                         const struct nw_tag_t *mask,
                         nw_event_t *event,
                         struct nw_status_t *status,
                         struct nw_incoming_call_t *incoming,
                         int64_t timeout);

// Gives a descriptor for `poll` or `epoll`, to be used with `nw_arm`.
//
// Ownership: the endpoint's, and the same until it closes. Do not read or close it.
// Threads: the endpoint's.
nw_result_t nw_endpoint_fd(struct nw_endpoint_t *endpoint, int *fd);

// Prepares for the program to sleep on the endpoint's descriptor.
//
// After `NW_OK`, the descriptor becomes readable as soon as there is anything to do. `NW_AGAIN` means that something
// has just moved, or that a request has ended since the last `nw_arm`: look again, and arm again. A message, call or event
// that has already come does not count, so look for those, as with `nw_wait_next`, in the last call before this one.
//
// An endpoint with `NW_BACKGROUND_PROGRESS` is refused, as its thread would take what the program sleeps for.
//
// Ownership: nothing.
// Threads: the endpoint's. Any other call on the endpoint undoes the arming, whichever thread makes it.
nw_result_t nw_arm(struct nw_endpoint_t *endpoint);

// Gives the endpoint's port and counters.
//
// Ownership: borrows `info`.
// Threads: the endpoint's.
nw_result_t nw_endpoint_info(struct nw_endpoint_t *endpoint, struct nw_endpoint_info_t *info);

// Lists every peer that the endpoint knows, those that ended lately included.
//
// `*count` is how many there are. If that is more than `capacity`, the result is `NW_ERR_TRUNCATED`.
//
// Ownership: borrows `peers`.
// Threads: the endpoint's.
nw_result_t nw_endpoint_peers(struct nw_endpoint_t *endpoint, nw_peer_t *peers, size_t capacity, size_t *count);

// Gives a peer's route, ending and counters, as far as the endpoint has noticed. It makes no progress.
//
// Ownership: borrows `info`.
// Threads: the endpoint's.
nw_result_t nw_peer_info(struct nw_endpoint_t *endpoint, nw_peer_t peer, struct nw_peer_info_t *info);

// Writes one of a peer's texts, which is empty while it is not known.
//
// What does not fit is cut off, with `NW_ERR_TRUNCATED`. The optional `needed` gets the capacity for all of it, with
// its terminator.
//
// Ownership: borrows `text` and `needed`.
// Threads: the endpoint's.
nw_result_t nw_peer_text(struct nw_endpoint_t *endpoint,
                         nw_peer_t peer,
                         nw_text_t which,
                         char *text,
                         size_t capacity,
                         size_t *needed);

// Joins the job that this process was started in, and waits for every other rank to do so.
//
// It needs nothing more under `nearwire run`, or a launcher that speaks PMI-1. Under any other it needs
// `NEARWIRE_ROOT` and `NEARWIRE_KEY`, and with none the job has one rank. If ranks are missing after the "timeout"
// setting, it fails with `NW_ERR_TIMED_OUT` and lists them. `config` and `flags` are as for `nw_open`.
//
// Ownership: copies `config`. The caller closes `*job`, which is NULL after an error.
// Threads: any, while none changes the environment.
nw_result_t nw_job_open(const struct nw_config_t *config, uint32_t flags, struct nw_job_t **job);

// As `nw_job_open`, as `rank` of `size` whatever the launcher says. Rank 0 listens at `root`, a "host:port".
//
// Ownership: as `nw_job_open`. Borrows `root`.
// Threads: any, while none changes the environment.
nw_result_t nw_job_join(const struct nw_config_t *config,
                        uint32_t flags,
                        uint32_t rank,
                        uint32_t size,
                        const char *root,
                        struct nw_job_t **job);

// Gives the rank, the size, the endpoint and the peers.
//
// Ownership: the endpoint and the array of peers are the job's, and last until `nw_job_close`.
// Threads: any.
nw_result_t nw_job_info(struct nw_job_t *job, struct nw_job_info_t *info);

// Gives the rank of a peer, such as a message's source. It fails if the peer is not in the job.
//
// Ownership: borrows `rank`.
// Threads: any.
nw_result_t nw_job_rank_of(struct nw_job_t *job, nw_peer_t peer, uint32_t *rank);

// Gives a new handle of the group of all the job's ranks, in their order. It is the same group each time.
//
// Ownership: as `nw_group_new`, on the job's endpoint.
// Threads: the endpoint's.
nw_result_t nw_job_group(struct nw_job_t *job, nw_group_t *group);

// Waits until every rank has entered the barrier. No receive, probe or watch sees its messages.
//
// If a rank ends instead of entering, it fails on all the others. After `NW_ERR_TIMED_OUT` or
// `NW_ERR_INTERRUPTED` this rank still counts as having entered, and its next call goes on waiting in the same barrier.
//
// Ownership: nothing.
// Threads: the endpoint's, and one at a time in the barrier.
nw_result_t nw_job_barrier(struct nw_job_t *job, int64_t timeout);

// Closes the endpoint as `nw_close` does, and tells the launcher that this rank is done. It is not a barrier. NULL is
// ignored.
//
// Ownership: takes `job` and its endpoint, even if it fails.
// Threads: any, once no other is in a call on either.
nw_result_t nw_job_close(struct nw_job_t *job);

// Reserves `length` zero bytes for a region, from a page boundary on. They are private until `nw_region_share`.
//
// They do not count against /dev/shm, and using them raises no SIGBUS. If the machine or the cgroup lacks them, the
// error gives the bytes needed and free. `nw_region_info` gives their start.
//
// Ownership: the endpoint has the memory, until `*region` or the endpoint is closed. After an error `*region` is
// `NW_NO_REGION`, here and in the calls below.
// Threads: the endpoint's.
nw_result_t nw_region_reserve(struct nw_endpoint_t *endpoint, size_t length, nw_region_t *region);

// Opens reserved memory to peers under a random key, which `nw_region_info` gives. Local peers can map it.
//
// `NW_ACCESS_FROZEN` moves it, so ask for its start again.
//
// Ownership: an error other than `NW_ERR_INVALID` closes `region`.
// Threads: the endpoint's.
nw_result_t nw_region_share(struct nw_endpoint_t *endpoint, nw_region_t region, nw_access_t access);

// Opens the program's own memory to peers, under a key of its choice. Peers cannot map it, and it cannot be frozen.
//
// The range may be any, even `SIZE_MAX` bytes from NULL on, which makes offsets addresses. Whatever part of it peers
// access must be fit for that.
//
// Ownership: peers may use the memory until `*region` or the endpoint is closed.
// Threads: the endpoint's.
nw_result_t nw_region_expose(struct nw_endpoint_t *endpoint,
                             uint64_t key,
                             void *start,
                             size_t length,
                             nw_access_t access,
                             nw_region_t *region);

// Opens a peer's region, so that accesses to it take the best route: a mapping, the NIC, or messages.
//
// The owner must make progress to answer. Accesses work without this too, and are then served by messages.
//
// Ownership: the caller closes `*region`. A mapping lasts until then, even if its owner has closed it or died.
// Threads: the endpoint's.
nw_result_t nw_region_open(struct nw_endpoint_t *endpoint,
                           nw_peer_t peer,
                           uint64_t key,
                           nw_region_t *region,
                           int64_t timeout);

// Starts an `nw_region_open`. See `nw_isend` for `context` and `request`.
//
// Ownership: the caller closes `*region` however the request ends. It is empty until that has succeeded.
// Threads: the endpoint's.
nw_result_t nw_region_iopen(struct nw_endpoint_t *endpoint,
                            nw_peer_t peer,
                            uint64_t key,
                            nw_region_t *region,
                            void *context,
                            nw_request_t *request);

// Gives a region's key, length, route and start.
//
// Ownership: borrows `info`. Its `start` is valid until `region` or the endpoint is closed.
// Threads: the endpoint's.
nw_result_t nw_region_info(struct nw_endpoint_t *endpoint, nw_region_t region, struct nw_region_info_t *info);

// Writes why messages serve a peer's region, or an empty text if they do not. The rest is as for `nw_peer_text`.
//
// Ownership: borrows `text` and `needed`.
// Threads: the endpoint's.
nw_result_t nw_region_refusal(struct nw_endpoint_t *endpoint,
                              nw_region_t region,
                              char *text,
                              size_t capacity,
                              size_t *needed);

// Closes a region of the endpoint's own, so that peers' later accesses are denied; or lets go of a peer's.
//
// It waits only for exposed memory, until no peer can touch that. At the time-out it gives up the link of each peer
// that still could, and fails with `NW_ERR_ABANDONED`.
//
// Ownership: takes `region` even if it fails. Exposed memory is the caller's again, and any other is unmapped.
// Threads: the endpoint's.
nw_result_t nw_region_close(struct nw_endpoint_t *endpoint, nw_region_t region, int64_t timeout);

// Writes `length` bytes at `offset` in the peer's region that has `key`. `flags` is 0 or `NW_DEFERRED`.
//
// Accesses to one peer take effect in the order in which they were started. A message may overtake one that has not
// taken effect. One that is refused gives `NW_ERR_DENIED` and touches nothing, and the link lives on.
//
// Ownership: borrows `buffer`.
// Threads: the endpoint's.
nw_result_t nw_put(struct nw_endpoint_t *endpoint,
                   nw_peer_t peer,
                   uint64_t key,
                   uint64_t offset,
                   const void *buffer,
                   size_t length,
                   uint32_t flags,
                   int64_t timeout);

// Starts an `nw_put`. See `nw_isend` for `context` and `request`. An access's status has no tag that means anything.
//
// Ownership: lends `buffer`.
// Threads: the endpoint's.
nw_result_t nw_iput(struct nw_endpoint_t *endpoint,
                    nw_peer_t peer,
                    uint64_t key,
                    uint64_t offset,
                    const void *buffer,
                    size_t length,
                    uint32_t flags,
                    void *context,
                    nw_request_t *request);

// Reads `length` bytes from `offset` in the peer's region that has `key`.
//
// Ownership: borrows `buffer`.
// Threads: the endpoint's.
nw_result_t nw_get(struct nw_endpoint_t *endpoint,
                   nw_peer_t peer,
                   uint64_t key,
                   uint64_t offset,
                   void *buffer,
                   size_t length,
                   int64_t timeout);

// Starts an `nw_get`.
//
// Ownership: lends `buffer`.
// Threads: the endpoint's.
nw_result_t nw_iget(struct nw_endpoint_t *endpoint,
                    nw_peer_t peer,
                    uint64_t key,
                    uint64_t offset,
                    void *buffer,
                    size_t length,
                    void *context,
                    nw_request_t *request);

// Waits until all earlier accesses to the peer have taken effect. It gives the first failure of a deferred one.
//
// Ownership: nothing.
// Threads: the endpoint's. It covers the accesses of all threads.
nw_result_t nw_flush(struct nw_endpoint_t *endpoint, nw_peer_t peer, int64_t timeout);

// Starts an `nw_flush`.
//
// Ownership: nothing.
// Threads: the endpoint's.
nw_result_t nw_iflush(struct nw_endpoint_t *endpoint, nw_peer_t peer, void *context, nw_request_t *request);

// Updates numbers from `offset` on, in the peer's region that has `key`. The offset is a multiple of their size.
//
// A CPU does every atomic, so those by all routes, and the owner's own C11 atomics, can meet on one number.
//
// Ownership: borrows `atomic` and what it points to.
// Threads: the endpoint's.
nw_result_t nw_atomic(struct nw_endpoint_t *endpoint,
                      nw_peer_t peer,
                      uint64_t key,
                      uint64_t offset,
                      const struct nw_atomic_t *atomic,
                      int64_t timeout);

// Starts an `nw_atomic`. See `nw_isend` for `context` and `request`.
//
// Ownership: lends the results. Borrows `atomic`, the operands and the expected numbers.
// Threads: the endpoint's.
nw_result_t nw_iatomic(struct nw_endpoint_t *endpoint,
                       nw_peer_t peer,
                       uint64_t key,
                       uint64_t offset,
                       const struct nw_atomic_t *atomic,
                       void *context,
                       nw_request_t *request);

// Makes a group of `count` peers, whose places in the list are their ranks. One must be this endpoint, as `nw_add_peers`
// gives it for its own address.
//
// It sends nothing. Each of the peers must make a group of the same list. If each makes several of one list, they are
// paired in the order in which they were made.
//
// Ownership: borrows `peers`. The endpoint has the group, until `*group` is freed or the endpoint closed. After an error
// the new handle is `NW_NO_GROUP`, here and in the calls below.
// Threads: the endpoint's.
nw_result_t nw_group_new(struct nw_endpoint_t *endpoint,
                         const nw_peer_t *peers,
                         size_t count,
                         nw_group_t *group);

// Makes a group of the ranks that give the same `color`, in the order of their keys and then of their ranks.
//
// It is a collective of `group`, and fails as `nw_collective` does. A colour is 0 or more, or else `NW_NO_COLOR`, for
// which `*part` is `NW_NO_GROUP`.
//
// Ownership: as `nw_group_new`.
// Threads: as `nw_collective`.
nw_result_t nw_group_split(struct nw_endpoint_t *endpoint,
                           nw_group_t group,
                           int64_t color,
                           int64_t key,
                           nw_group_t *part,
                           int64_t timeout);

// Makes a group of the ranks of `group` that still live, in their order. Each of those must call this.
//
// It connects each to all the others. `group` may have failed, and further ranks may die meanwhile.
//
// Ownership: as `nw_group_new`. `group` must still be freed.
// Threads: the endpoint's.
nw_result_t nw_group_shrink(struct nw_endpoint_t *endpoint, nw_group_t group, nw_group_t *survivors, int64_t timeout);

// Gives the rank, the size and the peers.
//
// Ownership: the array of peers is the endpoint's, and lasts until `group` is freed or the endpoint closed.
// Threads: the endpoint's.
nw_result_t nw_group_info(struct nw_endpoint_t *endpoint, nw_group_t group, struct nw_group_info_t *info);

// Gives a peer's rank in the group, such as that of `nw_last_peer`. A peer that is not in it gets `NW_ERR_INVALID`.
//
// Ownership: nothing.
// Threads: the endpoint's.
nw_result_t nw_group_rank_of(struct nw_endpoint_t *endpoint, nw_group_t group, nw_peer_t peer, uint32_t *rank);

// Frees a handle. It sends nothing, and the group's collectives that are under way go on. `NW_NO_GROUP` is ignored.
//
// Ownership: takes `group`.
// Threads: the endpoint's.
nw_result_t nw_group_free(struct nw_endpoint_t *endpoint, nw_group_t group);

// Carries a collective out. Every rank must start the same collectives on a group in the same order.
//
// After `NW_ERR_INVALID` it has not started. Any other error fails the group for good and on every rank, and may leave
// the result half written:
//
// - `NW_ERR_MISMATCH`: two ranks made different calls, and the text names both.
// - `NW_ERR_DIED`, or another ending of a peer: the group has lost the rank that `nw_last_peer` gives.
//   `nw_group_shrink` makes one without it.
// - `NW_ERR_TIMED_OUT`: some rank's time-out passed. The text lists the ranks that had not entered, which can take a
//   second or two more to find out.
// - `NW_ERR_INTERRUPTED`, or `NW_ERR_CANCELLED` for a request. The other ranks then get `NW_ERR_ABORTED`.
//
// Ownership: borrows `collective` and what it points to.
// Threads: the endpoint's. Those that use one group must agree on an order.
nw_result_t nw_collective(struct nw_endpoint_t *endpoint,
                          nw_group_t group,
                          const struct nw_collective_t *collective,
                          int64_t timeout);

// Starts an `nw_collective`. Its time-out fails the group, whether or not anybody waits for the request. See `nw_isend`
// for `context` and `request`.
//
// A group's collectives run in the order in which they were started, and other groups never hold them up. If the root,
// the lengths, the counts or the reduction do not suit the collective, the request ends at once with `NW_ERR_INVALID`.
// The status has the length of this rank's result in bytes, or after a failure the peer that was lost, if any.
//
// Ownership: lends the buffer and the input. Borrows `collective` and the counts.
// Threads: as `nw_collective`.
nw_result_t nw_icollective(struct nw_endpoint_t *endpoint,
                           nw_group_t group,
                           const struct nw_collective_t *collective,
                           int64_t timeout,
                           void *context,
                           nw_request_t *request);

// Allocates `length` zero bytes at `*start`, which is a page boundary.
//
// Any part of it serves any endpoint of the process, and on the other routes it is ordinary memory. Peers that were
// sent a part of it over RDMA hold a key that reads all of it.
//
// Ownership: the caller frees `*buffer` with `nw_buffer_free`. Both outputs are NULL after an error.
// Threads: any.
nw_result_t nw_buffer_new(size_t length, struct nw_buffer_t **buffer, void **start);

// Frees such memory. NULL is ignored.
//
// Ownership: takes `buffer`, no part of which may still be lent.
// Threads: any.
void nw_buffer_free(struct nw_buffer_t *buffer);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* NEARWIRE_H */
