/* Which engine a sandbox gets, and what its runtime lets it do. Refusals are ERR_PRECONDITION. */
#pragma once

#include "runtime/snapshot.h"
#include "sandbox/policy.h"

/* False only once it is known to run where memory cannot be saved. */
bool isolation_saves_memory(const SandboxRecord *record);
/* The record's idle policy, with a pause for the suspend that its runtime may lack. */
void isolation_policy(const SandboxRecord *record, Policy *out);
/* Refuses an operation that needs saved memory where there is none. */
bool isolation_allows(const SandboxRecord *record, const OperationRecord *operation, Error **err);

/* The runtime's name for a new sandbox, or NULL. `asked` and `source` may be NULL. */
const char *isolation_choose(Runtime *runtime, const char *asked, const Snapshot *source,
                             const json_t *policy, Error **err);
/* For the sandbox's next fresh machine, with the disk of `source` if that is not NULL. */
const Engine *isolation_engine(Runtime *runtime, const SandboxRecord *record,
                               const Snapshot *source, Error **err);
