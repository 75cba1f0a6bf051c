#include "api/space/handlers.h"
#include "runtime/listing.h"

bool space_list_runtimes(ApiCall *call, Error **err)
{
    uint64_t position = 0;
    Page page;

    if (!api_page(call, "runtimes", &page, err))
        return false;
    parse_decimal(page.after, ENGINE_KIND_COUNT, &position);

    json_t *data = json_array();
    while (position < ENGINE_KIND_COUNT && json_array_size(data) < page.limit)
        json_array_append_new(
            data, listing_entry(service_runtime(call->context), listing_order[position++]));
    AUTO_FREE char *next = xasprintf("%d", (int)position);
    return api_reply_page(call, &page, data, position < ENGINE_KIND_COUNT ? next : NULL);
}
