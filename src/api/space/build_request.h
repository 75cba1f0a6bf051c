#pragma once

#include "api/fields.h"
#include "sandbox/service.h"

/* An order as sandbox/build/builds.h describes it, but for what only the call knows; or NULL. */
json_t *read_build(const Fields *body, const ServiceSettings *settings, Id *upload, Error **err);
