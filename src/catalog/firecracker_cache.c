#include "catalog/firecracker_cache.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "template/cache.h"

#define DIRECTORY "firecracker"
#define CURRENT "current.json"
#define LOCK "lock"
#define VERSION_TIME (30 * SECOND)

enum { CURRENT_FORMAT = 1, SUPPORTED_MAJOR = 1, LEAST_MINOR = 15, GREATEST_MINOR = 16 };

bool firecracker_version_parse(const char *text, Version *out, Error **err)
{
    AUTO_FREE char *copy = xstrdup(text + (*text == 'v'));
    char *rest = copy;
    uint64_t parts[3];

    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const char *part = i + 1 < COUNT_OF(parts) ? strsep(&rest, ".") : rest;
        if (!part || !parse_decimal(part, UINT16_MAX, &parts[i]))
            return error_set(err, ERR_INVALID, "\"%s\" is not a version such as 1.16.1", text);
    }
    if (parts[0] != SUPPORTED_MAJOR || parts[1] < LEAST_MINOR || parts[1] > GREATEST_MINOR)
        return error_set(err, ERR_INVALID,
                         "Firecracker %s is not supported: Berth needs %d.%d.x or %d.%d.x", text,
                         SUPPORTED_MAJOR, LEAST_MINOR, SUPPORTED_MAJOR, GREATEST_MINOR);
    *out = (Version){ (int)parts[0], (int)parts[1], (int)parts[2] };
    return true;
}

static bool read_at(Bytes file, uint64_t offset, void *out, size_t len)
{
    Bytes part;

    if (!bytes_take(&file, offset, &part) || !bytes_take(&file, len, &part))
        return false;
    memcpy(out, part.data, len);
    return true;
}

bool firecracker_check_format(Bytes program, Error **err)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;

    if (!read_at(program, 0, &header, sizeof header) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_machine != EM_X86_64)
        return error_set(err, ERR_INVALID, "it is not a program for x86-64 Linux");
    for (size_t i = 0; i < header.e_phnum; i++) {
        if (!read_at(program, header.e_phoff + i * sizeof segment, &segment, sizeof segment) ||
            segment.p_filesz > program.len || segment.p_offset > program.len - segment.p_filesz)
            return error_set(err, ERR_INVALID, "the program is cut short");
        if (segment.p_type == PT_INTERP)
            return error_set(err, ERR_INVALID,
                             "it is linked dynamically, and its jail holds no libraries; take an "
                             "official release, or a build for x86_64-unknown-linux-musl");
    }
    return true;
}

/* From memory, so that what answers is what gets stored. */
static bool ask_version(Bytes program, Version *out, Error **err)
{
    AUTO_CLOSE int file = memfd_create("firecracker", MFD_CLOEXEC);
    AUTO_BUFFER Buffer answer = { 0 };

    if (file < 0)
        return error_errno(err, "make a file in memory");
    if (!fd_write_all(file, program.data, program.len, err) ||
        !program_run((const char *[]){ PROGRAM_LENT_PATH, "--version", NULL }, file,
                     deadline_in(VERSION_TIME), &answer, err))
        return error_wrap(err, "ask for its version");

    const char *number = text_after(buffer_text(&answer), "Firecracker v");
    if (!number)
        return error_set(err, ERR_INVALID, "it is not Firecracker: --version says \"%.*s\"",
                         (int)MIN_OF(strcspn(buffer_text(&answer), "\n"), 80),
                         buffer_text(&answer));
    AUTO_FREE char *bare = xstrndup(number, strspn(number, "0123456789."));
    return firecracker_version_parse(bare, out, err);
}

static bool publish(int dir, Bytes program, const FirecrackerBuild *build, Error **err)
{
    const Version *version = &build->version;
    AUTO_JSON json_t *current =
        json_pack("{si ss so}", "format", CURRENT_FORMAT, "digest", build->digest.hex, "version",
                  json_sprintf("%d.%d.%d", version->major, version->minor, version->patch));

    AUTO_CLOSE int lock = file_open(dir, LOCK, O_RDWR | O_CREAT | O_NOFOLLOW, err);
    if (lock < 0)
        return false;
    if (TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
        return error_errno(err, "lock " DIRECTORY);
    if (!file_replace(dir, build->digest.hex, program, 0555, err) ||
        !json_file_write(dir, CURRENT, current, 0644, err))
        return false;

    /* A server that needs an earlier one has its own copy. */
    AUTO_NAMES char **names = dir_list(dir, ".", NULL);
    for (char **name = names; name && *name; name++) {
        if (!text_equal(*name, CURRENT) && !text_equal(*name, LOCK) &&
            !text_equal(*name, build->digest.hex))
            unlinkat(dir, *name, 0);
    }
    return true;
}

bool firecracker_cache_add(const char *cache_dir, Bytes program, const Version *expected,
                           FirecrackerBuild *out, Error **err)
{
    FirecrackerBuild build = { .digest = digest_of(program) };
    const Version *found = &build.version;

    if (!firecracker_check_format(program, err) || !ask_version(program, &build.version, err))
        return false;
    if (expected && memcmp(expected, found, sizeof *found) != 0)
        return error_set(err, ERR_INVALID, "it is Firecracker %d.%d.%d, and not %d.%d.%d",
                         found->major, found->minor, found->patch, expected->major, expected->minor,
                         expected->patch);

    AUTO_CACHE Cache *cache = cache_open(cache_dir, err);
    if (!cache)
        return false;
    AUTO_CLOSE int dir = cache_dir_make(cache->dir, DIRECTORY, err);
    if (dir < 0 || !publish(dir, program, &build, err))
        return error_wrap(err, "cache %s", cache_dir);
    *out = build;
    return true;
}

static bool read_current(int dir, FirecrackerBuild *out, Error **err)
{
    AUTO_JSON json_t *current = json_file_read(dir, CURRENT, CURRENT_FORMAT, err);
    const char *version = json_get_text(current, "version");

    if (!current)
        return false;
    if (!version || !digest_parse(json_get_text(current, "digest"), &out->digest))
        return error_set(err, ERR_PRECONDITION, CURRENT " is damaged");
    return firecracker_version_parse(version, &out->version, err);
}

int firecracker_cache_open(const char *cache_dir, FirecrackerBuild *out, Error **err)
{
    AUTO_FREE char *path = xasprintf("%s/" DIRECTORY, cache_dir);
    AUTO_FREE char *current = xasprintf("%s/" CURRENT, path);

    if (!file_exists(AT_FDCWD, current)) {
        error_fill(err, ERR_NOT_FOUND,
                   "Firecracker is not installed; `" FIRECRACKER_INSTALL_COMMAND "` fetches it");
        return -1;
    }
    AUTO_CLOSE int dir = cache_dir_make(AT_FDCWD, path, err);
    for (int attempts = 3; dir >= 0 && read_current(dir, out, err);) {
        /* An install may have replaced it in between. */
        int program = file_open(dir, out->digest.hex, O_RDONLY, --attempts ? NULL : err);
        if (program >= 0)
            return program;
        if (!attempts)
            break;
    }
    error_prefix(err, "the Firecracker in %s needs `" FIRECRACKER_INSTALL_COMMAND "` again", path);
    return -1;
}

char *firecracker_cache_path(const char *cache_dir, const FirecrackerBuild *build)
{
    AUTO_FREE char *real = realpath(cache_dir, NULL);
    return xasprintf("%s/" DIRECTORY "/%s", real ? real : cache_dir, build->digest.hex);
}
