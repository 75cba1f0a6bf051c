/* Follows a command that takes no input. */
#include <string.h>

#include "cli/events.h"
#include "cli/interrupt.h"
#include "cli/process/follower.h"
#include "cli/terminal.h"

static bool on_event(const char *id, Bytes data, void *follower, Error **err)
{
    AUTO_JSON json_t *frame = json_loadb((const char *)data.data, data.len, 0, NULL);
    return follower_take_frame(follower, frame, id, err);
}

static bool on_bytes(Bytes data, void *reader, Error **err)
{
    return event_reader_feed(reader, data, err);
}

static bool follow(Follower *follower, Transfer transfer, Error **err)
{
    EventReader reader = { .handle = on_event, .context = follower };
    AUTO_REPLY Reply reply = { 0 };
    int64_t began = clock_monotonic();

    transfer.sink = on_bytes;
    transfer.context = &reader;
    bool whole = client_send(follower->client, transfer, &reply, err);
    event_reader_reset(&reader);
    /* A stream that stood for a while has worked, even if the command was silent. */
    if (reply.streamed && clock_monotonic() - began > SECOND)
        follower->failing_since = 0;
    if (!follower->exited && !follower->left)
        return whole && error_set(err, ERR_UNAVAILABLE, "the stream ended before the command did");
    error_clear(err);
    return true;
}

static bool attach(Follower *follower, Error **err)
{
    AUTO_FREE char *token = follower_new_token(follower, err);
    if (!token)
        return false;
    AUTO_FREE char *url =
        xasprintf("%s/v1/sessions/%s/events", follower->client->endpoint.data_url, follower->id);

    return follow(follower,
                  (Transfer){ "GET", url, token, .last_event_id = follower->last_event_id }, err);
}

/* The API gives a command's stream to nobody else while a WebSocket has it. */
static bool attach_when_free(Follower *follower, Error **err)
{
    for (bool has_said = false; !attach(follower, err); has_said = true) {
        if (!follower->only_reads || (*err)->kind != ERR_UNAVAILABLE ||
            !strstr((*err)->text, "(conflict)"))
            return false;
        if (!has_said)
            say("%s is attached elsewhere; its output follows once that ends", follower->id);
        if (!interrupt_sleep(SECOND, err))
            return false;
    }
    return true;
}

bool follow_events(Follower *follower, Error **err)
{
    bool done = follower->only_reads ? attach_when_free(follower, err)
                                     : follow(follower, follower->create, err);

    while (!done && client_retry(follower->client, &follower->failing_since, err))
        done = attach_when_free(follower, err);
    if (done)
        error_clear(err);
    return done;
}
