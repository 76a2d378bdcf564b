# Starting, watching and ending the process group of the broker in $dir.

listens=()

listening() { (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# launch COMMAND... runs a broker in a session of its own, under a shell that
# takes the whole group down when the broker or its owner ends.
launch() {
  # shellcheck disable=SC2016 # expanded by the inner shell
  local supervise='
    if [[ -n ${BROKERPOOL_OWNER_PID:-} ]]; then
      { while kill -0 "$BROKERPOOL_OWNER_PID"; do sleep 1; done; kill -KILL 0; } &
    fi
    trap : TERM
    "$@"
    kill -KILL 0'
  (
    cd "$dir" || exit
    setsid bash -c "$supervise" "[broker $dir]" "$@" </dev/null >>log 2>&1 &
    echo $! >pid
  )
  local deadline=$((SECONDS + 5))
  until running || ((SECONDS > deadline)); do sleep 0.02; done
}

# running reports whether the recorded pid is still the shell that launch made.
# The tag in its arguments tells it from another process that has reused the pid.
running() {
  [[ -f $dir/pid ]] || return 1
  [[ $(tr '\0' ' ' 2>/dev/null <"/proc/$(<"$dir/pid")/cmdline") == *"[broker $dir]"* ]]
}

# group_alive PGID ignores zombies, which a container's init may never reap. It
# looks at threads, because sockets and file locks last until the last one ends.
group_alive() {
  ps -eLo pgid=,stat= | awk -v group="$1" '$1 == group && $2 !~ /^Z/ { found = 1 } END { exit !found }'
}

# halt SIGNAL returns once the broker is gone, and kills it if that takes a minute.
halt() {
  if running; then
    local group deadline=$((SECONDS + 60))
    group=$(<"$dir/pid")
    kill "-$1" -- "-$group" 2>/dev/null || true
    kill -CONT -- "-$group" 2>/dev/null || true # a frozen broker cannot handle SIGTERM
    while group_alive "$group"; do
      ((SECONDS < deadline + 10)) || die "process group $group does not end"
      ((SECONDS < deadline)) || kill -KILL -- "-$group" 2>/dev/null || true
      sleep 0.05
    done
  fi
  rm -f "$dir/pid"
}

require_running() { running || die "no broker of this script runs on port $port"; }

# freeze stops the broker's virtual machine, and returns once none of its threads
# runs. The rest of the group goes on, so a frozen broker still ends with its owner.
freeze() {
  require_running
  local vm deadline=$((SECONDS + 60))
  vm=$(pgrep -d, -g "$(<"$dir/pid")" -x 'java|beam.smp') || die "the broker on port $port has no process to freeze"
  # shellcheck disable=SC2086 # one word for each pid
  kill -STOP ${vm//,/ }
  while [[ $(ps -Lo state= -p "$vm") == *[RSD]* ]]; do
    ((SECONDS < deadline)) || die "process $vm does not stop"
    sleep 0.01
  done
}

thaw() {
  require_running
  kill -CONT -- "-$(<"$dir/pid")"
}

stomp_login_works() (
  exec 3<>"/dev/tcp/127.0.0.1/$port" || exit
  printf 'CONNECT\naccept-version:1.2\nhost:/\nlogin:guest\npasscode:guest\n\n\0' >&3
  read -r -d '' -t 10 reply <&3 && [[ $reply == CONNECTED* ]] || exit
  printf 'DISCONNECT\n\n\0' >&3
) 2>/dev/null

ready() {
  local offset
  for offset in "${listens[@]}"; do listening $((port + offset)) || return; done
  if [[ $(<"$dir/kind") == qpid ]]; then qpid_started; else stomp_login_works; fi
}

# await COMMAND... waits until it succeeds, and gives up on a broker that has ended.
await() {
  local deadline=$((SECONDS + 180))
  until "$@"; do
    if ! running || ((SECONDS > deadline)); then
      halt KILL
      tail -n 40 "$dir/log" >&2
      die "the broker on port $port did not start; its log is $dir/log"
    fi
    sleep 0.2
  done
}
