/* Quotas and usage, as the APIs use them. An account is an organization or a user. */
#pragma once

#include "sandbox/quota/ledger.h"
#include "sandbox/service.h"

bool quota_get(Service *service, Id account, Quota *out, Error **err);
/* It holds from now on, and takes nothing away. */
bool quota_set(Service *service, Id account, const Quota *quota, Error **err);
bool quota_usage(Service *service, Id account, Usage *out, Error **err);
bool quota_admit_request(Service *service, Payer payer, Error **err);
