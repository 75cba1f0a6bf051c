/* What this folder's files share. A handler's context is the Service. */
#pragma once

#include "api/call.h"
#include "sandbox/leases.h"
#include "sandbox/sandboxes.h"

/* The lowest that makes the clients use all that is served here. */
#define ENVD_VERSION "0.6.4"
#define TIMEOUT_SECONDS_MAX (100LL * 365 * 24 * 3600)
/* How long a wait may last before it looks whether the client is still there. */
#define E2B_GLANCE (500 * MILLISECOND)

enum { ENVD_PORT = 49983, E2B_NAME_MAX = 400 };

typedef bool E2bHandler(ApiCall *call, Error **err);

/* calls.c */

/* With or without hyphens. */
bool e2b_parse_id(const char *text, Id *out);
/* The route's {sandbox_id}. */
bool e2b_sandbox(const ApiCall *call, SandboxView *out, Error **err);
bool e2b_is_abandoned(void *call);
/* Waits for an operation to succeed. `done` may be NULL. */
bool e2b_await(ApiCall *call, Accepted accepted, OperationRecord *done, Error **err);
/* The same for one that it submits. It sets the ids. */
bool e2b_operate(ApiCall *call, Id sandbox_id, OperationRecord wanted, OperationRecord *done,
                 Error **err);
/* The member `timeout`, in nanoseconds and at least one. A `usual` of -1 requires it. */
bool e2b_read_timeout(const Fields *body, int64_t usual_seconds, int64_t *out, Error **err);
/* A number in the query. If it is missing, *out stays. */
bool e2b_query_number(const ApiCall *call, const char *key, int64_t max, int64_t *out, Error **err);
bool e2b_read_limit(const ApiCall *call, size_t *out, Error **err);
/* Refuses the member unless it is missing, null or empty. */
bool e2b_refuse_member(const Fields *in, const char *key, const char *what, Error **err);
/* Always false. */
bool e2b_lacks(const char *what, Error **err);
/* 200 with the first `limit` items; if there are more, the last one's `key` is the next token. It
 * takes the items. */
bool e2b_reply_page(ApiCall *call, json_t *items, size_t limit, const char *key);

/* names.c. E2B's tag "default" is Berth's "latest". */

/* [NAMESPACE/]NAME[:TAG] */
bool e2b_parse_template(const char *text, TemplateReference *out, Error **err);
const char *e2b_tag_in(const char *tag);
const char *e2b_tag_out(const char *tag);
/* NAME:TAG or NAME@sha256:HEX, for the caller to free. */
char *e2b_spell_reference(const TemplateReference *reference);
/* As templates_look_up, with "reference" added. The tag may also be a build's id. */
json_t *e2b_find_template(const ApiCall *call, const char *text, Error **err);
/* The label of the snapshots that have this id. The caller frees. */
char *e2b_snapshot_label(const char *id);

/* tokens.c. A token holds the ids of its sandbox and of the key that asked for it, and lasts as
 * long as both. */

typedef enum { TOKEN_ACCESS, TOKEN_TRAFFIC } TokenUse;
typedef struct {
    Id sandbox_id;
    Id key_id;
} TokenClaim;
Token e2b_token(const ApiCall *call, TokenUse use, Id sandbox_id);
/* No ids unless this server made it. The key may have ended since. Accepts NULL. */
TokenClaim e2b_token_claim(const Api *api, TokenUse use, const char *token);
/* The same for the token that made the query's signature. Without an id it tries each sandbox. */
TokenClaim e2b_signature_claim(const ApiCall *call, Id sandbox_id);
/* A tag in hex that only this server can make. */
Token e2b_sign(const Api *api, const char *text);
/* In constant time. `given` may be NULL. */
bool e2b_same_secret(const char *given, const char *right);

/* views.c */

typedef enum { E2B_GONE, E2B_RUNNING, E2B_PAUSED } E2bState;
E2bState e2b_state(const SandboxRecord *record);
/* What lets a client in. */
json_t *e2b_access_view(const ApiCall *call, const SandboxRecord *record);
json_t *e2b_listed_view(const SandboxView *view);
json_t *e2b_detail_view(const ApiCall *call, const SandboxView *view);
/* Text, whatever the value's type. */
json_t *e2b_metadata_text(const json_t *value);
/* Those that E2B promises to every process. */
json_t *e2b_variables(const SandboxRecord *record);

/* network.c */

/* A policy in SPACE's shape, from `network` and the member `allow_internet_access` of `beside`. */
json_t *e2b_read_egress(const ApiCall *call, const Fields *network, const Fields *beside,
                        Error **err);
bool e2b_asks_for_egress(const Fields *network, const Fields *beside);
bool e2b_is_closed(const json_t *policy);
bool e2b_allows_everything(const Fields *network);
/* For a record's `traffic`. */
json_t *e2b_read_traffic(const Fields *network, Error **err);
/* Adds `network` and `allowInternetAccess`. */
void e2b_add_network_view(const ApiCall *call, const SandboxRecord *record, json_t *view);

/* create_route.c, sandbox_routes.c, list_routes.c, observe_routes.c */
E2bHandler e2b_create, e2b_get, e2b_kill, e2b_connect, e2b_pause, e2b_set_timeout, e2b_refresh,
    e2b_set_retention, e2b_set_network, e2b_fork, e2b_list, e2b_list_running, e2b_metrics, e2b_logs;
/* snapshot_routes.c, template_routes.c, build_routes.c */
E2bHandler e2b_take_snapshot, e2b_list_snapshots, e2b_list_templates, e2b_get_template,
    e2b_find_alias, e2b_delete_template, e2b_publish, e2b_list_tags, e2b_add_tags, e2b_remove_tags,
    e2b_list_builds, e2b_reserve_build, e2b_link_upload, e2b_upload, e2b_start_build,
    e2b_build_status;
/* All with that id. None is ERR_NOT_FOUND. */
bool e2b_delete_snapshots(const ApiCall *call, const char *id, Error **err);
const char *e2b_build_state(const json_t *record);
/* The member `tags`, each as NAME:TAG. */
json_t *e2b_read_tags(const Fields *body, FieldNeed need, const char *name, Error **err);

/* build_order.c */

/* The name of the upload for a COPY's files. */
Id e2b_upload_id(const char *template, const char *files_hash);
/* From the request that starts a build, and the note of its reservation. */
json_t *e2b_read_order(const ApiCall *call, const Fields *body, json_t *note, Error **err);

/* gate.c */
void e2b_add_gate(Api *api, Service *service);
/* The name in Authorization: Basic, for the caller to free; or NULL. */
char *e2b_basic_user(const HttpRequest *request);
/* Whether the sandbox runs, or with `may_wake` will on access. If not, it is ERR_UNAVAILABLE. */
bool e2b_check_up(const ApiCall *call, Id id, bool may_wake, SandboxView *view, Error **err);
