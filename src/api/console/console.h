/* The web console: the files that scripts/console has bundled, under /console/. */
#pragma once

#include "api/api.h"

void console_add_routes(Api *api);
