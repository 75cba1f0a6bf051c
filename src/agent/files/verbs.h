/* What a worker does for each FileVerb. It is the requested user by then, in that user's home. */
#pragma once

#include "agent/files/job.h"
#include "agent/files/paths.h"

typedef bool Verb(Job *job);

/* entries.c */
Verb verb_stat, verb_list, verb_make_directory, verb_remove, verb_rename;
bool open_asked_directory(Job *job, Listing *out);
/* read.c */
Verb verb_read;
bool require_regular(Job *job, const char *path, mode_t mode);
/* write.c */
Verb verb_write;
/* pack.c */
Verb verb_pack;
/* unpack.c */
Verb verb_unpack;
/* watch.c */
Verb verb_watch;
/* For the errno of a watcher. */
bool fail_to_watch(Job *job, const char *path);
