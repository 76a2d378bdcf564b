# One throwaway CA for all brokers, so that a client can fail over between them.

keystore_password=brokerpool

# issue NAME COMMON_NAME EXTENSIONS writes NAME.key and NAME.pem.
issue() {
  openssl req -new -newkey rsa:2048 -nodes -subj "/CN=$2" -keyout "$1.key" -out "$1.csr"
  openssl x509 -req -in "$1.csr" -CA ca.pem -CAkey ca.key -CAcreateserial -days 3650 \
    -extfile <(echo "$3") -out "$1.pem"
}

ensure_certs() {
  [[ ! -d $certs ]] || return 0
  command -v openssl >/dev/null || die "making certificates needs openssl"
  mkdir -p "$cache"
  local draft
  draft=$(mktemp -d "$certs.XXXXXX")
  (
    cd "$draft" || exit
    trap '(($? == 0)) || cat log >&3' EXIT
    exec 3>&2 &>log
    openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj '/CN=brokerpool test CA' \
      -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.pem
    issue server localhost $'extendedKeyUsage=serverAuth\nsubjectAltName=DNS:localhost,IP:127.0.0.1'
    issue client guest extendedKeyUsage=clientAuth
    openssl pkcs12 -export -in server.pem -inkey server.key -passout "pass:$keystore_password" -out server.p12
    rm -f ca.key ca.srl ./*.csr log
  )
  # Of several concurrent callers, the first to rename wins.
  mv -T "$draft" "$certs" 2>/dev/null || rm -rf "$draft"
}
