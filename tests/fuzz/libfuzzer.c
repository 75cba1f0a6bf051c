#include <fcntl.h>

#include "base/file.h"
#include "target.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Puts the samples into the corpus, which is the last argument. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    AUTO_CLOSE int corpus = file_open(AT_FDCWD, (*argv)[*argc - 1], O_RDONLY | O_DIRECTORY, NULL);

    for (size_t i = 0; corpus >= 0 && target_samples[i].len; i++) {
        AUTO_FREE char *name = xasprintf("sample-%zu", i);
        file_replace(corpus, name, target_samples[i], 0644, NULL);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target_run((Bytes){ data, size });
    return 0;
}
