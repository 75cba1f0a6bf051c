/* SHA-256, in lower-case hexadecimal. */
#pragma once

#include "base/bytes.h"
#include "template/template.h"

typedef struct {
    char hex[DIGEST_HEX_SIZE];
} Digest;

Digest digest_of(Bytes content);
/* Reads from the descriptor's offset to the end. */
bool digest_of_file(int fd, Digest *out, Error **err);
/* Takes only a whole digest, so the result is safe in a file name. NULL is refused. */
bool digest_parse(const char *text, Digest *out);

typedef struct evp_md_ctx_st Digester;

Digester *digester_new(void);
void digester_add(Digester *digester, Bytes content);
/* Of all that was added, after which it starts anew. */
Digest digester_take(Digester *digester);
void digester_free(Digester **digester);
#define AUTO_DIGESTER __attribute__((cleanup(digester_free)))
