/* Secrets come from standard input, so that no history or process list has them. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* One line of up to `max` bytes, without its end. A terminal gets the prompt, and shows no echo. */
bool unseen_input_read(const char *prompt, size_t max, Buffer *out, Error **err);
