/* How far requests have come, for logs and metrics. Any thread may ask. */
#pragma once

#include "http/request.h"

/* 0 until the reply has begun. */
int http_reply_status(const HttpRequest *request);
/* When it did, on the monotonic clock. */
int64_t http_reply_time(const HttpRequest *request);
/* Of all the servers of this process. */
size_t http_connection_count(void);

/* For this folder. */
void progress_note_reply(HttpRequest *request, int status);
void progress_note_connections(int change);
