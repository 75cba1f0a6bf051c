#include "agent/trust.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "link/guest_network.h"

#define BEGIN "\n# Berth: begin\n"
#define END "# Berth: end\n"
#define BUNDLE_MAX (16 * MIB)

/* The bundles of other distributions. */
static const char *const other_bundles[] = {
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
};

/* The user may have put anything there, and the agent must not wait for it. */
static bool read_regular(const char *path, Buffer *out)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;

    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
           fd_read_rest(fd, BUNDLE_MAX, out, NULL);
}

static bool write_if_changed(const char *path, Bytes content, Error **err)
{
    AUTO_BUFFER Buffer present = { 0 };

    if (read_regular(path, &present) && present.len == content.len &&
        memcmp(buffer_text(&present), content.data, content.len) == 0)
        return true;

    AUTO_FREE char *real = realpath(path, NULL);
    AUTO_FREE char *name = xstrdup(real ? real : path);
    AUTO_FREE char *parent = xstrdup(name);
    AUTO_CLOSE int dir = dir_make(AT_FDCWD, dirname(parent), 0755, err);
    return (dir >= 0 && file_replace(dir, basename(name), content, 0644, err)) ||
           error_wrap(err, "%s", path);
}

static bool extend_bundle(const char *path, const Buffer *bundle, Bytes pem, Error **err)
{
    const char *text = buffer_text(bundle);
    const char *begin = strstr(text, BEGIN);
    const char *end = begin ? strstr(begin, END) : NULL;
    AUTO_BUFFER Buffer extended = { 0 };

    /* What follows a first line whose last was removed is the user's. */
    for (const char *next; end && (next = strstr(begin + 1, BEGIN)) && next + 1 < end;)
        begin = next;
    buffer_add(&extended, text, end ? (size_t)(begin - text) : bundle->len);
    buffer_add_text(&extended, BEGIN);
    buffer_add(&extended, pem.data, pem.len);
    buffer_add_text(&extended, END);
    buffer_add_text(&extended, end ? end + strlen(END) : "");
    return write_if_changed(path, buffer_bytes(&extended), err);
}

bool trust_install(Bytes pem, Error **err)
{
    AUTO_BUFFER Buffer usual = { 0 };

    read_regular(TRUST_BUNDLE, &usual);
    for (size_t i = 0; i < COUNT_OF(other_bundles); i++) {
        AUTO_BUFFER Buffer other = { 0 };
        if (!read_regular(other_bundles[i], &other))
            continue;
        if (!extend_bundle(other_bundles[i], &other, pem, err))
            return false;
        if (!usual.len)
            buffer_add(&usual, other.data, other.len);
    }
    return extend_bundle(TRUST_BUNDLE, &usual, pem, err) && write_if_changed(TRUST_OWN, pem, err);
}
