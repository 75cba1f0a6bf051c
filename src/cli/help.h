/* What --help and the man page share. The caller frees. */
#pragma once

#include "cli/commands.h"

/* Such as "--count, -n N". */
char *help_flag(const Setting *setting);
/* Its range and its default; NULL if it has neither. */
char *help_values(const Setting *setting);
