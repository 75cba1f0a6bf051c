/* Carries out the host's requests. */
#pragma once

#include "base/error.h"

/* `link` is a port or a listening socket. */
bool session_open(int link, Error **err);
