#include <fcntl.h>

#include "base/file.h"
#include "target.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void add_samples(int corpus, const Subject *subject)
{
    for (size_t i = 0;; i++) {
        AUTO_FREE char *name = xasprintf("sample-%td-%zu", subject - target_subjects, i);
        AUTO_BUFFER Buffer sample = { 0 };

        if (!subject_sample(subject, i, &sample))
            return;
        REQUIRE(file_replace(corpus, name, buffer_bytes(&sample), 0644, NULL));
    }
}

/* Puts the samples into the corpus, which is the last argument. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    AUTO_CLOSE int corpus = file_open(AT_FDCWD, (*argv)[*argc - 1], O_RDONLY | O_DIRECTORY, NULL);

    for (const Subject *subject = target_subjects; corpus >= 0 && subject->run; subject++)
        add_samples(corpus, subject);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (const Subject *subject = target_subjects; subject->run; subject++)
        subject->run((Bytes){ data, size });
    return 0;
}
