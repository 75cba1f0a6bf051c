#include "target.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/file.h"

bool subject_sample(const Subject *subject, size_t index, Buffer *out)
{
    if (subject->build_sample)
        subject->build_sample(index, out);
    else
        buffer_add(out, subject->samples[index].data, subject->samples[index].len);
    return out->len > 0;
}

bool same_bytes(Bytes a, Bytes b)
{
    return a.len == b.len && (!a.len || memcmp(a.data, b.data, a.len) == 0);
}

bool same_buffers(const Buffer *a, const Buffer *b)
{
    return same_bytes(buffer_bytes(a), buffer_bytes(b));
}

char *text_of(Bytes input)
{
    size_t len = input.len ? strnlen((const char *)input.data, input.len) : 0;
    char *text = xcalloc(len + 1, 1);

    return len ? memcpy(text, input.data, len) : text;
}

size_t piece_size_of(Bytes input)
{
    return 1 + input.len % 64;
}

static char *scratch_path;

static void remove_scratch(void)
{
    tree_remove(AT_FDCWD, scratch_path, NULL);
}

int scratch_dir(void)
{
    static int dir = -1;

    if (dir < 0) {
        scratch_path = xasprintf("%s/berth-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
        REQUIRE(mkdtemp(scratch_path) && atexit(remove_scratch) == 0);
        REQUIRE((dir = dir_make(AT_FDCWD, scratch_path, 0700, NULL)) >= 0);
    }
    return dir;
}

int file_holding(Bytes content)
{
    int file = memfd_create("input", MFD_CLOEXEC);

    REQUIRE(file >= 0 && fd_pwrite_all(file, content.data, content.len, 0, NULL));
    return file;
}

Speaker speaker_of(Bytes said)
{
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    REQUIRE(fd_write_all(ends[1], said.data, said.len, NULL) && shutdown(ends[1], SHUT_WR) == 0);
    return (Speaker){ ends[0], ends[1] };
}

void speaker_close(Speaker *speaker)
{
    fd_close(&speaker->fd);
    fd_close(&speaker->peer);
}
