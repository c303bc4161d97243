#!/bin/sh
# Writes Triton's repository, and makes the stack's secrets once.
set -eu
bilatera models triton-repository --out /srv/models --threads 2

cd /srv/secrets
[ ! -e environment ] || exit 0
redis=$(openssl rand -hex 20) bridge=$(openssl rand -hex 20) client=$(openssl rand -hex 20) password=$(openssl rand -hex 12)
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1825 -subj /CN=gateway \
    -addext subjectAltName=DNS:gateway,DNS:localhost -keyout gateway.key -out gateway.crt
echo "requirepass $redis" > redis.conf
printf 'client:%s\nbridge:%s\n' "$client" "$bridge" > tokens
printf %s "$client" > client-token
printf %s "$password" > password
cat > orthanc.json <<JSON
{
  "StorageDirectory": "/var/lib/orthanc/db",
  "RemoteAccessAllowed": true,
  "AuthenticationEnabled": true,
  "RegisteredUsers": {"admin": "$password"},
  "DefaultEncoding": "Utf8",
  "DicomModalities": {"bilatera": ["BILATERA", "bridge", 11112]},
  "JobsHistorySize": 10000,
  "LuaScripts": ["/etc/orthanc/forward.lua"]
}
JSON
printf 'export BILATERA_REDIS_PASSWORD=%s BILATERA_TOKEN=%s\n' "$redis" "$bridge" > environment
