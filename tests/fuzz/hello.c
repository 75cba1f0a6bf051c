#include "gateway/hello.h"
#include "gateway/opening.h"
#include "target.h"

#define START                                                                                      \
    "\3\3"                                                                                         \
    "0123456789abcdef0123456789abcdef"                                                             \
    "\0\0\2\x13\1\1\0"
#define EXTENSIONS                                                                                 \
    "\0\x1d"                                                                                       \
    "\0\x17\0\0"                                                                                   \
    "\0\0\0\x15\0\x13\0\0\x10"                                                                     \
    "good.example.com"

const Bytes target_samples[] = {
    SAMPLE("\x16\3\1\0\x4c\1\0\0\x48" START EXTENSIONS),
    SAMPLE("\x16\3\1\0\2\1\0"
           "\x16\3\1\0\x4a\0\x48" START EXTENSIONS "\x14\3\3\0\1\1"),
    SAMPLE("\x16\3\1\0\x2d\1\0\0\x29" START),
    { 0 },
};

/* However the bytes arrive, the outcome is the same. */
bool target_run(Bytes input)
{
    char name[HOST_NAME_SIZE];
    char earlier_name[HOST_NAME_SIZE];
    Bytes start = { input.data, input.len ? input.data[input.len - 1] % input.len : 0 };
    HelloResult result = hello_read(input, name);
    HelloResult earlier = hello_read(start, earlier_name);

    REQUIRE(earlier == HELLO_PARTIAL || (earlier == result && text_equal(name, earlier_name)));
    REQUIRE(result == HELLO_WHOLE || !*name);
    REQUIRE(!*name ||
            (host_name_read(bytes_of_text(name), earlier_name) && text_equal(name, earlier_name)));
    REQUIRE(result != HELLO_WHOLE || input.data[1] != 3 || opening_of(input) == OPENING_TLS);
    return result == HELLO_WHOLE;
}
