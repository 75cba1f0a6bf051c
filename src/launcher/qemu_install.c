#include "launcher/qemu_install.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"

/* Older ones need write access to the memory file that all sandboxes of a shape share. */
enum { LEAST_MAJOR = 8, LEAST_MINOR = 2 };

static bool ask(const char *const argv[], Buffer *answer, Error **err)
{
    buffer_reserve(answer, 0);
    return program_run(argv, -1, deadline_in(MINUTE), answer, err);
}

static bool find_version(QemuInstall *qemu, Error **err)
{
    AUTO_BUFFER Buffer answer = { 0 };
    if (!ask((const char *[]){ qemu->binary, "--version", NULL }, &answer, err))
        return false;

    char *number = strstr(buffer_text(&answer), "version ");
    if (!number)
        return error_set(err, ERR_PRECONDITION, "%s does not tell its version", qemu->binary);
    qemu->major = (int)strtol(number + strlen("version "), &number, 10);
    qemu->minor = *number == '.' ? (int)strtol(number + 1, &number, 10) : 0;
    qemu->patch = *number == '.' ? (int)strtol(number + 1, NULL, 10) : 0;
    if (qemu->major < LEAST_MAJOR || (qemu->major == LEAST_MAJOR && qemu->minor < LEAST_MINOR))
        return error_set(err, ERR_PRECONDITION, "QEMU %d.%d is too old: Berth needs %d.%d or later",
                         qemu->major, qemu->minor, LEAST_MAJOR, LEAST_MINOR);
    return true;
}

static char *find_firmware(const char *dirs, const char *name, Error **err)
{
    AUTO_FREE char *copy = xstrdup(dirs);

    for (char *rest = copy, *dir; (dir = strsep(&rest, "\n"));) {
        AUTO_FREE char *path = xasprintf("%s/%s", dir, name);
        if (*dir == '/' && access(path, R_OK) == 0)
            return TAKE(path);
    }
    error_fill(err, ERR_NOT_FOUND, "QEMU's firmware file %s is not installed", name);
    return NULL;
}

static bool add_library_dir(QemuInstall *qemu, const char *dir, Error **err)
{
    for (size_t i = 0; i < QEMU_LIBRARY_DIRS_MAX; i++) {
        if (!qemu->library_dirs[i])
            qemu->library_dirs[i] = xstrdup(dir);
        if (text_equal(qemu->library_dirs[i], dir))
            return true;
    }
    return error_set(err, ERR_PRECONDITION, "QEMU's libraries lie in more than %d directories",
                     QEMU_LIBRARY_DIRS_MAX);
}

bool qemu_install_find_libraries(QemuInstall *qemu, const char *program, int lent, Error **err)
{
    AUTO_BUFFER Buffer answer = { 0 };
    if (!program_run((const char *[]){ DYNAMIC_LOADER, "--list", program, NULL }, lent,
                     deadline_in(MINUTE), &answer, err))
        return false;

    /* Lines read "NAME => PATH (ADDRESS)". */
    for (char *rest = (char *)answer.data, *line; (line = strsep(&rest, "\n"));) {
        char *path = strstr(line, "=> /");
        if (path && !add_library_dir(qemu, dirname(path + strlen("=> ")), err))
            return false;
    }
    return true;
}

bool qemu_install_find(QemuInstall *qemu, Error **err)
{
    AUTO_BUFFER Buffer dirs = { 0 };

    qemu->binary = program_find("qemu-system-x86_64", err);
    if (!qemu->binary || !find_version(qemu, err) ||
        !qemu_install_find_libraries(qemu, qemu->binary, -1, err) ||
        !ask((const char *[]){ qemu->binary, "-L", "help", NULL }, &dirs, err))
        return false;
    qemu->program = xstrdup(qemu->binary);
    qemu->module = file_exists(AT_FDCWD, QEMU_MODULE) ? xstrdup(QEMU_MODULE) : NULL;
    qemu->bios = find_firmware(buffer_text(&dirs), "bios-microvm.bin", err);
    qemu->pvh_rom = qemu->bios ? find_firmware(buffer_text(&dirs), "pvh.bin", err) : NULL;
    return qemu->pvh_rom != NULL;
}

void qemu_install_free(QemuInstall *qemu)
{
    free(qemu->binary);
    free(qemu->program);
    free(qemu->module);
    free(qemu->bios);
    free(qemu->pvh_rom);
    for (char **dir = qemu->library_dirs; *dir; dir++)
        free(*dir);
    *qemu = (QemuInstall){ 0 };
}
