# Installing Debian's packages without starting their system services.

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# apt_install PACKAGE... leaves no service that it brought running or enabled.
apt_install() (
  command -v apt-get >/dev/null || die "installing $* needs apt-get"

  # Maintainer scripts ask this file before they start a service; 101 is "no".
  policy=/usr/sbin/policy-rc.d
  if [[ ! -e $policy ]]; then
    trap 'as_root rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null
    as_root chmod +x "$policy"
  fi

  absent=()
  if [[ -d /run/systemd/system ]]; then
    for unit in activemq.service rabbitmq-server.service epmd.service epmd.socket; do
      systemctl cat "$unit" &>/dev/null || absent+=("$unit")
    done
  fi

  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=300 "$@" >/dev/null

  for unit in "${absent[@]}"; do
    if systemctl cat "$unit" &>/dev/null; then as_root systemctl disable --now "$unit"; fi
  done
)
