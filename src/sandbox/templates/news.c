/* Following what other nodes do to tags. */
#include "base/log.h"
#include "sandbox/templates/inside.h"

#define CHANNEL "templates"
#define TAGGED "tagged"
#define REMOVED "removed"

bool news_announce(Service *service, bool is_removal, Error **err)
{
    return db_notify(service->db, CHANNEL, is_removal ? REMOVED : TAGGED, err);
}

static void hear(const char *payload, void *context)
{
    TemplateNews *news = context;
    LOCK_SCOPE(&news->lock);

    news->has_any = true;
    news->has_removal |= !text_equal(payload, TAGGED);
    pthread_cond_signal(&news->changed);
}

/* Gives whether something was removed. */
static bool await_news(TemplateNews *news)
{
    LOCK_SCOPE(&news->lock);

    while (!news->has_any)
        pthread_cond_wait(&news->changed, &news->lock);
    bool has_removal = news->has_removal;
    news->has_any = news->has_removal = false;
    return has_removal;
}

/* A thread of its own, since a pool may keep it waiting for a machine. */
static void *follow(void *argument)
{
    Service *service = argument;

    for (;;) {
        bool has_removal = await_news(&service->library->news);
        if (service->stopping)
            return NULL;
        tag_pools_update(service);
        if (has_removal)
            library_free_unused(service);
    }
}

void news_follow(Service *service)
{
    TemplateNews *news = &service->library->news;
    AUTO_ERROR Error *failure = NULL;

    if (!service->vault || atomic_exchange(&news->is_followed, true))
        return;
    if (thread_start("templates", follow, service, NULL, &failure))
        db_listen(service->db, CHANNEL, hear, news);
    else
        log_warning("follow other nodes' templates: %s", failure->text);
}
