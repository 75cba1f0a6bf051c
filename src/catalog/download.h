/* One file over HTTP or HTTPS, into memory. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Follows a few redirects, but never to another scheme, except from HTTP to HTTPS. */
bool download(const char *url, size_t max, Buffer *out, Error **err);
