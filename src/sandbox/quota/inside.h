/* Quotas, for src/sandbox/ alone. docs/identity.md says what counts. */
#pragma once

#include "sandbox/core.h"
#include "sandbox/quota/quota.h"

/* quota.c: as it was within the last second. If it cannot be read, there is none. */
Quota quota_lately(Service *service, Id account);

/* charges.c. These need the sandbox's lock. */

/* Before it gets a machine of that size, or with `is_resident` false before it is resized. */
bool charge_sandbox(Sandbox *sandbox, bool is_resident, int64_t vcpus, int64_t memory_mib,
                    Error **err);
/* Makes the charge agree with the record. Only where no machine is being brought up. */
bool charge_settle(Sandbox *sandbox, Error **err);
/* For a fork's child that never came to exist. It needs no lock. */
void charge_cancel(Service *service, Id child, Payer payer);
/* Refuses at once what its turn would refuse. Only the charges are final. */
bool charge_foresee(const Sandbox *sandbox, const OperationRecord *operation, Error **err);
void charge_output(Sandbox *sandbox, const Command *ended);
/* At start-up, for the commands that have ended. */
void charge_kept_output(Sandbox *sandbox);
/* Whether there is room for more output. */
bool charge_allows_command(const Sandbox *sandbox, Error **err);

/* fairness.c: for the monitor. Gives the deadline of the next call. */
int64_t fairness_balance(Service *service);

/* storage.c */

/* In the transaction that saves it, and in the one that deletes it. */
bool charge_snapshot(Service *service, const SnapshotRecord *record, Error **err);
bool refund_snapshot(Service *service, const SnapshotRecord *record, Error **err);
/* Measures the organization's images. Within the transaction that adds one, it may refuse it. */
bool charge_images(Service *service, Id org_id, ChargeMode mode, Error **err);
void charge_all_images(Service *service);
/* For bytes that are kept only for a while. */
bool charge_has_room(Service *service, Id org_id, int64_t bytes, Error **err);
