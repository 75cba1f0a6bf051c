#include "gateway/grants.h"

#include <string.h>

#include "base/memory.h"

static Grant *find(const Grants *grants, const char *name, Address address)
{
    for (size_t i = grants->count; i-- > 0;) {
        if (address_equal(grants->items[i].address, address) &&
            text_equal(grants->items[i].name, name))
            return &grants->items[i];
    }
    return NULL;
}

void grants_add(Grants *grants, const char *name, Address address, int64_t now)
{
    Grant fresh = { xstrdup(name), address, time_add(now, GRANT_LIFETIME) };
    Grant *old = find(grants, name, address);

    if (!old && grants->count == GRANTS_MAX)
        old = grants->items;
    if (old) {
        free(old->name);
        memmove(old, old + 1, (size_t)(grants->items + grants->count - old - 1) * sizeof *old);
    } else {
        grants->items = xrealloc(grants->items, ++grants->count, sizeof fresh);
    }
    grants->items[grants->count - 1] = fresh;
}

bool grants_have(const Grants *grants, const char *name, Address address, int64_t now)
{
    const Grant *grant = find(grants, name, address);
    return grant && grant->ends_at > now;
}

size_t grants_names(const Grants *grants, Address address, int64_t now, const char **out,
                    size_t max)
{
    size_t count = 0;

    for (size_t i = grants->count; i-- > 0 && count < max && grants->items[i].ends_at > now;) {
        if (address_equal(grants->items[i].address, address))
            out[count++] = grants->items[i].name;
    }
    return count;
}

void grants_free(Grants *grants)
{
    for (size_t i = 0; i < grants->count; i++)
        free(grants->items[i].name);
    free(grants->items);
    *grants = (Grants){ 0 };
}
