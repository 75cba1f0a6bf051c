#include "http/multipart.h"
#include "target.h"

#define TYPE "multipart/form-data; a=\"b;\"; boundary=b"

const Bytes target_samples[] = {
    SAMPLE("--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a%22\\\\;\"\r\n\r\n"
           "one\r\n-b\r\r\n--b \r\ncontent-disposition:x;name=file\r\nA: b\r\n\r\n\r\n--b--\r\n"),
    SAMPLE("preamble\r\n--b\r\n\r\nno head\r\n--b--"),
    { 0 },
};

/* Writes down all that it is told. */
static MultipartEvent parse(Bytes input, size_t piece_size, Buffer *account)
{
    AUTO_MULTIPART Multipart parser = { 0 };
    Bytes piece;

    REQUIRE(multipart_begin(&parser, TYPE, NULL));
    for (;;) {
        AUTO_ERROR Error *failure = NULL;
        MultipartEvent event = multipart_next(&parser, &piece, &failure);
        REQUIRE((event == MULTIPART_BROKEN) == (failure != NULL));
        if (event == MULTIPART_PART)
            buffer_printf(account, "<%s|%s>", parser.name ?: "-", parser.filename ?: "-");
        else if (event == MULTIPART_DATA)
            buffer_add(account, piece.data, piece.len);
        else if (event != MULTIPART_NEEDS_MORE || !input.len)
            return event;
        else if (bytes_take(&input, MIN_OF(input.len, piece_size), &piece))
            multipart_add(&parser, piece);
        REQUIRE(parser.input.len <= MULTIPART_HEAD_MAX + piece_size);
    }
}

bool target_run(Bytes input)
{
    AUTO_BUFFER Buffer at_once = { 0 };
    AUTO_BUFFER Buffer bytewise = { 0 };
    MultipartEvent outcome = parse(input, input.len + 1, &at_once);

    REQUIRE(outcome == parse(input, 1, &bytewise));
    REQUIRE(at_once.len == bytewise.len &&
            memcmp(buffer_text(&at_once), buffer_text(&bytewise), at_once.len) == 0);
    if (input.len == target_samples[0].len &&
        !memcmp(input.data, target_samples[0].data, input.len))
        REQUIRE(text_equal(buffer_text(&at_once), "<file|a\"\\;>one\r\n-b\r<file|->"));
    return outcome == MULTIPART_END;
}
