/* Sandboxes and their operations, as the APIs use them. */
#pragma once

#include "sandbox/records.h"
#include "sandbox/search.h"
#include "sandbox/service.h"
#include "store/idempotency.h"

enum { QUEUED_OPERATIONS_MAX = 256, FORK_CHILDREN_MAX = 1000 };

typedef struct {
    Id operation_id;
    Id sandbox_id;
} Accepted;

/* operations.c. An accepted operation is durable, and ends even across a crash. */

/* Of `wanted` it reads what a request can say, and of `how` the runtime and the snapshot. */
bool operations_create(Service *service, const SandboxRecord *wanted, const OperationRecord *how,
                       const Idempotency *idempotency, Accepted *out, Error **err);
/* Of `wanted` it reads org_id, sandbox_id, the action and its arguments. Whether the sandbox's
 * state allows it shows only when its turn comes. */
bool operations_submit(Service *service, const OperationRecord *wanted,
                       const Idempotency *idempotency, Accepted *out, Error **err);
/* Waits for its end, but not past the deadline; 0 does not wait. */
bool operations_get(Service *service, Id org_id, Id id, int64_t deadline, OperationRecord *out,
                    Error **err);
/* Newest first. */
bool operations_list(Service *service, Id org_id, Id sandbox_id, size_t limit, RecordVisitor *visit,
                     void *context, Error **err);

/* Rows of {position, operation_id, sequence, type, action, state, created_at}, oldest first. With
 * an operation, its events after the sequence number `after`; with no id, all of the sandbox's
 * after that position. Waits until the deadline for there to be any. */
json_t *operations_events(Service *service, Id sandbox_id, Id operation_id, int64_t after,
                          size_t limit, int64_t deadline, Error **err);

/* sandboxes.c */

/* The record has the state that the sandbox shows now. */
typedef struct {
    SandboxRecord record;
    int64_t expires_at; /* when the idle policy next acts */
} SandboxView;

void sandbox_view_free(SandboxView *view);
#define AUTO_SANDBOX_VIEW __attribute__((cleanup(sandbox_view_free)))

bool sandboxes_get(Service *service, Id org_id, Id id, SandboxView *out, Error **err);
/* These two are for a caller whose token names no organization. The second may give no id. */
bool sandboxes_find_owner(Service *service, Id id, Id *org_id);
Id sandboxes_search(Service *service, bool (*fits)(Id id, void *context), void *context);
/* Whether it is the audience's organization's, and yet not for the audience to see. Also once
 * deleted. Where the records cannot tell, it is, and `err` says why. */
bool sandboxes_is_hidden(Service *service, Audience audience, Id id, Error **err);
/* The variables that each of its commands gets. */
json_t *sandboxes_environment(Service *service, const SandboxRecord *record);
/* Also a deleted one, for as long as its record is kept. */
bool sandboxes_recall(Service *service, Id org_id, Id id, SandboxView *out, Error **err);
/* Gives `visit` each SandboxView that may fit. */
bool sandboxes_list(Service *service, SandboxSearch search, RecordVisitor *visit, void *context,
                    Error **err);

/* Restarts the idle clock with a new timeout. Gives {"timeout","expires_at"}, and a replay gives
 * the first one again. */
json_t *sandboxes_set_timeout(Service *service, Id org_id, Id id, int64_t timeout,
                              const Idempotency *idempotency, Error **err);
/* Of a running or paused one. It does not count as access. */
bool sandboxes_usage(Service *service, Id org_id, Id id, JailUsage *out, Error **err);
