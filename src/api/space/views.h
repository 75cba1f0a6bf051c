/* Records in the shapes of the wire. Each gives a new reference. */
#pragma once

#include "sandbox/sandboxes.h"

#define SANDBOX_PREFIX "sbx_"
#define OPERATION_PREFIX "op_"
#define PROCESS_PREFIX "proc_"

json_t *sandbox_view(const SandboxView *view);
json_t *resources_view(int64_t vcpus, int64_t memory_mib, int64_t disk_mib);
json_t *effective_resources_view(const SandboxRecord *record);
json_t *isolation_view(const SandboxRecord *record);
json_t *operation_view(const OperationRecord *record);
/* From a row of operations_events. */
json_t *operation_event_view(const json_t *row);
/* With no token, `attach` is null. */
json_t *command_view(const CommandRecord *record, const Token *token);
json_t *process_view(const CommandRecord *record);
json_t *snapshot_view(const SnapshotRecord *record);
json_t *stats_view(Id sandbox_id, const JailUsage *usage, GatewayStats gateway);
/* An array, from the rows of egress_events. */
json_t *network_events_view(const json_t *rows);

/* Such as "30s" or "0.25s"; null for 0. */
json_t *duration_view(int64_t duration);
json_t *exit_cause_view(ExitCause cause);
