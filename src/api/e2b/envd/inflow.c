#include "api/e2b/envd/inflow.h"

#include <string.h>

enum { BLOCK = 128 << 10, GZIP_WINDOW = MAX_WBITS + 16 };

bool inflow_begin(Inflow *inflow, HttpRequest *http, Error **err)
{
    const char *encoding = http_header(http, "Content-Encoding") ?: "identity";

    inflow->http = http;
    if (strcasecmp(encoding, "identity") == 0)
        return true;
    if (strcasecmp(encoding, "gzip") != 0)
        return error_set(err, ERR_INVALID, "an upload is plain or in gzip");
    inflow->block = xrealloc(NULL, 1, BLOCK);
    return inflateInit2(&inflow->zlib, GZIP_WINDOW) == Z_OK ||
           error_set(err, ERR_INTERNAL, "start zlib");
}

bool inflow_next(Inflow *inflow, Bytes *piece, Error **err)
{
    z_stream *zlib = &inflow->zlib;

    if (!inflow->block)
        return http_body_next(inflow->http, INT64_MAX, piece, err);
    for (;;) {
        /* Another member may follow. */
        if (inflow->is_whole && zlib->avail_in)
            inflateReset(zlib);
        zlib->next_out = inflow->block;
        zlib->avail_out = BLOCK;
        int result = inflate(zlib, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            return error_set(err, ERR_INVALID, "the upload is not valid gzip: %s", zlib->msg ?: "");
        inflow->is_whole = result == Z_STREAM_END;
        *piece = (Bytes){ inflow->block, BLOCK - zlib->avail_out };
        if (piece->len)
            return true;
        if (zlib->avail_in)
            continue;
        if (!http_body_next(inflow->http, INT64_MAX, piece, err))
            return false;
        if (!piece->len)
            return inflow->is_whole ||
                   error_set(err, ERR_INVALID, "the upload's gzip is cut short");
        zlib->next_in = (uint8_t *)piece->data;
        zlib->avail_in = (unsigned)piece->len;
    }
}

void inflow_free(Inflow *inflow)
{
    if (inflow->block)
        inflateEnd(&inflow->zlib);
    free(inflow->block);
}
