/* JSON that a person has written. */
#pragma once

#include "base/bytes.h"
#include "base/json.h"

/* Without the byte order mark that some editors put first. */
Bytes json_input_without_mark(Bytes text);
/* An object, in UTF-8 and with no key twice. The error names the line. NULL on failure. */
json_t *json_input_read(int fd, Error **err);
