#pragma once

#include "base/bytes.h"
#include "base/error.h"

/* Makes the guest's programs trust these PEM certificates, in place of those of an earlier call. */
bool trust_install(Bytes pem, Error **err);
