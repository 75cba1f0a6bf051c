#include "gateway/dns.h"

#include <string.h>

enum {
    IS_REPLY = 0x8000,
    OPCODE = 0x7800,
    WANTS_RECURSION = 0x0100,
    HAS_RECURSION = 0x0080,
    CLASS_INTERNET = 1,
    LABEL_MAX = 63,
    WIRE_NAME_MAX = 255,
    POINTER_TO_QUESTION = 0xc00c,
};

/* The first name of a message has nothing before it to point at, so a pointer is a fault. */
static bool take_name(Bytes *in, char out[HOST_NAME_SIZE])
{
    uint8_t text[WIRE_NAME_MAX];
    bool has_inner_dot = false;
    size_t len = 0;
    uint64_t label_len;
    Bytes label;

    while (bytes_take_number(in, 1, &label_len) && label_len <= LABEL_MAX &&
           len + label_len < WIRE_NAME_MAX && bytes_take(in, label_len, &label)) {
        if (!label.len) {
            if (has_inner_dot || !host_name_read((Bytes){ text, len }, out))
                *out = '\0';
            return true;
        }
        has_inner_dot |= memchr(label.data, '.', label.len) != NULL;
        memcpy(text + len, label.data, label.len);
        len += label.len;
        text[len++] = '.';
    }
    return false;
}

static DnsCode read_question(Bytes in, DnsQuery *out)
{
    Bytes start = in;
    uint64_t type;
    uint64_t class;

    if (!take_name(&in, out->name) || !bytes_take_number(&in, 2, &type) ||
        !bytes_take_number(&in, 2, &class))
        return DNS_FORMAT_ERROR;
    out->question = (Bytes){ start.data, start.len - in.len };
    out->type = (uint16_t)type;
    return class == CLASS_INTERNET ? DNS_NO_ERROR : DNS_REFUSED;
}

bool dns_read_query(Bytes message, DnsQuery *out)
{
    uint64_t id;
    uint64_t flags;
    uint64_t questions;
    Bytes other_counts;

    if (!bytes_take_number(&message, 2, &id) || !bytes_take_number(&message, 2, &flags) ||
        !bytes_take_number(&message, 2, &questions) || !bytes_take(&message, 6, &other_counts) ||
        (flags & IS_REPLY))
        return false;
    *out = (DnsQuery){ .id = (uint16_t)id, .flags = (uint16_t)flags };
    out->defect = flags & OPCODE   ? DNS_NOT_IMPLEMENTED
                  : questions != 1 ? DNS_FORMAT_ERROR
                                   : read_question(message, out);
    return true;
}

void dns_add_reply(Buffer *out, const DnsQuery *query, DnsCode code, const DnsAnswers *answers)
{
    size_t count = answers ? answers->count : 0;

    buffer_add_number(out, 2, query->id);
    buffer_add_number(
        out, 2, IS_REPLY | HAS_RECURSION | (query->flags & (OPCODE | WANTS_RECURSION)) | code);
    buffer_add_number(out, 2, query->question.len > 0);
    buffer_add_number(out, 2, count);
    buffer_add_number(out, 4, 0);
    buffer_add(out, query->question.data, query->question.len);
    for (size_t i = 0; i < count; i++) {
        struct in_addr four = address_to_four(answers->addresses[i]);
        buffer_add_number(out, 2, POINTER_TO_QUESTION);
        buffer_add_number(out, 2, DNS_TYPE_A);
        buffer_add_number(out, 2, CLASS_INTERNET);
        buffer_add_number(out, 4, answers->seconds);
        buffer_add_number(out, 2, sizeof four);
        buffer_add(out, &four, sizeof four);
    }
}
