"""A stand-in for AWS Secrets Manager that checks Signature Version 4."""

import hashlib
import hmac
import http.server
import json
import re

KEY_ID, KEY, TOKEN = "AKIDEXAMPLE", "a-secret/key+for-tests", "a-session-token"
REGION = "eu-west-1"
ARN = f"arn:aws:secretsmanager:{REGION}:123456789012:secret:"


def signature(key: str, scope: str, date: str, canonical_request: str) -> str:
    signing_key = f"AWS4{key}".encode()
    for part in scope.split("/"):
        signing_key = hmac.digest(signing_key, part.encode(), "sha256")
    digest = hashlib.sha256(canonical_request.encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", date, scope, digest])
    return hmac.digest(signing_key, text.encode(), "sha256").hex()


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def is_signed(self, body: bytes) -> bool:
        date = self.headers["X-Amz-Date"]
        scope = f"{date[:8]}/{REGION}/secretsmanager/aws4_request"
        pattern = (
            rf"AWS4-HMAC-SHA256 Credential={KEY_ID}/{scope}, SignedHeaders=(\S+), Signature=(\w+)"
        )
        if not (found := re.fullmatch(pattern, self.headers["Authorization"])):
            return False
        names = found[1].split(";")
        headers = "".join(f"{name}:{self.headers[name]}\n" for name in names)
        lines = ["POST", self.path, "", headers, found[1], hashlib.sha256(body).hexdigest()]
        return (
            {"host", "x-amz-date", "x-amz-target"} <= set(names)
            and self.headers["X-Amz-Security-Token"] == TOKEN
            and found[2] == signature(KEY, scope, date, "\n".join(lines))
        )

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        assert self.headers["X-Amz-Target"] == "secretsmanager.GetSecretValue"
        value = self.server.secrets.get(json.loads(body)["SecretId"])
        if self.server.is_down:
            status, reply = 500, {"__type": "InternalServiceError"}
        elif not self.is_signed(body):
            status, reply = 400, {"__type": "InvalidSignatureException"}
        elif value is None:
            status, reply = 400, {"__type": "ResourceNotFoundException"}
        else:
            status, reply = 200, {"SecretString": value}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


class SecretsManager(http.server.HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.secrets: dict[str, str] = {}
        self.is_down = False

    def flags(self, prefix: str, key: str = KEY) -> list[str]:
        return [
            *("--aws-secrets-endpoint", f"http://127.0.0.1:{self.server_port}"),
            *("--aws-access-key-id", KEY_ID, "--aws-secret-access-key", key),
            *("--aws-session-token", TOKEN, "--aws-secret-prefix", ARN + prefix),
            *("--aws-secret-refresh", "1s"),
        ]
