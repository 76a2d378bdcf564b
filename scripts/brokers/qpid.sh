# Qpid Broker-J from Maven Central (AMQP 1.0).
#
# Its one virtual host is named brokerpool, and a client has to ask for it by
# that name. Queues are created on demand, and kept in Derby. A name that starts
# with topic- and has no dot is created as a fanout exchange, but only by a sender.

qpid_version=9.2.1
qpid_home=$cache/qpid-$qpid_version

qpid_installed() { [[ -d $qpid_home ]]; }

qpid_install() {
  maven_install "$qpid_home" org.apache.qpid:qpid-broker-{core,plugins-{amqp-1-0-protocol,memory-store,derby-store}}:"$qpid_version"
}

qpid_start() {
  local host='{"type": "DERBY", "nodeAutoCreationPolicies": [
    {"pattern": "topic-[^/.]+", "nodeType": "Exchange", "createdOnPublish": true, "attributes": {"type": "fanout"}},
    {"pattern": "(?!topic-[^/.]+$)[^/]+", "nodeType": "Queue", "createdOnPublish": true, "createdOnConsume": true, "attributes": {"durable": true}}]}'
  host=${host//$'\n'/}
  local listener='"bindingAddress": "127.0.0.1", "protocols": ["AMQP_1_0"], "authenticationProvider": "logins",
    "virtualhostaliases": [{"name": "byName", "type": "nameAlias"}]'
  cat >"$dir/qpid.json" <<JSON
{
  "name": "qpid-$port",
  "modelVersion": "9.0",
  "authenticationproviders": [{
    "name": "logins", "type": "Plain", "secureOnlyMechanisms": [],
    "users": [{"name": "guest", "type": "managed", "password": "guest"}]
  }],
  "keystores": [{
    "name": "server", "type": "FileKeyStore", "keyStoreType": "PKCS12",
    "storeUrl": "$certs/server.p12", "password": "$keystore_password"
  }],
  "ports": [
    {"name": "amqp", "port": $((port + 1)), $listener},
    {"name": "amqp-tls", "port": $((port + 4)), "transports": ["SSL"], "keyStore": "server", $listener}
  ],
  "virtualhostnodes": [{"name": "brokerpool", "type": "JSON", "virtualHostInitialConfiguration": "${host//\"/\\\"}"}]
}
JSON
  rm -f "$dir/started"
  listens=(1 4)
  launch_java "$qpid_home/*" RunQpid -Dqpid.work_dir="$dir/data"
}

# Qpid has no STOMP to try a login with, so its main class says when it is ready.
qpid_started() { [[ -f $dir/started ]]; }
