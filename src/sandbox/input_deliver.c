#include <poll.h>

#include "base/file.h"
#include "base/thread.h"
#include "sandbox/input.h"

#define GLANCE (250 * MILLISECOND)

/* A newer channel would cut off the one whose data is still on its way. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    json_t *taken; /* by a command's id */
} turns = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL };

static bool take_turn(Id id)
{
    LOCK_SCOPE(&turns.lock);
    int64_t deadline = deadline_in(GLANCE);

    turns.taken = turns.taken ?: json_object();
    while (json_object_get(turns.taken, id.text)) {
        if (!cond_wait_until(&turns.changed, &turns.lock, deadline))
            return false;
    }
    return json_object_set_new(turns.taken, id.text, json_true()) == 0;
}

static void end_turn(Id id)
{
    LOCK_SCOPE(&turns.lock);
    json_object_del(turns.taken, id.text);
    pthread_cond_broadcast(&turns.changed);
}

static bool give_up(Error **err)
{
    return error_set(err, ERR_UNAVAILABLE, "the process has not taken all of the input");
}

static bool deliver(Input *input, bool (*is_abandoned)(void *context), void *context, Error **err)
{
    InputPiece taken;

    for (;;) {
        int event = input_pump(input, err);
        if (input_next_taken(input, &taken)) {
            error_clear(err);
            return true;
        }
        if (event < 0)
            return false;
        fd_wait(event, POLLIN, deadline_in(GLANCE));
        if (is_abandoned(context))
            return give_up(err);
    }
}

bool input_deliver(Service *service, const CommandRecord *command, Bytes data, bool is_end,
                   bool (*is_abandoned)(void *context), void *context, Error **err)
{
    while (!take_turn(command->id)) {
        if (is_abandoned(context))
            return give_up(err);
    }
    Input *input = input_open(service, command, err);
    bool is_delivered = input && input_add(input, (InputPiece){ .is_end = is_end }, data) &&
                        deliver(input, is_abandoned, context, err);

    input_close(&input);
    end_turn(command->id);
    return is_delivered;
}
