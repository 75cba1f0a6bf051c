#include "http/public_url.h"

static const char *public_url;

void http_set_public_url(const char *url)
{
    public_url = url;
}

const char *http_public_url(void)
{
    return public_url ? public_url : "";
}
