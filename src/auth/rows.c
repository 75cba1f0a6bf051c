/* From the database's rows to what the API shows. */
#include <string.h>

#include "auth/internal.h"

json_t *row_present(json_t *row)
{
    for (void *at = json_object_iter(row); at; at = json_object_iter_next(row, at)) {
        int64_t wall = json_integer_value(json_object_iter_value(at));
        if (text_equal(strrchr(json_object_iter_key(at), '_'), "_at"))
            json_object_iter_set_new(row, at, json_timestamp(wall));
    }
    return row;
}

json_t *rows_present(json_t *rows, json_t *(*present)(json_t *row))
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        present(json_array_get(rows, i));
    return rows;
}

void row_present_flag(json_t *row, const char *column)
{
    json_object_set_new(row, column, json_boolean(json_get_int(row, column)));
}
