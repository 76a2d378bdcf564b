# A cluster of RabbitMQ 4 nodes. The file $dir/cluster of each lists the ports
# of all. They share an Erlang cookie and a port mapper (epmd). That listens in the
# first node's block of ports, but has its own process group, to outlast that node.

# cluster_start PORT... returns once every node takes logins and sees the others.
cluster_start() {
  local node job jobs=() failed=0 cookie
  rabbitmq4_installed || die "rabbitmq4 is not installed; run: $0 install rabbitmq4"
  for node; do
    select_broker "$node"
    [[ ! -e $dir ]] || die "port $port holds data; run: $0 wipe-cluster $*"
  done
  ! listening $(($1 + 5)) || die "port $(($1 + 5)) is in use"
  cookie=$(openssl rand -hex 16)
  for node; do
    select_broker "$node"
    mkdir "$dir"
    printf '%s\n' "$@" >"$dir/cluster"
    (umask 077 && echo "$cookie" >"$dir/.erlang.cookie")
  done

  select_port_mapper "$1"
  mkdir -p "$dir"
  launch "$rabbitmq4_prefix/bin/epmd" -address 127.0.0.1 -port $(($1 + 5))
  for node; do
    "$self" start rabbitmq4 "$node" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job" || failed=1; done
  ((!failed)) || die "the cluster did not start"

  select_broker "$1"
  rabbitmq_environment
  rabbitmqctl -q await_online_nodes $#
}

# cluster_wipe PORT... takes the ports in the order that cluster_start had them.
cluster_wipe() {
  local node
  for node; do
    select_broker "$node"
    wipe
  done
  select_port_mapper "$1"
  wipe
}

select_port_mapper() { dir=$state/$1-epmd; }

# cluster_peers prints the lines of rabbitmq.conf that make a new node join the others.
cluster_peers() {
  echo 'cluster_formation.peer_discovery_backend = classic_config'
  awk '{ print "cluster_formation.classic_config.nodes." NR " = rabbit-" $1 "@localhost" }' "$dir/cluster"
}

# cluster_leader QUEUE prints the port of the node that leads a quorum queue.
cluster_leader() {
  require_running
  rabbitmq_environment
  local leader
  leader=$(rabbitmqctl -q list_queues --no-table-headers name leader | awk -F '\t' -v queue="$1" '$1 == queue { print $2 }')
  [[ $leader =~ ^rabbit-([0-9]+)@ ]] || die "the node on port $port knows no leader of \"$1\""
  echo "${BASH_REMATCH[1]}"
}
