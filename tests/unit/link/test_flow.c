#include <string.h>

#include "link/flow.h"
#include "unit.h"

enum { WINDOW = LINK_CHANNEL_WINDOW_MIN };

/* One end, with the messages that it has sent and that have not yet arrived. */
typedef struct {
    Flow flow;
    uint64_t total;
    uint64_t read;
    struct {
        LinkMessage message;
        Buffer data;
    } wire[64];
    size_t in_flight;
} End;

static uint8_t byte_at(const End *writer, uint64_t offset)
{
    return (uint8_t)((offset * 2654435761U >> 11) + writer->flow.is_host);
}

static void write_some(End *end, uint64_t *seed)
{
    size_t wanted = seeded_below(seed, WINDOW);
    size_t len = MIN_OF(MIN_OF(wanted, flow_room(&end->flow)), end->total - end->flow.written);
    uint8_t *room = flow_reserve(&end->flow, len);

    for (size_t i = 0; i < len; i++)
        room[i] = byte_at(end, end->flow.written + i);
    flow_commit(&end->flow, len);
    if (end->flow.written == end->total && seeded_below(seed, 2))
        flow_end(&end->flow);
}

static void read_some(End *end, const End *writer, uint64_t *seed)
{
    Bytes waiting = flow_peek(&end->flow);
    size_t wanted = seeded_below(seed, WINDOW);
    size_t len = MIN_OF(wanted, waiting.len);

    assert_true(waiting.len <= WINDOW);
    for (size_t i = 0; i < len; i++)
        assert_int_equal(waiting.data[i], byte_at(writer, end->read + i));
    flow_take(&end->flow, len);
    end->read += len;
}

static void send_one(End *end)
{
    size_t next = end->in_flight;

    if (next == COUNT_OF(end->wire) || !flow_next(&end->flow, &end->wire[next].message))
        return;
    Bytes *data = &end->wire[next].message.data;
    end->wire[next].data = (Buffer){ 0 };
    buffer_add(&end->wire[next].data, data->data, data->len);
    *data = buffer_bytes(&end->wire[next].data);
    end->in_flight++;
}

/* With no receiver, it is lost. */
static void pass_one(End *end, End *receiver)
{
    if (!end->in_flight)
        return;
    assert_true(!receiver || flow_receive(&receiver->flow, &end->wire[0].message));
    buffer_free(&end->wire[0].data);
    memmove(end->wire, end->wire + 1, --end->in_flight * sizeof end->wire[0]);
}

/* Some stale messages still arrive, as over a virtio-serial port. */
static void reconnect(End ends[2], uint64_t *seed)
{
    for (int i = 0; i < 2; i++) {
        while (ends[i].in_flight)
            pass_one(&ends[i], seeded_below(seed, 2) ? &ends[!i] : NULL);
    }
    flow_rewind(&ends[0].flow);
    flow_rewind(&ends[1].flow);
}

static void both_streams_arrive_whole_through_any_cuts(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 200; round++) {
        uint64_t seed = round;
        End ends[2] = { { .flow = { .window = WINDOW, .is_host = true } },
                        { .flow = { .window = WINDOW } } };
        ends[0].total = round % 7 ? seeded_below(&seed, 10 * (size_t)WINDOW) : 0;
        ends[1].total = round % 5 ? seeded_below(&seed, 10 * (size_t)WINDOW) : 0;

        for (int steps = 0; !flow_at_end(&ends[0].flow) || !flow_at_end(&ends[1].flow) ||
                            !flow_is_delivered(&ends[0].flow);
             steps++) {
            size_t side = seeded_below(&seed, 2);
            size_t move = seeded_below(&seed, 41);
            assert_true(steps < 100000);
            if (move < 10)
                write_some(&ends[side], &seed);
            else if (move < 20)
                read_some(&ends[side], &ends[!side], &seed);
            else if (move < 30)
                send_one(&ends[side]);
            else if (move < 40)
                pass_one(&ends[side], &ends[!side]);
            else
                reconnect(ends, &seed);
        }
        reconnect(ends, &seed);
        for (int i = 0; i < 2; i++) {
            assert_int_equal(ends[i].read, ends[!i].total);
            flow_free(&ends[i].flow);
        }
    }
}

static void a_peer_that_passes_its_window_is_refused(void **state)
{
    static const uint8_t zeros[WINDOW];
    Flow flow = { .window = WINDOW, .is_host = true };
    LinkMessage data = { .type = LINK_GUEST_DATA, .data = { zeros, sizeof zeros } };

    (void)state;
    assert_true(flow_receive(&flow, &data));
    data.offset = 1;
    assert_false(flow_receive(&flow, &data));
    assert_int_equal(flow_peek(&flow).len, WINDOW);
    flow_free(&flow);
}

static void an_acknowledgement_of_what_was_never_written_is_ignored(void **state)
{
    Flow flow = { .window = WINDOW, .is_host = true };

    (void)state;
    memset(flow_reserve(&flow, 10), 0, 10);
    flow_commit(&flow, 10);
    flow_receive(&flow, &(LinkMessage){ .type = LINK_GUEST_TAKEN, .offset = 11 });
    flow_receive(&flow, &(LinkMessage){ .type = LINK_GUEST_TAKEN, .offset = UINT64_MAX });
    assert_int_equal(flow_room(&flow), WINDOW - 10);
    flow_free(&flow);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_streams_arrive_whole_through_any_cuts),
        cmocka_unit_test(a_peer_that_passes_its_window_is_refused),
        cmocka_unit_test(an_acknowledgement_of_what_was_never_written_is_ignored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
