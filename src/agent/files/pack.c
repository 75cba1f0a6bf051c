#include <fcntl.h>
#include <search.h>
#include <sys/sysmacros.h>

#include "agent/files/exact.h"
#include "agent/files/paths.h"
#include "agent/files/verbs.h"
#include "link/tar.h"

typedef struct {
    Job *job;
    Buffer name; /* of the entry at hand, from "./" on */
    Buffer header;
    Buffer attributes; /* for the next header */
    bool is_exact;
    void *linked; /* a search tree of Inode */
} Packer;

typedef struct {
    dev_t device;
    ino_t number;
    char *name;
} Inode;

static int compare_inodes(const void *first, const void *second)
{
    const Inode *a = first;
    const Inode *b = second;

    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return a->number < b->number ? -1 : a->number > b->number;
}

static void inode_free(void *inode)
{
    free(((Inode *)inode)->name);
    free(inode);
}

/* The name under which the archive has this file already, or NULL. */
static const char *earlier_name(Packer *packer, const struct stat *status)
{
    Inode *inode = xcalloc(1, sizeof *inode);

    *inode = (Inode){ status->st_dev, status->st_ino, xstrdup(buffer_text(&packer->name)) };
    Inode **found = tsearch(inode, &packer->linked, compare_inodes);
    if (found && *found == inode)
        return NULL;
    inode_free(inode);
    return found ? (*found)->name : NULL;
}

static bool send_header(Packer *packer, TarType type, const struct stat *status, const char *link)
{
    if (packer->name.len > TAR_NAME_MAX)
        return job_fail(packer->job, ENAMETOOLONG, "\"%s\" holds a path of more than %d bytes",
                        packer->job->request.path, TAR_NAME_MAX);
    buffer_truncate(&packer->header, 0);
    tar_add_header(&packer->header, &(TarEntry){ .type = type,
                                                 .name = buffer_text(&packer->name),
                                                 .link = link,
                                                 .mode = status->st_mode & ALLPERMS,
                                                 .uid = status->st_uid,
                                                 .gid = status->st_gid,
                                                 .size = type == TAR_FILE ? status->st_size : 0,
                                                 .modified = status->st_mtim,
                                                 .major = major(status->st_rdev),
                                                 .minor = minor(status->st_rdev),
                                                 .attributes = buffer_bytes(&packer->attributes) });
    buffer_truncate(&packer->attributes, 0);
    return job_send_data(packer->job, buffer_bytes(&packer->header));
}

/* What was removed since its directory was listed is left out. */
static bool skip_or_fail(Packer *packer)
{
    return errno == ENOENT || job_errno(packer->job, "read", buffer_text(&packer->name));
}

static bool note_attributes(Packer *packer, int fd)
{
    return !packer->is_exact || exact_read_attributes(fd, &packer->attributes) ||
           job_errno(packer->job, "read the attributes of", buffer_text(&packer->name));
}

static bool pack_file(Packer *packer, int dir, const char *name, int flags)
{
    AUTO_CLOSE int fd = openat(dir, name, flags | O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    const char *path = buffer_text(&packer->name);
    Job *job = packer->job;
    struct stat status;
    uint64_t sent;

    if (fd < 0 || fstat(fd, &status) < 0)
        return skip_or_fail(packer);
    if (!require_regular(job, path, status.st_mode))
        return false;
    const char *first = status.st_nlink > 1 ? earlier_name(packer, &status) : NULL;
    if (first)
        return send_header(packer, TAR_HARD_LINK, &status, first);
    if (!note_attributes(packer, fd) || !send_header(packer, TAR_FILE, &status, NULL) ||
        !job_send_file(job, fd, path, 0, (uint64_t)status.st_size, &sent))
        return false;
    if (sent != (uint64_t)status.st_size)
        return job_fail(job, EBUSY, "\"%s\" shrank while it was read", path);
    return job_send_data(job, tar_padding(sent));
}

static bool pack_entry(Packer *packer, int dir, const char *name);

static bool pack_directory(Packer *packer, const Listing *listing)
{
    struct stat status;

    buffer_add_text(&packer->name, "/");
    if (fstat(listing->fd, &status) < 0)
        return skip_or_fail(packer);
    if (!note_attributes(packer, listing->fd) || !send_header(packer, TAR_DIRECTORY, &status, NULL))
        return false;
    if (is_kernel_file(listing->fd))
        return true;
    for (int i = 0; i < listing->count; i++) {
        size_t before = path_push(&packer->name, listing->items[i]->d_name);
        if (!pack_entry(packer, listing->fd, listing->items[i]->d_name) || !job_beat(packer->job))
            return false;
        buffer_truncate(&packer->name, before);
    }
    return true;
}

static bool pack_entry(Packer *packer, int dir, const char *name)
{
    struct stat status;

    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return skip_or_fail(packer);
    if (packer->is_exact && exact_is_covered(dir, name))
        return true;
    switch (status.st_mode & S_IFMT) {
    case S_IFREG:
        return pack_file(packer, dir, name, O_NOFOLLOW);
    case S_IFDIR: {
        AUTO_LISTING Listing listing = LISTING_INIT;
        return listing_open(&listing, dir, name, false) ? pack_directory(packer, &listing)
                                                        : skip_or_fail(packer);
    }
    case S_IFLNK: {
        AUTO_FREE char *link = path_read_link(dir, name);
        return link ? send_header(packer, TAR_SYMLINK, &status, link) : skip_or_fail(packer);
    }
    case S_IFIFO:
        return send_header(packer, TAR_FIFO, &status, NULL);
    case S_IFCHR:
        return send_header(packer, TAR_CHARACTER_DEVICE, &status, NULL);
    case S_IFBLK:
        return send_header(packer, TAR_BLOCK_DEVICE, &status, NULL);
    default:
        return true; /* tar has no type for a socket */
    }
}

static bool pack_top(Packer *packer)
{
    AUTO_LISTING Listing listing = LISTING_INIT;
    Job *job = packer->job;
    struct stat status;

    if (packer->is_exact && stat(job->request.path, &status) == 0 && !S_ISDIR(status.st_mode))
        return pack_file(packer, AT_FDCWD, job->request.path, 0);
    if (!open_asked_directory(job, &listing))
        return false;
    if (is_kernel_file(listing.fd))
        return job_fail(job, EINVAL, "\"%s\" holds the kernel's files, which have no sizes",
                        job->request.path);
    return pack_directory(packer, &listing);
}

bool verb_pack(Job *job)
{
    Packer packer = { .job = job, .is_exact = job->request.flags & FILE_EXACT };

    buffer_add_text(&packer.name, ".");
    bool is_packed = pack_top(&packer) && job_send_data(job, tar_end_marker());
    buffer_free(&packer.attributes);
    tdestroy(packer.linked, inode_free);
    buffer_free(&packer.name);
    buffer_free(&packer.header);
    return is_packed;
}
