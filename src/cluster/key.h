/* The one secret that all nodes share, and what is derived from it. */
#pragma once

#include "auth/bootstrap.h"
#include "store/secret.h"

enum { CLUSTER_KEY_MIN = 32, CLUSTER_KEY_MAX = 4096 };

/* Blanks and line ends around it do not count. */
bool cluster_key_read(const char *path, Secret *out, Error **err);
/* `purpose` is "chunks", "seal" or "tls". These words are part of the stored formats. */
Secret cluster_key_derive(const Secret *key, const char *purpose);
Credentials cluster_key_credentials(const Secret *key);
/* The key of the stored secrets, which the database holds under the cluster's. *seal_key is what it
 * becomes if there is none yet. Another cluster's key is ERR_PRECONDITION. */
bool cluster_key_unlock(const Secret *key, Db *db, Secret *seal_key, Error **err);
