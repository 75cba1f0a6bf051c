#pragma once

/* What scripts/revision printed when the program was built. */
extern const char source_revision[];
