/* The events that the server has yet to collect. Any thread may call. */
#pragma once

#include "gateway/process/site.h"
#include "gateway/ruling.h"

/* Different ones for one sandbox, between two collections. */
enum { PENDING_EVENTS_MAX = 128 };

/* What went against a connection, other than its policy. */
typedef struct {
    bool is_denial; /* or else it was allowed, and failed */
    const char *reason;
    const char *hint;
} Trouble;

EventLog *event_log_new(void);
/* `trouble` and `credential_rule` may be NULL. */
void event_log_add(EventLog *log, Id sandbox, const Ruling *ruling, const Trouble *trouble,
                   const char *credential_rule);
/* The answer to "collect". */
json_t *event_log_take(EventLog *log);
