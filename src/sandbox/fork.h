/* What fork.c and fork_spread.c share. */
#pragma once

#include "sandbox/core.h"

typedef struct {
    Sandbox *parent;
    const OperationRecord *operation;
    SandboxRecord origin;
    const Snapshot *snapshot;
    const json_t *commands;
    atomic_size_t next_child;
    Error **failures; /* these two have one for each child */
    bool *is_away;
} Fork;

Id fork_child_id(const Fork *fork, size_t index);
SandboxRecord fork_child_record(const Fork *fork, Id id);

/* Gives some children of a large fork to other nodes, each as a create from `snapshot`. Whatever
 * fails leaves more of them to be made here. */
void fork_spread(Fork *fork, Snapshot *snapshot);
/* Waits until those run or have failed, and then drops the snapshot wherever it is. */
void fork_gather(Fork *fork, Id snapshot_id);
