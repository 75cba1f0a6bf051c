/* The routes under {S}/files, and what they share. */
#pragma once

#include "api/space/handlers.h"
#include "sandbox/files.h"

/* file_routes.c */
Handler space_stat_file, space_list_files, space_make_directory, space_remove_file,
    space_rename_file;
/* file_write_routes.c */
Handler space_write_file, space_write_files;
/* file_transfer_routes.c */
Handler space_read_file, space_download_file, space_upload_file, space_download_archive,
    space_upload_archive;
/* file_change_routes.c */
Handler space_enable_changes, space_disable_changes, space_list_changes;
extern const char *const file_change_names[FILE_OVERFLOW];

/* All but the sandbox and the user. */
FileAccess file_access_of(ApiCall *call);
/* Results borrow from `in`. */
bool read_file_path(const Fields *in, const char *key, const char **out, Error **err);
/* The route's sandbox, and `user`. */
bool read_file_access(ApiCall *call, const Fields *in, FileAccess *out, Error **err);
/* Sets `flag` in *flags if the member, or else its default, is true. */
bool read_file_flag(const Fields *in, const char *key, bool by_default, uint64_t flag,
                    uint64_t *flags, Error **err);

/* file_transfer_routes.c: the file at the request's path, or the range of it that was asked for. */
bool reply_with_file(ApiCall *call, const FileAccess *access, FileRequest request, Error **err);
