/* The server name in a TLS ClientHello. No I/O. */
#pragma once

#include "gateway/address.h"

/* With its records' headers. */
enum { HELLO_MAX = 32 << 10 };

typedef enum {
    HELLO_PARTIAL,
    HELLO_WHOLE,
    HELLO_BROKEN, /* also one in which two servers could find different names */
} HelloResult;

/* From the start of the connection. `name` is canonical, or "" for none or an address. */
HelloResult hello_read(Bytes stream, char name[HOST_NAME_SIZE]);
