#include "catalog/kept.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/file.h"
#include "base/members.h"
#include "base/program.h"
#include "template/cache.h"
#include "template/digest.h"

#define MANIFEST "vmm.json"
#define ASIDE ".new"
#define PROGRAM "program"

enum { MANIFEST_FORMAT = 1, FILE_BYTES_MAX = 512 * MIB };

static const char *const kind_names[] = { "qemu", "firecracker", NULL };

typedef struct {
    const char *name;
    EngineKind kind;
    size_t path; /* the offset of its path in a Vmm */
    mode_t mode;
    bool is_optional;
} Part;

static const Part parts[] = {
    { PROGRAM, ENGINE_FIRECRACKER, offsetof(Vmm, firecracker), .mode = 0555 },
    { PROGRAM, ENGINE_QEMU, offsetof(Vmm, qemu.program), .mode = 0555 },
    { "bios-microvm.bin", ENGINE_QEMU, offsetof(Vmm, qemu.bios), .mode = 0444 },
    { "pvh.bin", ENGINE_QEMU, offsetof(Vmm, qemu.pvh_rom), .mode = 0444 },
    { "accel-tcg.so", ENGINE_QEMU, offsetof(Vmm, qemu.module), 0444, .is_optional = true },
};

static char **path_of(const Vmm *vmm, const Part *part)
{
    return (char **)((char *)vmm + part->path);
}

void vmm_free(Vmm *vmm)
{
    qemu_install_free(&vmm->qemu);
    free(vmm->firecracker);
    free(vmm->defect);
    *vmm = (Vmm){ 0 };
}

char *file_stamp(int fd)
{
    struct stat status;

    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return NULL;
    return xasprintf("%lu:%ld:%ld.%09ld:%ld.%09ld", status.st_ino, status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

static bool copy_part(int dir, const Vmm *found, const Part *part, json_t *files, Error **err)
{
    const char *source = *path_of(found, part);
    AUTO_BUFFER Buffer content = { 0 };

    if (!file_read(AT_FDCWD, source, FILE_BYTES_MAX, &content, err))
        return false;
    Digest digest = digest_of(buffer_bytes(&content));
    if (text_equal(part->name, PROGRAM) && !text_equal(digest.hex, found->digest))
        return error_set(err, ERR_CONFLICT, "%s changed while it was read", source);
    if (!file_replace(dir, part->name, buffer_bytes(&content), part->mode, err))
        return false;

    AUTO_CLOSE int copy = file_open(dir, part->name, O_RDONLY, NULL);
    AUTO_FREE char *stamp = file_stamp(copy);
    json_object_set_new(files, part->name,
                        json_pack("{ss ss?}", "sha256", digest.hex, "stamp", stamp));
    return true;
}

static bool copy_aside(int vmms_dir, const Vmm *found, Error **err)
{
    AUTO_CLOSE int dir = cache_dir_make(vmms_dir, ASIDE, err);
    AUTO_JSON json_t *manifest =
        json_pack("{si ss si si si so s{}}", "format", MANIFEST_FORMAT, "kind",
                  kind_names[found->kind], "major", found->major, "minor", found->minor, "patch",
                  found->patch, "installed_as", json_text(found->qemu.binary), "files");

    for (const Part *part = parts; dir >= 0 && part < parts + COUNT_OF(parts); part++) {
        if (part->kind == found->kind && *path_of(found, part) &&
            !copy_part(dir, found, part, json_object_get(manifest, "files"), err))
            return false;
    }
    return dir >= 0 && json_file_write(dir, MANIFEST, manifest, 0644, err);
}

bool kept_add(int vmms_dir, const Vmm *found, Error **err)
{
    bool done = tree_remove(vmms_dir, ASIDE, err) && copy_aside(vmms_dir, found, err) &&
                tree_remove(vmms_dir, found->digest, err);

    if (done && (renameat(vmms_dir, ASIDE, vmms_dir, found->digest) < 0 || fsync(vmms_dir) < 0))
        done = error_errno(err, "publish the copy");
    tree_remove(vmms_dir, ASIDE, NULL);
    return done;
}

/* Renews the stamp in `record` where the file was only touched or moved. */
static bool verify_part(int dir, const char *name, json_t *record, Error **err)
{
    AUTO_CLOSE int file = file_open(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, err);
    AUTO_FREE char *stamp = file_stamp(file);
    struct stat status;
    Digest digest;

    if (file < 0)
        return false;
    if (!stamp || fstat(file, &status) < 0 || status.st_uid != geteuid() || (status.st_mode & 022))
        return error_set(err, ERR_PRECONDITION, "%s is not a file that root alone can write", name);
    if (text_equal(stamp, json_get_text(record, "stamp")))
        return true;
    if (!digest_of_file(file, &digest, err))
        return error_wrap(err, "%s", name);
    if (!text_equal(digest.hex, json_get_text(record, "sha256")))
        return error_set(err, ERR_PRECONDITION, "the digest of %s differs", name);
    json_object_set_new(record, "stamp", json_string(stamp));
    return true;
}

static bool read_manifest(const json_t *manifest, Vmm *vmm, Error **err)
{
    const char *kind_name = json_get_text(manifest, "kind");
    const json_t *program = json_object_get(json_object_get(manifest, "files"), PROGRAM);
    const char *binary = json_get_text(manifest, "installed_as");
    int kind = kind_name ? name_index(kind_names, kind_name) : -1;

    if (kind < 0 || !text_equal(json_get_text(program, "sha256"), vmm->digest) ||
        (kind == ENGINE_QEMU && (!binary || *binary != '/')))
        return error_set(err, ERR_PRECONDITION, MANIFEST " is damaged");
    vmm->kind = (EngineKind)kind;
    vmm->major = (int)json_get_int(manifest, "major");
    vmm->minor = (int)json_get_int(manifest, "minor");
    vmm->patch = (int)json_get_int(manifest, "patch");
    vmm->qemu.binary = xstrdup(binary);
    return true;
}

static bool load(int vmms_dir, Vmm *vmm, Error **err)
{
    AUTO_CLOSE int dir = cache_dir_make(vmms_dir, vmm->digest, err);
    AUTO_JSON json_t *stored = dir < 0 ? NULL : json_file_read(dir, MANIFEST, MANIFEST_FORMAT, err);
    AUTO_JSON json_t *manifest = json_deep_copy(stored);

    if (!manifest || !read_manifest(manifest, vmm, err))
        return false;
    for (const Part *part = parts; part < parts + COUNT_OF(parts); part++) {
        json_t *record = json_object_get(json_object_get(manifest, "files"), part->name);
        if (part->kind != vmm->kind || (!record && part->is_optional))
            continue;
        if (!verify_part(dir, part->name, record, err))
            return false;
        *path_of(vmm, part) = xasprintf(VMMS_DIR "/%s/%s", vmm->digest, part->name);
    }
    if (!json_equal(stored, manifest))
        json_file_write(dir, MANIFEST, manifest, 0644, NULL);
    return true;
}

void kept_load(int vmms_dir, const char *digest, Vmm *out)
{
    AUTO_ERROR Error *failure = NULL;

    *out = (Vmm){ 0 };
    text_copy(out->digest, sizeof out->digest, digest);
    if (!load(vmms_dir, out, &failure))
        out->defect = xasprintf("its copy in the state directory is damaged: %s", failure->text);
}

/* The loader maps the program, as the jail will: through a mount of its own if need be. */
static int open_for_loader(int vmms_dir, const char *path, Error **err)
{
    struct mount_attr executable = { .attr_clr = MOUNT_ATTR_NOEXEC };
    struct statvfs mount;

    if (fstatvfs(vmms_dir, &mount) < 0 || !(mount.f_flag & ST_NOEXEC))
        return file_open(vmms_dir, path, O_RDONLY, err);
    AUTO_CLOSE int tree = open_tree(vmms_dir, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (tree >= 0 && mount_setattr(tree, "", AT_EMPTY_PATH, &executable, sizeof executable) == 0)
        return fd_take(&tree);
    error_fill_errno(err, "bind %s", path);
    return -1;
}

void kept_find_libraries(int vmms_dir, Vmm *vmm)
{
    AUTO_ERROR Error *failure = NULL;

    if (vmm->kind != ENGINE_QEMU || vmm->defect)
        return;
    AUTO_FREE char *path = xasprintf("%s/" PROGRAM, vmm->digest);
    AUTO_CLOSE int program = open_for_loader(vmms_dir, path, &failure);
    if (program < 0 ||
        !qemu_install_find_libraries(&vmm->qemu, PROGRAM_LENT_PATH, program, &failure))
        vmm->defect = xasprintf("this host lacks libraries that it needs: %s", failure->text);
}
