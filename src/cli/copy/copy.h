/* Copies between this host and a sandbox, by the rules of `docker cp`. */
#pragma once

#include "cli/client.h"

typedef struct {
    Client *client;
    const char *sandbox_id;
    const char *user;  /* who reads or writes in the guest; NULL for the sandbox's own */
    const char *guest; /* a relative path starts from that user's home */
    const char *host;  /* "-" is a tar on standard input or output */
    bool follows;      /* a source that is a symbolic link stands for what it names */
    /* A directory becomes the target, also one that exists, and the guest gets missing parents. */
    bool exact;
    bool quiet;
} Copy;

/* Where a download goes. Opened before anything is written, so that no link which one download
 * brings can redirect the next. */
typedef struct {
    int parent;
    char *name; /* "." for a path that can only be a directory */
    bool must_be_directory;
} HostTarget;

/* Free it either way. */
bool host_target_open(HostTarget *target, const char *path, Error **err);
void host_target_free(HostTarget *target);
#define AUTO_HOST_TARGET __attribute__((cleanup(host_target_free)))

bool copy_in(const Copy *copy, Error **err);
bool copy_out(const Copy *copy, const HostTarget *target, Error **err);
bool copy_out_as_tar(const Copy *copy, Error **err);
