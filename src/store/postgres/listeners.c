#include <string.h>

#include "base/thread.h"
#include "store/postgres/postgres.h"

enum { BACKLOG_MAX = 10000 };

typedef struct Listener {
    struct Listener *next;
    char *channel;
    void (*heard)(const char *payload, void *context);
    void *context;
    bool has_missed;
} Listener;

struct Listeners {
    pthread_t thread;
    pthread_mutex_t mutex; /* guards all that follows */
    pthread_cond_t changed;
    Listener *first;
    const Listener *called;
    json_t *backlog;
    bool has_news;
    bool stopping;
};

/* Lets go of the mutex meanwhile. */
static void call(Listeners *listeners, const Listener *listener, const char *payload)
{
    listeners->called = listener;
    pthread_mutex_unlock(&listeners->mutex);
    listener->heard(payload, listener->context);
    pthread_mutex_lock(&listeners->mutex);
    listeners->called = NULL;
    pthread_cond_broadcast(&listeners->changed);
}

/* With a NULL message, only tells those that have missed something. */
static void deliver(Listeners *listeners, const char *message)
{
    for (Listener *listener = listeners->first; listener; listener = listener->next) {
        size_t len = strlen(listener->channel);
        if (listener->has_missed) {
            listener->has_missed = false;
            call(listeners, listener, NULL);
        }
        if (message && strncmp(message, listener->channel, len) == 0 && message[len] == ' ')
            call(listeners, listener, message + len + 1);
    }
}

static void *run_deliveries(void *argument)
{
    Listeners *listeners = argument;

    LOCK_SCOPE(&listeners->mutex);
    while (!listeners->stopping) {
        if (!listeners->has_news) {
            pthread_cond_wait(&listeners->changed, &listeners->mutex);
            continue;
        }
        AUTO_JSON json_t *messages = listeners->backlog;
        listeners->backlog = json_array();
        listeners->has_news = false;
        deliver(listeners, NULL);
        for (size_t i = 0; i < json_array_size(messages); i++)
            deliver(listeners, json_string_value(json_array_get(messages, i)));
    }
    return NULL;
}

Listeners *pg_listeners_start(Error **err)
{
    AUTO_FREE Listeners *listeners = xcalloc(1, sizeof *listeners);

    *listeners = (Listeners){
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .backlog = json_array(),
    };
    if (thread_start("db-listeners", run_deliveries, listeners, &listeners->thread, err))
        return TAKE(listeners);
    json_decref(listeners->backlog);
    return NULL;
}

static void announce(Listeners *listeners)
{
    listeners->has_news = true;
    pthread_cond_broadcast(&listeners->changed);
}

void pg_listeners_add(Listeners *listeners, const char *channel,
                      void (*heard)(const char *payload, void *context), void *context)
{
    Listener *listener = xcalloc(1, sizeof *listener);

    LOCK_SCOPE(&listeners->mutex);
    *listener = (Listener){ listeners->first, xstrdup(channel), heard, context, true };
    listeners->first = listener;
    announce(listeners);
}

static void unlink_listener(Listener **place)
{
    Listener *listener = *place;

    *place = listener->next;
    free(listener->channel);
    free(listener);
}

void pg_listeners_remove(Listeners *listeners, const void *context)
{
    LOCK_SCOPE(&listeners->mutex);
    while (listeners->called && listeners->called->context == context)
        pthread_cond_wait(&listeners->changed, &listeners->mutex);
    for (Listener **place = &listeners->first; *place;) {
        if ((*place)->context == context)
            unlink_listener(place);
        else
            place = &(*place)->next;
    }
}

void pg_listeners_tell(Listeners *listeners, const char *message)
{
    LOCK_SCOPE(&listeners->mutex);
    if (message && json_array_size(listeners->backlog) < BACKLOG_MAX) {
        json_array_append_new(listeners->backlog, json_text(message));
    } else {
        for (Listener *listener = listeners->first; listener; listener = listener->next)
            listener->has_missed = true;
    }
    announce(listeners);
}

void pg_listeners_stop(Listeners *listeners)
{
    if (!listeners)
        return;
    pthread_mutex_lock(&listeners->mutex);
    listeners->stopping = true;
    announce(listeners);
    pthread_mutex_unlock(&listeners->mutex);
    pthread_join(listeners->thread, NULL);
    while (listeners->first)
        unlink_listener(&listeners->first);
    json_decref(listeners->backlog);
    free(listeners);
}
