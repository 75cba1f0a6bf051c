/* Where clients reach this process, if the operator has said so. */
#pragma once

/* Before serving. It has no slash at its end, and is not copied. */
void http_set_public_url(const char *url);
/* "" if there is none, so that a path after it stays relative. */
const char *http_public_url(void);
