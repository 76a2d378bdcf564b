# An ActiveMQ that shares another's KahaDB directory. Whichever holds the lock on
# that directory is the master, and the other opens no port until it gets it.

# The class that logs, at level INFO, that a broker has found the lock taken.
standby_logger=org.apache.activemq.store.SharedFileLocker

# standby_start PORT MASTER_PORT returns once the broker is waiting for the lock.
standby_start() {
  local kind store
  select_broker "$2"
  require_running
  kind=$(<"$dir/kind") store=$(activemq_store)
  [[ $kind == activemq* && -d $store ]] || die "the broker on port $port is no ActiveMQ with a store"

  select_broker "$1"
  ! running || die "a broker runs on port $port already"
  mkdir -p "$dir"
  echo "$store" >"$dir/store"
  [[ ! -f $dir/log ]] || mv "$dir/log" "$dir/log.old"
  spawn "$kind"
  await grep -q 'is locked by another server' "$dir/log"
  echo "$kind: standing by for port $2"
}
