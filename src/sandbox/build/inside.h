/* Builds, for src/sandbox/ alone. */
#pragma once

#include "sandbox/build/builds.h"
#include "sandbox/files.h"
#include "sandbox/templates/inside.h"
#include "template/dockerfile/scope.h"
#include "template/tar_index.h"

/* How often a wait looks whether the build should stop. */
#define BUILD_GLANCE (100 * MILLISECOND)

typedef struct Build {
    Service *service;
    Id id;
    Id org_id;
    json_t *order;
    int upload; /* or -1 */
    int log;
    int64_t deadline;
    atomic_bool is_canceled;
    json_t *held; /* digests, which it lets go of at its end */
    int64_t steps;
    int64_t cached_steps;
    bool log_is_full;
    bool log_is_mid_line;
    bool is_forced;
    int *contexts; /* one for each of the order's "uploads", or -1 */

    /* Under the lock. */
    json_t *record;
    int64_t log_size;
    bool is_running;
    struct Build *next;
} Build;

typedef struct KeptUpload KeptUpload;

struct Builds {
    int logs_dir;
    pthread_mutex_t start_lock; /* so that a twin of a request finds its build; before the other */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Build *open; /* the oldest first */
    KeptUpload *uploads;
};

/* builds.c */

/* After recovery: fails the builds of an earlier server, and deletes their sandboxes. */
bool builds_open(Service *service, Error **err);
/* With no id, of all organizations. */
size_t builds_count_open(Service *service, Id org_id);

/* uploads.c */

/* Its file, or -1. */
int uploads_take(Service *service, Id org_id, Id id, Error **err);
void uploads_expire(Service *service);

/* step_context.c */

bool contexts_take(Build *build, Error **err);
void contexts_free(Build *build);
/* If the instruction has a context of its own, makes that the build's upload and reads its index.
 */
bool context_choose(Build *build, const json_t *instruction, TarIndex *index, Error **err);

/* job.c */

void build_log(Build *build, Bytes text);
PRINTF_LIKE(2) void build_say(Build *build, const char *format, ...);
/* False once it is canceled or overdue, or the server stops. */
bool build_goes_on(const Build *build, Error **err);
bool build_has_stopped(void *build);
/* Takes over the hold on a template, which may be NULL. */
const Template *build_keep(Build *build, const Template *template);
/* What the order asks for, ready to be tagged. */
const Template *build_make(Build *build, Error **err);
/* What the build's sandboxes, and its downloads, start out as. */
SandboxRecord build_sandbox_record(const Build *build);

/* workshop.c */

typedef struct {
    Build *build;
    Id jail;
    bool is_lent; /* the gateway serves it */
    int input;
    int log;
    int report;
    int product;
    Id product_name;
} Workshop;

#define WORKSHOP_INIT(of)                                                                          \
    {                                                                                              \
        .build = (of), .input = -1, .log = -1, .report = -1, .product = -1                         \
    }

/* Takes the order. With an `input` of -1 it reads what workshop_feed gives. `policy` is for
 * WORKSHOP_BEHIND_GATEWAY. */
bool workshop_start(Workshop *workshop, json_t *order, int input, WorkshopNetwork network,
                    SandboxRecord *policy, Error **err);
/* False, with no error, once it has stopped reading: its report then says why. */
bool workshop_feed(Workshop *workshop, Bytes data, Error **err);
/* The report. By then the jail has ended, and nothing else can write the product. */
json_t *workshop_finish(Workshop *workshop, Error **err);
void workshop_free(Workshop *workshop);
#define AUTO_WORKSHOP __attribute__((cleanup(workshop_free)))

/* images.c. The build holds what these give. */

/* From a registry; with `may_reuse`, as an earlier build got it. */
const Template *image_pull(Build *build, const char *reference, bool may_reuse, Error **err);
/* From the upload. */
const Template *image_load(Build *build, Error **err);
/* What FROM means by that: nothing, a template, or else an image. */
const Template *image_find(Build *build, const char *reference, Error **err);
/* Of the files of a sandbox. */
const Template *image_export(Build *build, const FileAccess *access, json_t *config, Error **err);

/* stage.c */

/* A root on its way: a template, and the changes of the steps so far. */
typedef struct {
    Build *build;
    const Template *base;
    Id snapshot; /* after the last step, if there was one */
    Id sandbox;  /* while one has that state */
    Scope scope;
} BuildStage;

typedef bool StepWork(BuildStage *stage, void *context, Error **err);

/* Names its files. The caller frees. */
char *stage_key(const BuildStage *stage);
/* Does the work in a sandbox, unless the cache has what `description` made of the same files. It
 * takes the description. */
bool stage_step(BuildStage *stage, json_t *description, StepWork *work, void *context, Error **err);
/* Starts its sandbox if need be, and gives root's access to that. */
bool stage_access(BuildStage *stage, FileAccess *out, Error **err);
/* Deletes its sandbox, with all that still runs there. */
void stage_rest(BuildStage *stage);

/* run.c */
bool step_run(BuildStage *stage, const json_t *instruction, Error **err);

/* copy.c */

/* COPY or ADD, from that stage or else from the context. */
bool step_copy(BuildStage *stage, const json_t *instruction, BuildStage *from,
               const TarIndex *context, Error **err);
/* Makes the working directory. */
bool step_workdir(BuildStage *stage, Error **err);
/* The same as a part of other work, since a step may have removed it. */
bool stage_make_workdir(BuildStage *stage, const char *owner, Error **err);

/* sources.c */

/* A file, or a directory's content, in a file of the host's. */
typedef struct Source {
    int file;
    const IndexEntry *top;
    const IndexEntry *end;
    char *name; /* for a file that goes into a directory */
    bool keeps_owners;
    bool may_be_archive;
    TarIndex own_index;
    IndexEntry own_entry;
    bool owns_file;
    struct Source *next;
} Source;

void sources_free(Source **list);
#define AUTO_SOURCES __attribute__((cleanup(sources_free)))

/* Each appends to the list. */
bool sources_from_context(Source **list, const Build *build, const TarIndex *context,
                          const char *pattern, Error **err);
bool source_from_text(Source **list, const char *name, const char *text, Error **err);
bool source_from_url(Source **list, Build *build, const char *url, const char *checksum,
                     Error **err);
bool source_from_stage(Source **list, BuildStage *stage, const char *path, Error **err);
/* Appends its content if it is a tar, compressed or not; else nothing. */
bool source_unpacked(Source **list, Build *build, const Source *archive, Error **err);
/* The paths in that stage which the pattern matches. */
json_t *sources_match_in_stage(BuildStage *stage, const char *pattern, Error **err);
/* Of names, modes and content, but not of times. */
bool sources_digest(const Source *list, const Build *build, Digest *out, Error **err);

/* dockerfile.c */

/* A template with the target stage's files. *config gets that stage's configuration. */
const Template *dockerfile_build(Build *build, json_t **config, Error **err);
