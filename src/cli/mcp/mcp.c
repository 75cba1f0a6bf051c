/* `berth mcp`: one message on each line of standard input and output. */
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/mcp/upkeep.h"
#include "cli/mcp/workers.h"
#include "cli/terminal.h"

#define RENEWALS_PER_TIMEOUT 4

enum { PIECE = 64 * KIB };

typedef struct {
    Offer offer;
    Workers workers;
    Buffer line;
    bool skips_line; /* one that is too long, and has been refused */
    bool has_ended;
} Session;

/* The descriptor is shared and so stays blocking. No write is larger than poll has promised room
 * for, so a client that does not read cannot keep a signal from ending the session. */
static void write_out(Session *session, Bytes data)
{
    struct pollfd events[] = { { STDOUT_FILENO, POLLOUT, 0 }, { interrupt_fd(), POLLIN, 0 } };

    for (Bytes done; data.len && !session->has_ended && !interrupt_signal();) {
        if (poll(events, COUNT_OF(events), -1) <= 0 || !events[0].revents)
            continue;
        ssize_t wrote = write(STDOUT_FILENO, data.data, MIN_OF(data.len, PIPE_BUF));
        session->has_ended = wrote < 0 && errno != EINTR && errno != EAGAIN;
        bytes_take(&data, (size_t)MAX_OF(wrote, 0), &done);
    }
}

static void send_message(json_t *message, void *session)
{
    AUTO_JSON json_t *owned = message;
    AUTO_FREE char *text = json_compact(owned);
    AUTO_FREE char *line = xasprintf("%s\n", text);

    write_out(session, bytes_of_text(line));
}

static void finish_line(Session *session)
{
    AUTO_MESSAGE Message message = protocol_read(&session->offer, buffer_bytes(&session->line));

    buffer_free(&session->line);
    session->skips_line = false;
    if (message.kind == MESSAGE_ANSWERED)
        send_message(TAKE(message.reply), session);
    else if (message.kind == MESSAGE_CALL)
        workers_call(&session->workers, &message);
    else if (message.kind == MESSAGE_CANCEL)
        workers_cancel(&session->workers, message.request.id);
}

static void add_to_line(Session *session, Bytes part)
{
    if (session->skips_line)
        return;
    buffer_add(&session->line, part.data, part.len);
    if (session->line.len <= MESSAGE_MAX)
        return;
    AUTO_FREE char *text = xasprintf("a message is larger than %lld MiB", MESSAGE_MAX / MIB);
    buffer_free(&session->line);
    session->skips_line = true;
    send_message(protocol_refusal(NULL, text), session);
}

static void read_input(Session *session)
{
    static uint8_t piece[PIECE];
    ssize_t got = read(STDIN_FILENO, piece, sizeof piece);

    if (got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN)) {
        finish_line(session);
        session->has_ended = true;
    }
    for (Bytes rest = { piece, (size_t)MAX_OF(got, 0) }, part = { 0 }; rest.len;) {
        const uint8_t *end = memchr(rest.data, '\n', rest.len);
        bytes_take(&rest, end ? (size_t)(end - rest.data) : rest.len, &part);
        add_to_line(session, part);
        if (bytes_take(&rest, 1, &part))
            finish_line(session);
    }
}

static void serve(Session *session, int64_t renewal_interval)
{
    int64_t renewal_due = deadline_in(renewal_interval);
    Workers *workers = &session->workers;

    while (!session->has_ended && !interrupt_signal()) {
        struct pollfd events[2 + WORKERS_MAX] = { { STDIN_FILENO, POLLIN, 0 },
                                                  { interrupt_fd(), POLLIN, 0 } };
        int64_t due = workers_watch(workers, events + 2);

        poll(events, 2 + workers->count, deadline_poll_ms(MIN_OF(due, renewal_due)));
        workers_serve(workers, events + 2);
        if (events[0].revents)
            read_input(session);
        if (clock_monotonic() >= renewal_due) {
            workers_renew(workers);
            renewal_due = deadline_in(renewal_interval);
        }
    }
}

static bool clean_up(const Bounds *bounds, Workers *workers, Error **err)
{
    bool keeps = bounds->settings->run.keep;

    interrupt_hold();
    workers_cancel_all(workers);
    /* Once at once, and once more for what a worker was still making. */
    bool is_clean = keeps || upkeep_delete_all(bounds, err);
    workers_await_all(workers);
    if (!keeps)
        return upkeep_delete_all(bounds, err) && is_clean;

    AUTO_JSON json_t *kept = roster_list(bounds->roster);
    for (size_t i = 0; i < json_array_size(kept); i++)
        say("kept %s", json_get_text(json_array_get(kept, i), "sandbox_id"));
    return true;
}

static char *instructions_for(const Bounds *bounds)
{
    return xasprintf("These tools work in isolated Linux sandboxes, not on the user's machine. "
                     "Call create_sandbox once, and pass its sandbox_id to the others. %s%s",
                     bounds->settings->run.keep
                         ? ""
                         : "The sandboxes and their files are deleted when this session ends. ",
                     bounds->network);
}

int command_mcp(const Settings *settings, Error **err)
{
    AUTO_BOUNDS Bounds bounds;

    if (!bounds_read(settings, &bounds, err))
        return EXIT_USAGE;
    if (!interrupt_watch(err))
        return EXIT_FAILURE;
    if (isatty(STDIN_FILENO))
        say("waiting for an MCP client's messages; Ctrl-D ends this");

    AUTO_FREE char *instructions = instructions_for(&bounds);
    Session session = { .offer = { instructions, bounds.has_egress },
                        .workers = { &bounds, send_message, .context = &session } };
    serve(&session, settings->run.idle_timeout / RENEWALS_PER_TIMEOUT);
    buffer_free(&session.line);
    if (!clean_up(&bounds, &session.workers, err))
        return EXIT_FAILURE;
    interrupt_pass_on();
    return EXIT_SUCCESS;
}
