#include "gateway/process/name_server.h"

#include <string.h>

#include "gateway/process/leg.h"

#define CONVERSATION_TIME (10 * SECOND)

static DnsCode look_up(Tenant *tenant, const DnsQuery *query, DnsAnswers *answers)
{
    if (query->defect)
        return query->defect;
    /* A single label would go to the site's own search domains, and no rule can name one. */
    if (!strchr(query->name, '.'))
        return DNS_NO_SUCH_NAME;
    if (query->type != DNS_TYPE_A)
        return tenant_may_ask(tenant, query->name) ? DNS_NO_ERROR : DNS_NO_SUCH_NAME;

    DnsCode code = tenant_look_up(tenant, query->name, answers);
    for (size_t i = 0; i < answers->count; i++)
        answers->addresses[i] = address_for_guest(answers->addresses[i]);
    return code;
}

bool name_server_answer(Tenant *tenant, Bytes message, Buffer *reply)
{
    const Trouble *limit = tenant_begin_task(tenant, TASK_QUERY);
    DnsAnswers answers = { 0 };
    DnsQuery query;

    if (dns_read_query(message, &query))
        dns_add_reply(reply, &query, limit ? DNS_REFUSED : look_up(tenant, &query, &answers),
                      &answers);
    if (limit)
        event_log_add(tenant->site->events, tenant->id, &(Ruling){ .protocol = PROTOCOL_DNS },
                      limit, NULL);
    else
        tenant_end_task(tenant, TASK_QUERY);
    return !limit;
}

static bool answer_framed(Tenant *tenant, Leg *guest, Bytes message, int64_t deadline)
{
    AUTO_BUFFER Buffer reply = { 0 };
    AUTO_BUFFER Buffer frame = { 0 };
    bool is_within_limits = name_server_answer(tenant, message, &reply);

    buffer_add_number(&frame, 2, reply.len);
    buffer_add(&frame, reply.data, reply.len);
    return reply.len && leg_write_all(guest, buffer_bytes(&frame), deadline) && is_within_limits;
}

void name_server_converse(Tenant *tenant, int fd)
{
    int64_t deadline = deadline_in(CONVERSATION_TIME);
    AUTO_BUFFER Buffer input = { 0 };
    Leg guest = { .fd = fd };

    while (clock_monotonic() < deadline) {
        Bytes rest = buffer_bytes(&input);
        uint64_t len = 0;
        Bytes message;

        if (bytes_take_number(&rest, 2, &len) && bytes_take(&rest, len, &message)) {
            if (!answer_framed(tenant, &guest, message, deadline))
                return;
            buffer_consume(&input, input.len - rest.len);
        } else if (len > DNS_QUERY_MAX || guest.has_ended) {
            return;
        } else if (!leg_read(&guest, &input) && !guest.has_ended) {
            legs_wait(&guest, NULL, deadline);
        }
    }
}
