#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"
#include "sandbox/vault/inside.h"
#include "template/image.h"

#define IMAGE "image"

ImageBundle image_bundle_of(const char *image_digest)
{
    ImageBundle name;

    snprintf(name.text, sizeof name.text, IMAGE "/%.64s", image_digest);
    return name;
}

bool vault_store_image(Service *service, const char *image_digest, int image, Error **err)
{
    ImageBundle name = image_bundle_of(image_digest);

    return vault_share(service, name.text, &(BlobFile){ IMAGE, .dir = image }, err) ||
           error_wrap(err, "store the template's image");
}

bool vault_fetch_image(Service *service, const Digest *image, int dir, Error **err)
{
    ImageBundle name = image_bundle_of(image->hex);
    AUTO_FREE char *file = image_file_name(image);
    AUTO_TURN Turn turn = turn_take(service->vault, name.text);
    AUTO_STAGING Staging staging = NO_STAGING;

    if (file_exists(dir, file))
        return true;
    AUTO_JSON json_t *found = blob_find(service->vault->store, name.text, err);
    return (found && staging_open(&staging, dir, err) &&
            blob_get(service->vault->store, found, blob_place_in, &staging.dir, err) &&
            (fchmodat(staging.dir, IMAGE, 0444, 0) == 0 || error_errno(err, "set its mode")) &&
            staging_publish(&staging, IMAGE, file, err)) ||
           error_wrap(err, "fetch the template's image");
}
