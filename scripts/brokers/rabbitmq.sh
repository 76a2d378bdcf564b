# RabbitMQ 3 from Debian (STOMP, AMQP 0-9-1) and RabbitMQ 4 from conda-forge
# (AMQP 1.0 as well). Both verify a client certificate; RabbitMQ 4 requires one,
# and offers SASL EXTERNAL, which logs in as its common name.

rabbitmq4_version=4.2.5
rabbitmq4_prefix=$cache/rabbitmq-$rabbitmq4_version
rabbitmq_normal_watermark=0.4

rabbitmq_installed() { [[ -x /usr/lib/rabbitmq/bin/rabbitmq-server ]]; }

rabbitmq_install() { apt_install rabbitmq-server openssl procps; }

rabbitmq_start() { rabbitmq_launch false; }

rabbitmq4_installed() { [[ -x $rabbitmq4_prefix/lib/rabbitmq/sbin/rabbitmq-server ]]; }

rabbitmq4_install() {
  command -v micromamba >/dev/null || die "installing rabbitmq4 needs micromamba"
  micromamba create -q -y -p "$rabbitmq4_prefix" -c conda-forge "rabbitmq-server=$rabbitmq4_version"
}

rabbitmq4_start() { rabbitmq_launch true; }

# rabbitmq_environment points the server and rabbitmqctl at the node in $dir,
# which has an Erlang cookie and a port mapper of its own, or those of its cluster.
rabbitmq_environment() {
  case $(<"$dir/kind") in
    rabbitmq) PATH=/usr/lib/rabbitmq/bin:/usr/bin:$PATH ;;
    rabbitmq4) PATH=$rabbitmq4_prefix/lib/rabbitmq/sbin:$rabbitmq4_prefix/bin:$PATH ;;
    *) die "the broker on port $port is not RabbitMQ" ;;
  esac
  export HOME=$dir LC_ALL=C.UTF-8
  export ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=$((port + 5))
  [[ ! -f $dir/cluster ]] || ERL_EPMD_PORT=$(($(head -n 1 "$dir/cluster") + 5))
  export ERL_AFLAGS='+sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}'
  export RABBITMQ_NODENAME=rabbit-$port@localhost RABBITMQ_DIST_PORT=$((port + 6))
  export RABBITMQ_CTL_DIST_PORT_MIN=$((port + 7)) RABBITMQ_CTL_DIST_PORT_MAX=$((port + 8))
  export RABBITMQ_CONF_ENV_FILE=$dir/rabbitmq-env.conf RABBITMQ_CONFIG_FILE=$dir/rabbitmq.conf
  export RABBITMQ_ADVANCED_CONFIG_FILE=$dir/advanced.config RABBITMQ_ENABLED_PLUGINS_FILE=$dir/enabled_plugins
  export RABBITMQ_MNESIA_BASE=$dir/data RABBITMQ_LOG_BASE=$dir RABBITMQ_LOGS=-
  # Pinned schedulers would compete with the client under test for the same cores.
  export RABBITMQ_SCHEDULER_BIND_TYPE=u
}

# rabbitmq_launch REQUIRE_CLIENT_CERT
rabbitmq_launch() {
  local plugins='rabbitmq_stomp, rabbitmq_recent_history_exchange' advanced=
  cat >"$dir/rabbitmq.conf" <<CONF
stomp.listeners.tcp.1 = 127.0.0.1:$port
listeners.tcp.1 = 127.0.0.1:$((port + 1))
stomp.listeners.ssl.1 = 127.0.0.1:$((port + 3))
listeners.ssl.1 = 127.0.0.1:$((port + 4))
ssl_options.cacertfile = $certs/ca.pem
ssl_options.certfile = $certs/server.pem
ssl_options.keyfile = $certs/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = $1
vm_memory_high_watermark.relative = $rabbitmq_normal_watermark
log.console.level = warning
CONF
  if [[ $(<"$dir/kind") == rabbitmq4 ]]; then
    plugins+=', rabbitmq_auth_mechanism_ssl'
    # Naming any mechanism replaces the defaults, which are the first three.
    cat >>"$dir/rabbitmq.conf" <<CONF
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = AMQPLAIN
auth_mechanisms.3 = ANONYMOUS
auth_mechanisms.4 = EXTERNAL
ssl_cert_login_from = common_name
CONF
    [[ ${QUORUM_QUEUES:-} != 1 ]] || echo 'default_queue_type = quorum' >>"$dir/rabbitmq.conf"
    [[ -z ${NET_TICKTIME:-} ]] || echo "net_ticktime = $NET_TICKTIME" >>"$dir/rabbitmq.conf"
    if [[ -n ${OAUTH_KEY:-} ]]; then
      plugins+=', rabbitmq_auth_backend_oauth2' advanced=", $(rabbitmq_oauth)"
      printf 'auth_backends.%s\n' '1 = internal' '2 = rabbit_auth_backend_oauth2' >>"$dir/rabbitmq.conf"
    fi
  fi
  echo "[$plugins]." >"$dir/enabled_plugins"
  # A channel looks for consumer timeouts at each tick, which is once a minute as shipped.
  echo "[{rabbit, [{channel_tick_interval, 250}]}$advanced]." >"$dir/advanced.config"

  listens=(0 1 3 4)
  (
    rabbitmq_environment
    if [[ -f $dir/cluster ]]; then
      cluster_peers >>"$dir/rabbitmq.conf"
      launch rabbitmq-server
    else
      launch bash -c 'epmd & exec rabbitmq-server'
    fi
  )
}

# rabbitmq_oauth prints the OAuth 2 settings. rabbitmq.conf takes no symmetric key.
rabbitmq_oauth() {
  cat <<ERLANG
{rabbitmq_auth_backend_oauth2, [
  {resource_server_id, <<"rabbitmq">>},
  {key_config, [
    {default_key, <<"test">>},
    {signing_keys, #{<<"test">> => {map, #{<<"kty">> => <<"oct">>, <<"alg">> => <<"HS256">>, <<"k">> => <<"$OAUTH_KEY">>}}}}]}]}
ERLANG
}

# rabbitmq_watermark FRACTION sets the share of memory at which the memory alarm is raised.
rabbitmq_watermark() (
  require_running
  rabbitmq_environment
  rabbitmqctl -q set_vm_memory_high_watermark "$1"
)
