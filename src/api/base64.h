/* The standard alphabet, with padding. */
#pragma once

#include "base/buffer.h"

/* How many bytes at the start are digits and then padding. */
size_t base64_span(Bytes text);
/* Appends what the text encodes. False, with nothing added, if it holds anything else. */
bool base64_decode(Bytes text, Buffer *out);
void base64_encode(Bytes data, Buffer *out);
