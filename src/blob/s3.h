/* The few requests that Berth makes of S3, signed, on kept connections, with bounded retries.
 * An outage is ERR_UNAVAILABLE, a missing object ERR_NOT_FOUND, and any refusal ERR_FORBIDDEN.
 * Keys are relative to the URL's prefix, and hold nothing that needs escaping but slashes. */
#pragma once

#include "blob/blob.h"

typedef struct S3 S3;

S3 *s3_open(const BlobConfig *config, Error **err);
void s3_close(S3 *s3);

bool s3_put(S3 *s3, const char *key, Bytes content, Error **err);
/* An object of more than `max` bytes is ERR_TOO_LARGE. */
bool s3_get(S3 *s3, const char *key, size_t max, Buffer *out, Error **err);
/* Up to its first `len` bytes. */
bool s3_get_start(S3 *s3, const char *key, size_t len, Buffer *out, Error **err);
/* A missing one is fine. */
bool s3_delete(S3 *s3, const char *key, Error **err);
/* One page of the names in `folder` that sort after `after`, as an array that is empty at the end.
 */
json_t *s3_list(S3 *s3, const char *folder, const char *after, Error **err);

/* Whether the latest attempt failed. */
bool s3_is_failing(const S3 *s3);
/* Fills in the traffic. */
void s3_count(const S3 *s3, BlobCounts *counts);
