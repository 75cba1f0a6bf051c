/* A request's body without its Content-Encoding. */
#pragma once

#include <zlib.h>

#include "http/request.h"

typedef struct {
    HttpRequest *http;
    uint8_t *block; /* NULL where there is nothing to undo */
    z_stream zlib;
    bool is_whole;
} Inflow;

/* Into a zeroed one. */
bool inflow_begin(Inflow *inflow, HttpRequest *http, Error **err);
/* As http_body_next. */
bool inflow_next(Inflow *inflow, Bytes *piece, Error **err);
void inflow_free(Inflow *inflow);
