#include "agent/identity.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/random.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/random.h>

#include "agent/hosts.h"
#include "agent/network.h"
#include "base/file.h"
#include "link/message.h"

#define FIRST_HOST_NAME "sandbox"
#define FIRST_HOSTS                                                                                \
    "127.0.0.1\tlocalhost\n"                                                                       \
    "::1\tlocalhost ip6-localhost ip6-loopback\n"
#define HOSTS_MAX (8 * MIB)

enum { HOSTNAME, HOSTS, MACHINE_ID, BOOT_ID, RESOLV_CONF, FILE_COUNT };
enum { ID_SIZE = 16 };

static const struct {
    const char *name;
    mode_t mode;
} files[FILE_COUNT] = {
    [HOSTNAME] = { "hostname", 0644 },       [HOSTS] = { "hosts", 0644 },
    [MACHINE_ID] = { "machine-id", 0444 },   [BOOT_ID] = { "boot_id", 0444 },
    [RESOLV_CONF] = { "resolv.conf", 0644 },
};

static int descriptors[FILE_COUNT];
static int generator = -1;
static char current_name[HOST_NAME_MAX + 1];

/* In place and never empty in between, since running programs may be reading it. */
static bool rewrite(int file, Bytes content, Error **err)
{
    int fd = descriptors[file];

    if (!fd_pwrite_all(fd, content.data, content.len, 0, err))
        return error_wrap(err, "%s", files[file].name);
    return lseek(fd, 0, SEEK_END) == (off_t)content.len || ftruncate(fd, (off_t)content.len) == 0 ||
           error_errno(err, "truncate %s", files[file].name);
}

/* A version 4 UUID on a line. */
static bool renew_id(int file, bool hyphenated, Error **err)
{
    uint8_t id[ID_SIZE];
    char text[2 * ID_SIZE + 6];
    size_t len = 0;

    if (getrandom(id, sizeof id, GRND_INSECURE) != sizeof id)
        return error_errno(err, "draw an id");
    id[6] = (id[6] & 0x0f) | 0x40;
    id[8] = (id[8] & 0x3f) | 0x80;
    for (size_t i = 0; i < sizeof id; i++, len += 2) {
        if (hyphenated && (i == 4 || i == 6 || i == 8 || i == 10))
            text[len++] = '-';
        hex_encode(id + i, 1, text + len);
    }
    text[len++] = '\n';
    return rewrite(file, (Bytes){ (const uint8_t *)text, len }, err);
}

static bool rename_in_hosts(const char *name, Error **err)
{
    AUTO_BUFFER Buffer before = { 0 };
    AUTO_BUFFER Buffer after = { 0 };
    off_t size = lseek(descriptors[HOSTS], 0, SEEK_END);

    if (size < 0 || size > HOSTS_MAX)
        return true; /* the user's own work, which must not keep a fork from starting */
    ssize_t got = pread(descriptors[HOSTS], buffer_reserve(&before, (size_t)size), (size_t)size, 0);
    if (got < 0)
        return error_errno(err, "read /etc/hosts");
    buffer_commit(&before, (size_t)got);
    hosts_rename(&after, buffer_bytes(&before), current_name, name);
    return rewrite(HOSTS, buffer_bytes(&after), err);
}

bool identity_renew(Bytes host_name, Error **err)
{
    char name[sizeof current_name + 1] = "";

    if (!host_name_is_valid(host_name))
        return error_set(err, ERR_INVALID, "a host name is 1 to 64 letters, digits or . - _");
    memcpy(name, host_name.data, host_name.len);
    if (sethostname(name, host_name.len) < 0)
        return error_errno(err, "set the host name");
    if (!rename_in_hosts(name, err))
        return false;
    memcpy(current_name, name, sizeof current_name);
    name[host_name.len] = '\n';
    return rewrite(HOSTNAME, (Bytes){ (const uint8_t *)name, host_name.len + 1 }, err) &&
           renew_id(MACHINE_ID, false, err) && renew_id(BOOT_ID, true, err);
}

bool identity_reseed(Bytes entropy, Error **err)
{
    if (entropy.len < LINK_ENTROPY_SIZE)
        return error_set(err, ERR_INVALID, "fewer than %d bytes of entropy", LINK_ENTROPY_SIZE);
    if (generator < 0)
        return true;

    AUTO_FREE struct rand_pool_info *pool = xcalloc(1, sizeof *pool + entropy.len);
    pool->entropy_count = (int)entropy.len * CHAR_BIT;
    pool->buf_size = (int)entropy.len;
    memcpy(pool->buf, entropy.data, entropy.len);
    return (ioctl(generator, RNDADDENTROPY, pool) == 0 && ioctl(generator, RNDRESEEDCRNG) == 0) ||
           error_errno(err, "reseed the kernel's generator");
}

bool identity_open_generator(Error **err)
{
    generator = file_open(AT_FDCWD, "/dev/urandom", O_WRONLY, err);
    return generator >= 0;
}

bool identity_open(int dir, Error **err)
{
    for (int i = 0; i < FILE_COUNT; i++) {
        descriptors[i] = openat(dir, files[i].name, O_RDWR | O_CREAT | O_CLOEXEC, files[i].mode);
        if (descriptors[i] < 0)
            return error_errno(err, "create %s", files[i].name);
    }
    return rewrite(RESOLV_CONF, bytes_of_text("nameserver " NETWORK_GATEWAY "\n"), err) &&
           rewrite(HOSTS, bytes_of_text(FIRST_HOSTS), err) &&
           identity_renew(bytes_of_text(FIRST_HOST_NAME), err);
}
