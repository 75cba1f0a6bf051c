#include "gateway/gateway.h"
#include "http/certificate.h"
#include "http/tls.h"

bool gateway_authority_new(Buffer *out, Error **err)
{
    AUTO_IDENTITY Identity authority = { 0 };

    return (identity_found(&authority, "Berth egress CA") &&
            pem_add(out, authority.key, authority.certificate)) ||
           tls_fail("make the gateway's certificate authority", err);
}

bool gateway_authority_certificate(Bytes authority, Buffer *out, Error **err)
{
    return pem_load_certificates(authority, NULL, out) == 1 ||
           error_set(err, ERR_INTERNAL, "the gateway's certificate authority is damaged");
}
