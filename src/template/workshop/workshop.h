/* The program inside a workshop's jail (launcher/workshop_jail.h). It reads one order, does it,
 * and reports {"error": TEXT} or what the order's comment says. Every order has "limit", the most
 * bytes that the unpacked files may have, and one with a network has "authorities" to trust.
 *
 *   {"kind": "pull", "image", "auth"?, "insecure"}  product: EROFS; report: {"config"}
 *   {"kind": "load", "image"?}    input: an OCI layout or `docker save` in a tar; as for a pull
 *   {"kind": "pack"}              input: a root in a tar; product: EROFS
 *   {"kind": "fetch", "url"}      product: what is at the URL
 *   {"kind": "expand"}            input: a compressed file; product: its content */
#pragma once

_Noreturn void workshop_main(void);
