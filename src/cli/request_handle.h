/* A libcurl handle, set up alike for a transfer and a tunnel, whose waits a signal cuts short. */
#pragma once

#include <curl/curl.h>

#include "base/error.h"

typedef struct {
    const char *url; /* borrowed */
    CURLM *multi;
    CURL *curl;
    int64_t deadline;
    bool has_ended;
    CURLcode result;
    char detail[CURL_ERROR_SIZE];
} RequestHandle;

/* Free it either way, and do not move it. */
bool request_handle_open(RequestHandle *handle, const char *url, Error **err);
void request_handle_free(RequestHandle *handle);
/* Does what can be done now. */
void request_handle_advance(RequestHandle *handle);
/* Until there is more to do. False at a signal or past the deadline. */
bool request_handle_wait(RequestHandle *handle, Error **err);
/* Once it has ended: whether well. */
bool request_handle_check(const RequestHandle *handle, Error **err);
