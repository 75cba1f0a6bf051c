#include <errno.h>
#include <poll.h>
#include <string.h>

#include "api/base64.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/interrupt.h"
#include "cli/process/follower.h"
#include "cli/terminal.h"

#define KEEP_ALIVE_INTERVAL (1 * MINUTE)

void follower_free(Follower *follower)
{
    free(follower->id);
    free(follower->last_event_id);
}

static void post_once(Follower *follower, const char *route, const json_t *body)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s%s", follower->sandbox_id, route);
    AUTO_ERROR Error *failure = NULL;
    AUTO_REPLY Reply reply = { 0 };
    Client *client = follower->client;
    Id key = id_new();

    if ((client->relocate && !client->relocate(client, &failure)) ||
        !client_send(client, (Transfer){ "POST", path, .body = body, .idempotency_key = key.text },
                     &reply, &failure))
        log_debug("%s: %s", path, failure->text);
}

void follower_signal(Follower *follower, int number)
{
    AUTO_FREE char *route = xasprintf("/processes/%s:signal", follower->id);
    AUTO_JSON json_t *body = json_pack("{si}", "signal", number);

    post_once(follower, route, body);
}

/* While our own reader stalls, the server may drop the stream and count the sandbox as idle. */
static void keep_alive(Follower *follower)
{
    AUTO_JSON json_t *body = json_pack("{ss}", "timeout", RUN_IDLE_TIMEOUT);

    if (!follower->mode.sandbox_stays)
        post_once(follower, ":set_timeout", body);
}

static void wake_up(int number)
{
    (void)number;
}

/* The descriptor is shared with other processes, so it stays blocking, and an alarm ends the wait.
 * That also catches a signal that came just before the write. */
static ssize_t write_briefly(int fd, Bytes data)
{
    sigaction(SIGALRM, &(struct sigaction){ .sa_handler = wake_up }, NULL);
    alarm(1);
    ssize_t wrote = write(fd, data.data, data.len);
    if (wrote < 0 && errno == EAGAIN)
        fd_wait(fd, POLLOUT, deadline_in(SECOND / 10));
    alarm(0);
    return wrote < 0 && (errno == EINTR || errno == EAGAIN) ? 0 : wrote;
}

bool follower_write(Follower *follower, int fd, Bytes data, Error **err)
{
    int64_t next_sign_of_life = deadline_in(KEEP_ALIVE_INTERVAL);
    Bytes done;

    while (data.len) {
        if (!interrupt_check(err))
            return false;
        ssize_t wrote = write_briefly(fd, data);
        follower->reader_gone = wrote < 0 && errno == EPIPE;
        if (wrote < 0)
            return error_errno(err, "write to standard %s",
                               fd == STDOUT_FILENO ? "output" : "error");
        bytes_take(&data, (size_t)wrote, &done);
        if (clock_monotonic() > next_sign_of_life) {
            keep_alive(follower);
            next_sign_of_life = deadline_in(KEEP_ALIVE_INTERVAL);
        }
    }
    return true;
}

static bool on_output(Follower *follower, int fd, const json_t *frame, Error **err)
{
    const char *encoded = json_get_text(frame, "data_base64");
    int64_t seq = json_get_int(frame, "seq");
    AUTO_BUFFER Buffer data = { 0 };

    if (!follower->only_reads && seq != follower->last_seq + 1)
        return error_set(err, ERR_INTERNAL, "output was lost: piece %lld follows piece %lld",
                         (long long)seq, (long long)follower->last_seq);
    if (!encoded || !base64_decode(bytes_of_text(encoded), &data))
        return error_set(err, ERR_INTERNAL, "the server sent output that is not base64");
    follower->last_seq = seq;
    if (!follower->collector)
        return follower_write(follower, fd, buffer_bytes(&data), err);
    follower->collector->take_output(fd, buffer_bytes(&data), follower->collector->context);
    return true;
}

static bool on_exit_frame(Follower *follower, const json_t *frame, Error **err)
{
    const char *cause = json_get_text(frame, "cause");
    const json_t *code = json_object_get(frame, "exit_code");

    if (follower->only_reads)
        return follower->exited = true;
    if (text_equal(cause, "sandbox_stopped"))
        return error_set(err, ERR_INTERNAL, "the sandbox stopped before the command ended");
    if (!json_is_integer(code) || json_integer_value(code) < 0 || json_integer_value(code) > 255)
        return error_set(err, ERR_INTERNAL, "the server gave no exit code");
    if (text_equal(cause, "timeout"))
        say("the command was killed at its timeout");
    else if (text_equal(cause, "out_of_memory"))
        say("the command was killed: the sandbox ran out of memory (see --memory-mib)");
    follower->exited = true;
    follower->status = (int)json_integer_value(code);
    return true;
}

static bool note_id(Follower *follower, const json_t *holder, const char *key, Error **err)
{
    if (!follower->id)
        follower->id = xstrdup(client_get_id(holder, key, "proc_", err));
    return follower->id != NULL;
}

static void pass_ctrl_c_on(void *follower)
{
    follower_signal(follower, SIGINT);
}

static bool on_start(Follower *follower, const json_t *frame, Error **err)
{
    if (!note_id(follower, frame, "process_id", err))
        return false;
    if (!follower->started && !follower->only_reads)
        interrupt_divert(pass_ctrl_c_on, follower);
    follower->started = true;
    follower->left = follower->mode.detached;
    return !follower->left || error_set(err, ERR_INTERNAL, "detached");
}

static bool on_gap(const Follower *follower, Error **err)
{
    if (follower->only_reads)
        say("%s: the server no longer has some of the output", follower->id);
    return follower->only_reads ||
           error_set(err, ERR_INTERNAL, "output was lost: the server no longer has it");
}

static bool on_frame(Follower *follower, const json_t *frame, Error **err)
{
    const char *type = json_get_text(frame, "type");

    if (!type)
        return error_set(err, ERR_INTERNAL, "the server sent an event that has no type");
    if (text_equal(type, "stdout"))
        return on_output(follower, STDOUT_FILENO, frame, err);
    if (text_equal(type, "stderr"))
        return on_output(follower, STDERR_FILENO, frame, err);
    if (text_equal(type, "process_started"))
        return on_start(follower, frame, err);
    if (text_equal(type, "process_exited"))
        return on_exit_frame(follower, frame, err);
    if (text_equal(type, "resync_required"))
        return on_gap(follower, err);
    /* To a reader, a sandbox that stopped under its command is just the end of the output. */
    if (text_equal(type, "error"))
        return follower->only_reads || client_refusal(frame, 0, err);
    if (follower->only_reads && text_equal(json_get_text(frame, "reason"), "error"))
        return error_set(err, ERR_INTERNAL, "the server cannot read the output");
    return true;
}

bool follower_take_frame(Follower *follower, const json_t *frame, const char *event_id, Error **err)
{
    if (!on_frame(follower, frame, err))
        return false;
    if (follower->collector)
        follower->collector->see_frame(frame, follower->collector->context);
    if (event_id) {
        free(follower->last_event_id);
        follower->last_event_id = xstrdup(event_id);
        follower->failing_since = 0;
    }
    return true;
}

char *follower_new_token(Follower *follower, Error **err)
{
    AUTO_JSON json_t *command = client_call(follower->client, follower->create, err);

    return command && note_id(follower, command, "session_id", err)
               ? xstrdup(client_get_token(command, err))
               : NULL;
}
