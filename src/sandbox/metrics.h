/* What the service tells a monitor. */
#pragma once

#include "base/buffer.h"
#include "sandbox/records.h"
#include "sandbox/service.h"

/* Each is called once, at the end. A failed operation is also logged. */
void metrics_note_operation(const OperationRecord *operation, const Error *failure);
void metrics_note_command(const CommandRecord *command);
void metrics_note_build(OperationState outcome);

void service_write_metrics(Service *service, Buffer *out);
/* Whether an operation is running or queued. */
bool service_is_busy(Service *service);
