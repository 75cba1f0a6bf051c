/* multipart/form-data, as it arrives and in bounded memory. No I/O. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { MULTIPART_HEAD_MAX = 32 << 10 };

typedef struct {
    Buffer delimiter;
    Buffer input;
    size_t spent; /* of the input */
    size_t skipped;
    enum { MULTIPART_IN_PREAMBLE, MULTIPART_IN_HEAD, MULTIPART_IN_BODY, MULTIPART_AT_END } place;
    char *name; /* these two of the part at hand; each may be NULL */
    char *filename;
} Multipart;

typedef enum {
    MULTIPART_NEEDS_MORE,
    MULTIPART_PART, /* one begins, and any before it is whole */
    MULTIPART_DATA,
    MULTIPART_END,
    MULTIPART_BROKEN,
} MultipartEvent;

/* Into a zeroed one. */
bool multipart_begin(Multipart *parser, const char *content_type, Error **err);
void multipart_free(Multipart *parser);
#define AUTO_MULTIPART __attribute__((cleanup(multipart_free)))

void multipart_add(Multipart *parser, Bytes piece);
/* The data lasts until the next call of either function. */
MultipartEvent multipart_next(Multipart *parser, Bytes *data, Error **err);
