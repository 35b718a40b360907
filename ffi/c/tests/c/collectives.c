// The results of collectives, against a naive reference, and what they refuse.
#include "group.h"

enum { ROOT = 1 };

// The number that a rank has at a place of its block for another.
static int32_t item(uint32_t from, uint32_t to, size_t at) {
    return (int32_t)(from * 1000003 + to * 10007 + at);
}

static int32_t total(uint32_t to, size_t at) {
    int32_t sum = 0;
    for (uint32_t from = 0; from < RANKS; from++) sum += item(from, to, at);
    return sum;
}

// Exactly as long as its numbers, so that the sanitizer sees any access past them. An empty one is NULL.
typedef struct {
    int32_t *numbers;
    size_t count;
} list_t;

// With `from` as RANKS, it appends the sums over all ranks.
static void append(list_t *list, uint32_t from, uint32_t to, size_t count) {
    if (count) list->numbers = realloc(list->numbers, (list->count + count) * sizeof(int32_t));
    for (size_t at = 0; at < count; at++)
        list->numbers[list->count++] = from == RANKS ? total(to, at) : item(from, to, at);
}

static void check_one(nw_collective_kind_t kind, size_t length, bool is_uneven, bool is_in_place, bool is_blocking) {
    size_t counts[RANKS], input_counts[RANKS], own_start = 0, input_at = 0, result_at = 0;
    bool is_root = me.rank == ROOT, is_alltoall = kind == NW_COLLECTIVE_ALLTOALL;
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        // Rank 0's block is empty. It also sends nothing in an alltoall, unless that is in place and so symmetric.
        counts[rank] = !is_uneven ? length : length * (is_alltoall && is_in_place ? rank + me.rank : rank);
        input_counts[rank] = is_uneven && !is_in_place ? length * me.rank : counts[rank];
        if (rank < me.rank) own_start += counts[rank];
    }

    list_t input = {0}, expected = {0};
    switch (kind) {
    case NW_COLLECTIVE_BROADCAST:
        if (is_root) append(&input, ROOT, 0, length);
        append(&expected, ROOT, 0, length);
        break;
    case NW_COLLECTIVE_REDUCE:
    case NW_COLLECTIVE_ALLREDUCE:
        append(&input, me.rank, 0, length);
        if (is_root || kind == NW_COLLECTIVE_ALLREDUCE) append(&expected, RANKS, 0, length);
        break;
    case NW_COLLECTIVE_GATHER:
    case NW_COLLECTIVE_ALLGATHER:
        append(&input, me.rank, 0, counts[me.rank]);
        if (!is_root && kind == NW_COLLECTIVE_GATHER) break;
        for (uint32_t rank = 0; rank < RANKS; rank++) append(&expected, rank, 0, counts[rank]);
        input_at = own_start;
        break;
    case NW_COLLECTIVE_SCATTER:
    case NW_COLLECTIVE_REDUCE_SCATTER:
        append(&expected, kind == NW_COLLECTIVE_SCATTER ? ROOT : RANKS, me.rank, counts[me.rank]);
        if (!is_root && kind == NW_COLLECTIVE_SCATTER) break;
        for (uint32_t rank = 0; rank < RANKS; rank++) append(&input, me.rank, rank, counts[rank]);
        result_at = is_in_place ? own_start : 0;
        break;
    default:
        for (uint32_t rank = 0; rank < RANKS; rank++) append(&input, me.rank, rank, input_counts[rank]);
        for (uint32_t rank = 0; rank < RANKS; rank++) append(&expected, rank, me.rank, counts[rank]);
    }

    size_t count = is_in_place && input.count > expected.count ? input.count : expected.count;
    int32_t *buffer = count ? calloc(count, sizeof *buffer) : NULL;
    nw_collective_t call = SUM(buffer, count);
    call.kind = kind;
    call.root = ROOT;
    call.counts = is_uneven ? counts : NULL;
    if (is_in_place) {
        for (size_t at = 0; at < input.count; at++) buffer[input_at + at] = input.numbers[at];
    } else {
        call.input = input.numbers;
        call.input_count = input.count;
        call.input_counts = is_uneven && is_alltoall ? input_counts : NULL;
    }
    if (is_blocking) {
        OK(run(world, call));
    } else {
        nw_status_t status = NW_INIT(nw_status_t);
        nw_request_t request = start(world, call, NULL);
        // The counts are only borrowed.
        memset(counts, -1, sizeof counts);
        memset(input_counts, -1, sizeof input_counts);
        OK(nw_wait(me.endpoint, request, &status, PATIENCE));
        CHECK(status.length == expected.count * sizeof *buffer);
    }
    for (size_t at = 0; at < expected.count; at++)
        if (buffer[result_at + at] != expected.numbers[at])
            FAIL("kind %u, length %zu, uneven %d, in place %d: wrong at %zu", kind, length, is_uneven, is_in_place, at);
    free(buffer);
    free(input.numbers);
    free(expected.numbers);
}

static void each_collective_matches_the_reference(void) {
    enter();
    // The last is too long to travel in a collective's first messages.
    const size_t lengths[] = {0, 1, 7, 5003};
    for (nw_collective_kind_t kind = NW_COLLECTIVE_BROADCAST; kind <= NW_COLLECTIVE_ALLTOALL; kind++)
        for (size_t at = 0; at < COUNT(lengths); at++)
            for (int way = 0; way < (kind < NW_COLLECTIVE_GATHER ? 4 : 8); way++)
                check_one(kind, lengths[at], way & 4, way & 2, way & 1);
    check_route(me.endpoint, me.peers[(me.rank + 1) % RANKS]);
    leave(world);
}

static const size_t SIZES[] = {0, 1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 2, 2};

// A small whole number other than 0, which every type holds exactly, in little-endian bytes.
static uint64_t encoded(nw_type_t type, int64_t number) {
    union { float number; uint32_t bits; } single = {(float)number};
    union { double number; uint64_t bits; } wide = {(double)number};
    switch (type) {
    case NW_TYPE_FLOAT: return single.bits;
    case NW_TYPE_DOUBLE: return wide.bits;
    case NW_TYPE_FLOAT16: return (single.bits >> 16 & 0x8000) | (((single.bits & 0x7fffffff) >> 13) - (112 << 10));
    case NW_TYPE_BFLOAT16: return single.bits >> 16;
    default: return (uint64_t)number;
    }
}

static void each_type_takes_each_reduction(void) {
    enter();
    const int64_t given[RANKS] = {-2, 3, 11};
    for (nw_type_t type = NW_TYPE_INT8; type <= NW_TYPE_BFLOAT16; type++) {
        bool is_float = type >= NW_TYPE_FLOAT, is_unsigned = !is_float && type % 2 == 0;
        const int64_t results[] = {12, -66, is_unsigned ? 3 : -2, is_unsigned ? -2 : 11, 4, 2, -1, -10};
        for (nw_reduction_t reduction = NW_REDUCTION_SUM; reduction <= NW_REDUCTION_XOR; reduction++) {
            enum { ITEMS = 37 };
            size_t size = SIZES[type];
            uint64_t own = encoded(type, given[me.rank]), result = encoded(type, results[reduction - NW_REDUCTION_SUM]);
            unsigned char *memory = malloc(1 + ITEMS * size), *unaligned = memory + 1;
            for (size_t at = 0; at < ITEMS; at++) memcpy(unaligned + at * size, &own, size);
            nw_collective_t call =
                CALL(ALLREDUCE, .type = type, .reduction = reduction, .buffer = unaligned, .count = ITEMS);
            if (is_float && reduction >= NW_REDUCTION_AND) {
                REFUSES("is for integers", run(world, call));
            } else {
                OK(run(world, call));
                for (size_t at = 0; at < ITEMS; at++)
                    if (memcmp(unaligned + at * size, &result, size)) FAIL("type %u, reduction %u", type, reduction);
            }
            free(memory);
        }
    }
    leave(world);
}

// Both ways in refuse the sum of four numbers, once it has this change.
#define REFUSES_WITH(words, ...) \
    do { \
        nw_collective_t call = SUM(numbers, 4); \
        __VA_ARGS__; \
        REFUSES(words, run(world, call)); \
        nw_request_t request = 1; \
        nw_result_t started = nw_icollective(me.endpoint, world, &call, PATIENCE, NULL, &request); \
        CHECK((started == NW_OK) == (request != NW_NO_REQUEST)); \
        REFUSES(words, started == NW_OK ? nw_test(me.endpoint, request, NULL) : started); \
    } while (0)

static void bad_input_is_refused_and_leaves_the_group_sound(void) {
    enter();
    int32_t numbers[8] = {1, 2, 3, 4};
    size_t counts[RANKS] = {1, 1, 1}, wrapping[RANKS] = {SIZE_MAX, 4, 1};
    REFUSES("`collective` is NULL", nw_collective(me.endpoint, world, NULL, PATIENCE));
    REFUSES("`collective` is NULL", nw_icollective(me.endpoint, world, NULL, PATIENCE, NULL, NULL));
    REFUSES_WITH("NW_INIT", call.struct_size = 0);
    REFUSES_WITH("`flags`", call.flags = 1);
    REFUSES_WITH("NW_COLLECTIVE_", call.kind = 0);
    REFUSES_WITH("NW_COLLECTIVE_", call.kind = NW_COLLECTIVE_ALLTOALL + 1);
    REFUSES_WITH("NW_TYPE_", call.type = 0);
    REFUSES_WITH("NW_TYPE_", call.type = NW_TYPE_BFLOAT16 + 1);
    REFUSES_WITH("NW_REDUCTION_", call.reduction = 0);
    REFUSES_WITH("NW_REDUCTION_", call.reduction = NW_OP_ADD);
    REFUSES_WITH("NW_REDUCTION_", call.reduction = NW_REDUCTION_XOR + 1);
    REFUSES_WITH("`buffer` is NULL", call.buffer = NULL);
    REFUSES_WITH("`input` is NULL", call.input_count = 4);
    REFUSES_WITH("`buffer` cannot hold", call.count = SIZE_MAX / 4 + 2);
    REFUSES_WITH("`input` cannot hold", call.input = numbers + 4, call.input_count = SIZE_MAX / 4);
    REFUSES_WITH("overlap", call.input = numbers, call.input_count = 4);
    REFUSES_WITH("overlap", call.input = numbers + 3, call.input_count = 4);
    REFUSES_WITH("overlap", call.buffer = numbers + 3, call.input = numbers, call.input_count = 4);
    REFUSES_WITH("3 items in the input", call.input = numbers + 4, call.input_count = 3);
    REFUSES_WITH("root is 3", call.kind = NW_COLLECTIVE_REDUCE, call.root = RANKS);
    REFUSES_WITH("takes no counts", call.counts = counts);
    REFUSES_WITH("only for an alltoall", call.input_counts = counts);
    REFUSES_WITH("even blocks", call.kind = NW_COLLECTIVE_ALLGATHER);
    REFUSES_WITH("add up to 3", call.kind = NW_COLLECTIVE_ALLGATHER, call.counts = counts);
    REFUSES_WITH("add up to 18446744073709551620", call.kind = NW_COLLECTIVE_ALLGATHER, call.counts = wrapping);

    nw_atomic_t atomic = {sizeof atomic, .op = NW_OP_ADD, .type = NW_TYPE_FLOAT16, .count = 1, .operands = numbers};
    REFUSES("16 bits", nw_atomic(me.endpoint, me.peers[0], 1, 0, &atomic, PATIENCE));

    // Two buffers that touch do not overlap.
    nw_collective_t call = SUM(numbers + 4, 4);
    call.input = numbers;
    call.input_count = 4;
    OK(run(world, call));
    for (int at = 0; at < 4; at++) CHECK(numbers[at] == at + 1 && numbers[4 + at] == RANKS * (at + 1));
    leave(world);
}

CASES(ALONE(each_collective_matches_the_reference),
      ALONE(each_type_takes_each_reduction),
      ALONE(bad_input_is_refused_and_leaves_the_group_sound))
