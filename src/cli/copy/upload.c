/* Everything goes in as an archive, since that carries times and links. */
#include <errno.h>

#include "cli/copy/pack.h"
#include "cli/copy/paths.h"
#include "cli/interrupt.h"

static bool put_archive(const Copy *copy, const char *directory, BodySource *source, void *context,
                        Error **err)
{
    AUTO_FREE char *url = guest_url(copy, "archive", directory);
    AUTO_REPLY Reply reply = { 0 };
    Id key = id_new();

    return client_send(
        copy->client,
        (Transfer){ "PUT", url, .idempotency_key = key.text, .source = source, .context = context },
        &reply, err);
}

static bool send_tree(const Copy *copy, const struct stat *source, const char *directory,
                      const char *top_name, Error **err)
{
    AUTO_METER Meter meter = meter_begin(copy->host, copy->quiet);
    AUTO_PACKER Packer packer = { .top_name = top_name, .meter = &meter };

    meter.total = S_ISREG(source->st_mode) ? (uint64_t)source->st_size : 0;
    return packer_open(&packer, copy->host, copy->follows, err) &&
           put_archive(copy, directory, packer_read, &packer, err);
}

static ssize_t read_input(uint8_t *out, size_t size, void *meter, Error **err)
{
    while (interrupt_await(STDIN_FILENO, err)) {
        ssize_t got = read(STDIN_FILENO, out, size);
        if (got >= 0) {
            meter_add(meter, (uint64_t)got);
            return got;
        }
        if (errno != EINTR && errno != EAGAIN) {
            error_fill_errno(err, "read standard input");
            break;
        }
    }
    return -1;
}

static bool require_directory(const Copy *copy, const char *path, Error **err)
{
    AUTO_GUEST_FILE GuestFile found = { 0 };

    return guest_stat(copy, path, true, &found, err) &&
           (S_ISDIR(found.status.st_mode) ||
            error_set(err, ERR_CONFLICT, "%s is not a directory", path));
}

/* The mode is 0 if there is nothing. */
static bool look_at(const Copy *copy, const char *path, GuestFile *found, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    if (guest_stat(copy, path, true, found, &failure))
        return (found->status.st_mode & S_IFMT) ||
               error_set(err, ERR_CONFLICT, "%s is a device, pipe or socket", path);
    found->status.st_mode = 0;
    return failure->kind == ERR_NOT_FOUND || error_move(err, &failure);
}

/* A directory that exists keeps its mode and time. */
static bool send_directory(const Copy *copy, const struct stat *source, const GuestFile *target,
                           Error **err)
{
    if (target->status.st_mode && !S_ISDIR(target->status.st_mode))
        return error_set(err, ERR_CONFLICT, "a directory cannot replace the file %s", target->path);
    return send_tree(copy, source, target->path, target->status.st_mode ? NULL : ".", err);
}

static bool send_into(const Copy *copy, const struct stat *source, const GuestFile *target,
                      Error **err)
{
    AUTO_FREE char *name = path_last(copy->host);
    AUTO_FREE char *path = path_join(target->path, name);
    AUTO_GUEST_FILE GuestFile inner = { 0 };

    if (!S_ISDIR(source->st_mode))
        return send_tree(copy, source, target->path, name, err);
    if (copy->exact || path_means_contents(copy->host))
        return send_directory(copy, source, target, err);
    return look_at(copy, path, &inner, err) && send_directory(copy, source, &inner, err);
}

static bool send_as(const Copy *copy, const struct stat *source, const GuestFile *target,
                    Error **err)
{
    AUTO_FREE char *parent = path_parent(target->path);
    AUTO_FREE char *name = path_last(target->path);

    if (!copy->exact && !target->status.st_mode && !require_directory(copy, parent, err))
        return false;
    if (S_ISDIR(source->st_mode))
        return send_directory(copy, source, target, err);
    if (!path_means_directory(copy->guest))
        return send_tree(copy, source, parent, name, err);
    if (copy->exact && !target->status.st_mode)
        return send_into(copy, source, target, err);
    return error_set(err, ERR_NOT_FOUND, "there is no directory %s", copy->guest);
}

bool copy_in(const Copy *copy, Error **err)
{
    AUTO_GUEST_FILE GuestFile target = { 0 };
    struct stat source;

    if (text_equal(copy->host, "-")) {
        AUTO_METER Meter meter = meter_begin("standard input", copy->quiet);
        return require_directory(copy, copy->guest, err) &&
               put_archive(copy, copy->guest, read_input, &meter, err);
    }
    if ((copy->follows ? stat : lstat)(copy->host, &source) < 0)
        return error_errno(err, "read %s", copy->host);
    if (!S_ISREG(source.st_mode) && !S_ISDIR(source.st_mode) && !S_ISLNK(source.st_mode))
        return error_set(err, ERR_INVALID, "%s is a device, pipe or socket", copy->host);
    return look_at(copy, copy->guest, &target, err) &&
           (S_ISDIR(target.status.st_mode) ? send_into : send_as)(copy, &source, &target, err);
}
