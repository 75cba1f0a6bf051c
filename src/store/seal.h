/* Encryption of single values, under a key that is kept apart from the records. `label` names the
 * value's place, so that it opens nowhere else. */
#pragma once

#include "base/buffer.h"
#include "store/secret.h"

/* Text that starts with its format. The caller frees. */
char *seal(const Secret *key, const char *label, Bytes plain);
/* Appends. Another key, or damage, is ERR_PRECONDITION. */
bool unseal(const Secret *key, const char *label, const char *sealed, Buffer *out, Error **err);
/* Equal for equal values, and of no use for guessing one without the key. The caller frees. */
char *seal_fingerprint(const Secret *key, Bytes plain);

/* Reads the key's file, or makes it, for its owner alone. */
bool seal_key_provide(int dir, const char *name, Secret *out, Error **err);
