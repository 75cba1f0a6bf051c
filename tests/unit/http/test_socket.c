#include <sys/socket.h>

#include "../unit.h"
#include "base/clock.h"
#include "http/socket.h"

static void a_send_to_a_peer_that_does_not_read_ends_with_its_source(void **state)
{
    static char plenty[16 * MIB];
    int ends[2];
    int pipe_ends[2];

    (void)state;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    /* Without a reader, it is in error as a connection is after a reset. */
    assert_int_equal(pipe(pipe_ends), 0);
    close(pipe_ends[0]);

    Socket source = socket_of(pipe_ends[1]);
    Socket sink = socket_of(ends[0]);
    sink.source = &source;
    assert_true(http_socket_send(&sink, &(struct iovec){ plenty, 1 }, 1, HOUR));
    assert_false(http_socket_send(&sink, &(struct iovec){ plenty, sizeof plenty }, 1, HOUR));
    socket_close(&sink);
    socket_close(&source);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_send_to_a_peer_that_does_not_read_ends_with_its_source),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
