#include "runtime/blanks.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/thread.h"
#include "runtime/disk.h"
#include "runtime/sparse.h"

enum { SIZES_KEPT = 4 };

typedef struct {
    int64_t mib; /* 0 in a free place */
    int file;
} Blank;

struct Blanks {
    int disks_dir;
    pthread_mutex_t lock;
    Blank kept[SIZES_KEPT]; /* the latest used first */
};

Blanks *blanks_new(int disks_dir)
{
    Blanks *blanks = xcalloc(1, sizeof *blanks);
    *blanks = (Blanks){ .disks_dir = disks_dir, .lock = PTHREAD_MUTEX_INITIALIZER };
    return blanks;
}

void blanks_free(Blanks *blanks)
{
    for (size_t i = 0; blanks && i < SIZES_KEPT && blanks->kept[i].mib; i++)
        close(blanks->kept[i].file);
    free(blanks);
}

static int make(const Blanks *blanks, int64_t mib, Error **err)
{
    AUTO_CLOSE int file = file_open(blanks->disks_dir, ".", O_TMPFILE | O_RDWR, err);
    return file >= 0 && disk_format(file, mib, err) ? fd_take(&file) : -1;
}

bool blanks_clone(Blanks *blanks, int64_t mib, int disk, Error **err)
{
    LOCK_SCOPE(&blanks->lock);
    size_t place = 0;

    while (place < SIZES_KEPT - 1 && blanks->kept[place].mib != mib)
        place++;
    Blank blank = blanks->kept[place];
    if (blank.mib != mib) {
        int file = make(blanks, mib, err);
        if (file < 0)
            return false;
        if (blank.mib)
            close(blank.file);
        blank = (Blank){ mib, file };
    }
    for (; place > 0; place--)
        blanks->kept[place] = blanks->kept[place - 1];
    blanks->kept[0] = blank;
    return sparse_clone(blank.file, disk, err);
}
